"""The named pipe through which a client's programs give their TLS secrets to its IDS. No file ever holds them."""

import os
import re
import select
import stat
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from enclavegw import Failure, as_failure
from enclavegw.control import RouterControl

# RFC 9850 2. Any user may write to the pipe, and one bad line would make the enclave refuse those around it.
LINE = re.compile(rb"^[A-Z_0-9]{1,40} [\da-fA-F]{64} (?:[\da-fA-F]{64}|[\da-fA-F]{96})(?=\r?$)", re.MULTILINE)
READ_SIZE, LONGEST_LINE = 32768, 256


def _is_ours(path: Path) -> bool:
    return os.readlink(path) == os.devnull if path.is_symlink() else stat.S_ISFIFO(path.lstat().st_mode)


class KeyLog(ExitStack):
    """`elements` returns the names of the IDS elements that run now. Without a path, the pipe is in a temporary
    folder."""

    def __init__(
        self, path: Path | None, connect: Callable[[], RouterControl], elements: Callable[[], Sequence[str]]
    ) -> None:
        super().__init__()
        self._connect, self._elements = connect, elements
        self._control: RouterControl | None = None
        with ExitStack() as resources, as_failure(OSError, f"--key-log {path}: " if path else "the key log: "):
            if path is None:
                path = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="enclavegw-")), "key-log")
                path.parent.chmod(0o711)
            self.path = path.absolute()
            self._pipe = self._open()
            resources.callback(os.close, self._pipe)
            resources.callback(self._leave_null_device)
            self._stop = os.eventfd(0)
            resources.callback(os.close, self._stop)
            thread = threading.Thread(target=self._pass_on, daemon=True)
            thread.start()
            resources.callback(thread.join)
            resources.callback(os.eventfd_write, self._stop, 1)
            self.enter_context(resources.pop_all())

    def _open(self) -> int:
        """A pipe that a killed client has left is used again, since programs may be waiting to open it. It is open
        for writing too, so that it never reads as ended."""
        if os.path.lexists(self.path) and not _is_ours(self.path):
            raise Failure(
                f"--key-log: {self.path} exists, and is not a named pipe; remove it, or name another path"
            )
        if self.path.is_symlink():
            self.path.unlink()
        with suppress(FileExistsError):
            os.mkfifo(self.path, 0o600)
        pipe = os.open(self.path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        status = os.fstat(pipe)
        if status.st_uid != os.geteuid() or not stat.S_ISFIFO(status.st_mode):
            os.close(pipe)
            raise Failure(f"--key-log: {self.path} belongs to another user, who could read the secrets")
        os.fchmod(pipe, 0o622)
        return pipe

    def _leave_null_device(self) -> None:
        """A program that still has the path in SSLKEYLOGFILE would otherwise make a file there."""
        with suppress(OSError):
            link = self.path.with_name(f".{self.path.name}.{os.getpid()}")
            link.symlink_to(os.devnull)
            link.replace(self.path)

    def _pass_on(self) -> None:
        unfinished = b""
        while self._stop not in select.select([self._pipe, self._stop], [], [])[0]:
            with suppress(BlockingIOError):
                lines, _, unfinished = (unfinished + os.read(self._pipe, READ_SIZE)).rpartition(b"\n")
                unfinished = unfinished[-LONGEST_LINE:]
                if found := LINE.findall(lines):
                    self._give(b"\n".join(found).decode())
        if self._control:
            self._control.close()

    def _give(self, lines: str) -> None:
        """The second try is for a router that has been restarted."""
        for _ in range(2):
            try:
                self._control = self._control or self._connect()
                for element in self._elements():
                    self._control.write(f"{element}.key_log", lines)
                return
            except (OSError, Failure):
                if self._control:
                    self._control.close()
                self._control = None
