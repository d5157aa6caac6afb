"""Keeping a program running."""

import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from enclavegw import Failure, say
from enclavegw.processes import TIED_TO_PARENT, Command, stop, wait_until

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

    def restart(self, why: str) -> None:
        if self._process is not None:
            self._ended(why)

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
