"""Keeping a program running."""

import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from enclavegw import Failure, run_folder, say
from enclavegw.processes import Launch, stop, wait_until
from enclavegw.supervisor.watchdog import PROBE_SECONDS, Watchdog, is_stopped

MIN_RESTART_DELAY, MAX_RESTART_DELAY = 0.1, 5.0  # seconds
STABLE_SECONDS = 10.0  # after a run that long, the delay starts again from the minimum
CHECK_INTERVAL = 0.1


def _describe_exit(code: int) -> str:
    names = {-one.value: one.name for one in signal.Signals}
    return f"was killed by {names.get(code, f'signal {-code}')}" if code < 0 else f"ended with status {code}"


@dataclass(frozen=True)
class Program:
    """A program that listens at NAME.sock in its folder."""

    name: str
    launch: Callable[[], Launch]  # called for each start
    probe: Callable[[float], object]  # raises OSError unless the program answers in that many seconds
    on_start: Callable[[], object] = lambda: None  # called when it first answers
    busy: Callable[[], bool] = lambda: False  # whether it has a reason to answer slowly
    stop_seconds: int = 10


class Service:
    """Keeps one program running in a claimed run folder. Any thread may call its methods, but the kernel kills the
    program if the thread that started it ends."""

    def __init__(self, program: Program, folder: Path) -> None:
        self._program, self._folder = program, folder
        self._lock, self._closed = threading.RLock(), False
        self._process: subprocess.Popen[str] | None = None
        self._watchdog: Watchdog | None = None
        self._restart_delay = MIN_RESTART_DELAY
        self._started_at = self._restart_at = 0.0
        self.restarts = 0

    @property
    def answering(self) -> bool:
        watchdog = self._watchdog
        return watchdog is not None and watchdog.answering

    @property
    def started(self) -> bool:
        """Whether the program has answered since its last start, and is still running."""
        process = self._process
        return self._watchdog is not None and process is not None and process.poll() is None

    @property
    def failing(self) -> str | None:
        watchdog = self._watchdog
        if not self.started:
            return f"the {self._program.name} is not running"
        return f"the {self._program.name} does not answer" if watchdog and watchdog.suspect else None

    def start(self) -> None:
        name = self._program.name
        run_folder.restore(self._folder)
        self._remove_files()
        self._started_at = time.monotonic()
        process = self._process = self._program.launch().start(self._folder, umask=0o077)
        with suppress(OSError):
            (self._folder / f"{name}.pid").write_text(f"{process.pid}\n")

        def answers() -> bool:
            halted = process.poll() is not None or is_stopped(process)
            if halted or self._closed or not run_folder.is_ours(self._folder):
                raise Failure(f"the {name} did not start")
            try:
                self._program.probe(PROBE_SECONDS)
                self._program.on_start()
            except (FileNotFoundError, ConnectionError, TimeoutError, BlockingIOError):
                return False
            return True

        wait_until(answers, f"the {name} to start", timeout=120)
        self._watchdog = Watchdog(process, self._program.probe, self._program.busy)

    def keep_running(self) -> None:
        with self._lock:
            if self._closed or time.monotonic() < self._restart_at:
                return
            if self._process is None:
                try:
                    self.start()
                except (Failure, OSError) as failure:
                    self._schedule_restart(str(failure))
                return
            code, fault = self._process.poll(), self._watchdog and self._watchdog.fault
            if fault or code is not None:
                self._schedule_restart(f"the {self._program.name} {fault or _describe_exit(code or 0)}")

    def keep_running_in_background(self) -> None:
        """Checks in a thread of its own, so that nothing else that this process waits for delays a restart."""

        def run() -> None:
            while not self._closed:
                self.keep_running()
                time.sleep(CHECK_INTERVAL)

        threading.Thread(target=run, daemon=True).start()

    def restart(self, reason: str, at_once: bool = False) -> None:
        with self._lock:
            if self._process is not None:
                self._schedule_restart(reason)
            if at_once:
                self._restart_at, self._restart_delay = 0.0, MIN_RESTART_DELAY

    def _schedule_restart(self, reason: str) -> None:
        if not self._closed:
            say(f"{reason}; starting it again")
        self.restarts += 1
        self._stop()
        now = time.monotonic()
        stable = now - self._started_at > STABLE_SECONDS
        self._restart_delay = MIN_RESTART_DELAY if stable else min(2 * self._restart_delay, MAX_RESTART_DELAY)
        self._restart_at = now + self._restart_delay

    def close(self) -> None:
        self._closed = True
        with self._lock:
            self._stop()

    def _stop(self) -> None:
        if self._process is not None:
            self._process.send_signal(signal.SIGCONT)
            stop(self._process, self._program.stop_seconds)
        self._process = self._watchdog = None
        if run_folder.is_ours(self._folder):
            self._remove_files()

    def _remove_files(self) -> None:
        """FastClick does not start while a dead router's socket is there."""
        for suffix in ("pid", "sock"):
            (self._folder / f"{self._program.name}.{suffix}").unlink(missing_ok=True)
