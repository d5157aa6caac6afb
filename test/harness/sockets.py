"""Sockets for tests: taps on a link, and ways to empty and to fill one."""

import socket
from contextlib import suppress

ALL_PROTOCOLS = 3
SOL_PACKET, PACKET_IGNORE_OUTGOING = 263, 23


def open_tap(namespace, interface):
    """Sends frames on an interface, and receives those that arrive on it."""
    tap = namespace.open_socket(socket.AF_PACKET, socket.SOCK_RAW)
    tap.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
    tap.bind((interface, ALL_PROTOCOLS))
    return tap


def drain(receiver):
    """Returns all that has arrived."""
    arrived, timeout = [], receiver.gettimeout()
    receiver.setblocking(False)
    try:
        while True:
            arrived.append(receiver.recv(65535))
    except BlockingIOError:
        return arrived
    finally:
        receiver.settimeout(timeout)


def send_endless_line(connection):
    """Sends one line until the other end hangs up, or up to 512 MB, and gives its length."""
    sent = 0
    with connection, suppress(ConnectionError):
        while sent < 512 << 20:
            sent += connection.send(b"x" * 65536)
    return sent
