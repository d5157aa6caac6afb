"""Keeping a program running, and the folder that it runs in."""

import fcntl
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from enclavegw import Failure, say
from enclavegw.processes import TIED_TO_PARENT, Command, stop, wait_until

LONGEST_SOCKET_PATH, LONGEST_SOCKET_NAME = 107, "router.sock"
FIRST_PAUSE, LONGEST_PAUSE, STEADY = 0.1, 5.0, 10.0  # seconds before a restart, and of running well


class Service:
    """A program that is to keep running. `prepare` is tried until the program is far enough along for it."""

    def __init__(
        self, name: str, command: Command, folder: Path, environment: dict[str, str], prepare: Callable[[], object]
    ) -> None:
        self._name, self._command, self._folder, self._environment = name, command, folder, environment
        self._prepare = prepare
        self._process: subprocess.Popen[str] | None = None
        self._pause = FIRST_PAUSE
        self._started = self._restart_at = 0.0

    def start(self) -> None:
        self._remove_files()
        self._started = time.monotonic()
        process = self._process = subprocess.Popen(
            [*TIED_TO_PARENT, *self._command],
            cwd=self._folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl-C is for us, so that they stop in order
            umask=0o077,
        )
        (self._folder / f"{self._name}.pid").write_text(f"{process.pid}\n")

        def prepared() -> bool:
            if process.poll() is not None:
                raise Failure(f"the {self._name} did not start")
            try:
                self._prepare()
            except (FileNotFoundError, ConnectionError):
                return False
            return True

        wait_until(prepared, f"the {self._name} to start", timeout=120)

    def keep_running(self) -> None:
        if self._process is None:
            if time.monotonic() >= self._restart_at:
                try:
                    self.start()
                except (Failure, OSError) as failure:
                    self._ended(str(failure))
        elif (code := self._process.poll()) is not None:
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
            self._ended(f"the {self._name} {how}")

    def _ended(self, why: str) -> None:
        say(f"{why}; starting it again")
        self.close()
        now = time.monotonic()
        self._pause = FIRST_PAUSE if now - self._started > STEADY else min(2 * self._pause, LONGEST_PAUSE)
        self._restart_at = now + self._pause

    def close(self) -> None:
        if self._process is not None:
            stop(self._process)
        self._process = None
        self._remove_files()

    def _remove_files(self) -> None:
        """FastClick does not start while a dead router's socket is there."""
        for suffix in ("pid", "sock"):
            (self._folder / f"{self._name}.{suffix}").unlink(missing_ok=True)


@contextmanager
def run_folder(given: Path | None, what: str) -> Iterator[Path]:
    with ExitStack() as resources:
        folder = (
            given or Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="enclavegw-")))
        ).absolute()
        if len(bytes(folder / LONGEST_SOCKET_NAME)) > LONGEST_SOCKET_PATH:
            raise Failure(f"{folder} is too long a path for sockets; give a shorter one with --run-dir")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
        resources.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(f"another {what} is running in {folder}") from None
        yield folder
