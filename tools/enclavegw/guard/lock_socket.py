"""The abstract socket that a process holds as its lock on a guard, and on which `release` reaches that process. Its
name belongs to the network namespace, as the guard does."""

import errno
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from enclavegw import Failure, inheritance

ANSWER_SECONDS = 60
RELEASED = b"released"


def _name(guard: int) -> bytes:
    return f"\0enclavegw guard {guard:08x}".encode()


def acquire(guard: int) -> socket.socket | None:
    """Returns None if another process holds the lock."""
    try:
        lock = inheritance.bind(_name(guard))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    lock.setblocking(False)
    lock.listen()
    return lock


def answer(lock: socket.socket, release: Callable[[], None]) -> None:
    """Serves one waiting `release`, if its user is root or this process's user."""
    with suppress(BlockingIOError, ConnectionError), lock.accept()[0] as caller:
        user = struct.unpack("iII", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1]
        if user in (0, os.geteuid()):
            release()
            caller.send(RELEASED)


def ask_to_release(guard: int) -> None:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(ANSWER_SECONDS)
        connection.connect(_name(guard))
        if connection.recv(len(RELEASED)) == RELEASED:
            return
    raise Failure(f"the process that holds guard {guard:08x} has not released anything; its log may say why")
