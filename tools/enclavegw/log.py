"""The log of a long-running command. If its reader stalls or exits, lines are lost, but no process blocks."""

import fcntl
import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

BUFFER_BYTES = 1 << 20
FLUSH_SECONDS = 2.0

_originals: dict[int, int] = {}


def unbuffered(descriptor: int) -> int:
    """Returns where the descriptor led before `buffered`, for a child that outlives this process's log."""
    return _originals.get(descriptor, descriptor)


def _copy(pipe: int, reader: int) -> None:
    with open(pipe, "rb", buffering=0) as lines:
        while text := lines.read(BUFFER_BYTES):
            with suppress(OSError):
                while text:
                    select.select([], [reader], [])
                    text = text[os.write(reader, text) :]


@contextmanager
def buffered(descriptor: int) -> Iterator[None]:
    """Replaces the descriptor with a pipe that never blocks, which child processes inherit. The descriptor is not
    restored: after the `with`, it leads to /dev/null."""
    reading, writing = os.pipe()
    with suppress(OSError):  # the kernel may allow less
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, BUFFER_BYTES)
    os.set_blocking(writing, False)
    _originals[descriptor] = os.dup(descriptor)
    copying = threading.Thread(target=_copy, args=(reading, _originals[descriptor]), daemon=True)
    os.dup2(writing, descriptor)
    os.close(writing)
    copying.start()
    try:
        yield
    finally:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), descriptor)
        copying.join(FLUSH_SECONDS)
