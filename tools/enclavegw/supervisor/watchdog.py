"""Killing a program that is stopped or hung, so that it is started again as after a crash."""

import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from enclavegw import Failure

PROBE_INTERVAL = PROBE_SECONDS = 1.0
# Unanswered probes in a row, at about one a second.
SUSPECT_PROBES, STOPPED_PROBES, SILENT_PROBES, BUSY_PROBES = 3, 5, 15, 300


def is_stopped(process: subprocess.Popen[str]) -> bool:
    """Whether a signal has stopped the process. A process that a debugger holds does not count."""
    with suppress(OSError):
        return Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2].startswith("T")
    return False


class Watchdog:
    """Watches one run of a program. `probe` raises OSError unless the program answers in the time given. While
    `busy` is true, the program has long work or waits for another program, and is given more time."""

    def __init__(
        self, process: subprocess.Popen[str], probe: Callable[[float], object], busy: Callable[[], bool]
    ) -> None:
        self._process, self._probe, self._busy = process, probe, busy
        self.answering = True
        self.suspect = False  # it has been silent for long enough to give way to a standby
        self.fault = ""  # why the program must be replaced
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """Probes are counted, and not seconds, since this process may itself have been held up."""
        unanswered = unanswered_while_idle = stopped = 0
        while self._process.returncode is None and not self.fault:
            began = time.monotonic()
            try:
                self._probe(PROBE_SECONDS)
                unanswered = unanswered_while_idle = stopped = 0
            except FileNotFoundError:
                self.fault = "has lost its socket"  # it can still be asked to stop
            except (OSError, Failure):
                unanswered += 1
                unanswered_while_idle = 0 if self._busy() else unanswered_while_idle + 1
                stopped = stopped + 1 if is_stopped(self._process) else 0
            self.answering = unanswered == 0
            self.suspect = stopped > 0 or unanswered_while_idle >= SUSPECT_PROBES
            if stopped >= STOPPED_PROBES or unanswered_while_idle >= SILENT_PROBES or unanswered >= BUSY_PROBES:
                self.fault = "was stopped by a signal" if stopped else f"has not answered for {unanswered} seconds"
                self._process.kill()
            time.sleep(max(began + PROBE_INTERVAL - time.monotonic(), 0))
