"""Keeps the first `up` alive after an upgrade, since a shell or a service manager knows the gateway by that
process. It passes signals to the build that now runs, and ends as that one does."""

import ctypes
import os
import signal
from contextlib import suppress
from pathlib import Path

from enclavegw.processes import STOP_SIGNALS, wait_until

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
HANDED_OVER = 75  # the exit status of a later `up` that has a successor
SUCCESSOR_FILE = "successor.pid"


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def pass_signals_to(process: int) -> None:
    def forward(number: int, _frame: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(process, number)

    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, forward)


def end_with(main_process: int) -> None:
    """For the new build, once the old one has left."""
    wait_until(lambda: os.getppid() == main_process, "the old build to end")
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def stay_for(successor: int, main_process: int, run_folder: Path) -> int:
    """Returns this process's exit status."""
    if main_process != os.getpid():
        (run_folder / SUCCESSOR_FILE).write_text(f"{successor}\n")
        return HANDED_OVER
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    while True:
        ended, status = os.wait()
        code = os.waitstatus_to_exitcode(status)
        if ended == successor and code == HANDED_OVER:
            pass_signals_to(successor := int((run_folder / SUCCESSOR_FILE).read_text()))
        elif ended == successor:
            return code if code >= 0 else 128 - code
