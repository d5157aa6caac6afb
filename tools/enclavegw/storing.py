"""Writing a file so that a crash or a full disk leaves the old one, or the new one, whole."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


class Draft:
    """A file's next content, written beside it, so that putting it in place needs no free space. Raises OSError."""

    def __init__(self, path: Path, content: bytes, secret: bool = False) -> None:
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        self.path, self._target = Path(name), path
        try:
            with os.fdopen(descriptor, "wb") as file:
                os.fchmod(descriptor, 0o600 if secret else 0o644)
                file.write(content)
                file.flush()
                os.fsync(descriptor)
        except BaseException:
            self.discard()
            raise

    def commit(self, replace: bool = True) -> None:
        try:
            (os.replace if replace else os.link)(self.path, self._target)
        finally:
            self.discard()
        folder = os.open(self._target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)


@contextmanager
def folder_locked(folder: Path) -> Iterator[None]:
    """Keeps other threads and processes from changing a file there between our reading and our storing of it.
    It does nothing on a file system that has no locks."""
    with ExitStack() as held:
        with suppress(OSError):
            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def store(path: Path, content: bytes, *, secret: bool = False, replace: bool = True) -> None:
    """Raises OSError; without `replace`, FileExistsError if there is a file."""
    Draft(path, content, secret).commit(replace)
