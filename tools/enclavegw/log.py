"""A lasting command's log. A reader that stalls or exits costs lines, and holds up no process."""

import fcntl
import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

BUFFER_BYTES = 1 << 20
FLUSH_SECONDS = 2.0


def _copy(pipe: int, reader: int) -> None:
    with open(pipe, "rb", buffering=0) as lines:
        while text := lines.read(BUFFER_BYTES):
            with suppress(OSError):
                while text:
                    select.select([], [reader], [])
                    text = text[os.write(reader, text) :]


@contextmanager
def buffered(descriptor: int) -> Iterator[None]:
    """Puts a pipe that never blocks in the descriptor's place, for child processes too. It is for the rest of this
    process's life: what is written afterwards goes nowhere."""
    reading, writing = os.pipe()
    with suppress(OSError):  # the kernel may allow less
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, BUFFER_BYTES)
    os.set_blocking(writing, False)
    copying = threading.Thread(target=_copy, args=(reading, os.dup(descriptor)), daemon=True)
    os.dup2(writing, descriptor)
    os.close(writing)
    copying.start()
    try:
        yield
    finally:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), descriptor)
        copying.join(FLUSH_SECONDS)
