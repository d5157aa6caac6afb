"""Sockets that belong to a lab's namespace, for use from the test's own process."""

import socket
import subprocess
import sys

OPEN_AND_PASS_BACK = """
import socket, sys
back, family, kind, protocol = map(int, sys.argv[1:])
made = socket.socket(family, kind, protocol)
socket.send_fds(socket.socket(fileno=back), [b"."], [made.fileno()])
"""
ALL_PROTOCOLS = 3
SOL_PACKET, PACKET_IGNORE_OUTGOING = 263, 23


def open_socket(lab, namespace, family=socket.AF_INET, kind=socket.SOCK_DGRAM, protocol=0):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        numbers = [str(int(number)) for number in (theirs.fileno(), family, kind, protocol)]
        command = [*namespace.wrapper, sys.executable, "-S", "-c", OPEN_AND_PASS_BACK, *numbers]
        subprocess.run(command, pass_fds=[theirs.fileno()], check=True, timeout=30)
        (descriptor,) = socket.recv_fds(ours, 1, 1)[1]
    made = lab.enter_context(socket.socket(fileno=descriptor))
    made.settimeout(10)
    return made


def open_tap(lab, namespace, interface):
    """Sends frames on an interface, and receives those that arrive on it."""
    tap = open_socket(lab, namespace, socket.AF_PACKET, socket.SOCK_RAW)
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
