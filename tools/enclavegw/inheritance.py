"""The locks that `up` shares with the new build that takes over from it."""

import json
import os
import socket
import threading
from collections.abc import Callable
from typing import IO, TypeVar
from weakref import WeakValueDictionary

VARIABLE = "ENCLAVEGW_INHERITED"

Held = TypeVar("Held", bound=socket.socket | IO[bytes])

# While it is set, two processes have the same guard and devices, and neither may undo what the other needs.
shared = threading.Event()

_given: dict[str, int] = json.loads(os.environ.pop(VARIABLE, "{}"))
_held: WeakValueDictionary[str, socket.socket | IO[bytes]] = WeakValueDictionary()


def keep(name: str, make: Callable[[], Held], wrap: Callable[[int], Held]) -> Held:
    """Returns the old build's of that name, or else a new one. Whichever it is goes to the next build in turn."""
    held = _held[name] = wrap(_given.pop(name)) if name in _given else make()
    return held


def bind(name: bytes) -> socket.socket:
    """Returns a socket with that abstract name. Raises OSError if another process has one."""

    def make() -> socket.socket:
        made = socket.socket(socket.AF_UNIX)
        try:
            made.bind(name)
        except OSError:
            made.close()
            raise
        return made

    return keep(name.hex(), make, lambda descriptor: socket.socket(fileno=descriptor))


def descriptors() -> dict[str, int]:
    return {
        name: one.fileno() for name, one in _held.items() if not getattr(one, "closed", False) and one.fileno() >= 0
    }


def close_unclaimed() -> None:
    while _given:
        os.close(_given.popitem()[1])
