"""Packet sockets in a lab's namespace."""

import socket

ALL_PROTOCOLS = 3
SOL_PACKET, PACKET_IGNORE_OUTGOING = 263, 23


def open_tap(namespace, interface):
    """Sends frames on an interface, and receives those that arrive on it."""
    tap = namespace.open_socket(socket.AF_PACKET, socket.SOCK_RAW)
    tap.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
    tap.bind((interface, ALL_PROTOCOLS))
    return tap


def drain(receiver):
    """All that has arrived."""
    arrived, patience = [], receiver.gettimeout()
    receiver.setblocking(False)
    try:
        while True:
            arrived.append(receiver.recv(65535))
    except BlockingIOError:
        return arrived
    finally:
        receiver.settimeout(patience)
