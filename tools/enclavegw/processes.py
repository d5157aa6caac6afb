"""Child processes that cannot outlive this one."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from enclavegw import Failure

Command = Sequence[str | Path]

# The kernel kills the command when this process ends, however it does.
TIED_TO_PARENT = ("setpriv", "--pdeathsig", "KILL", "--")


def program(name: str) -> str:
    """Also looks in sbin, which is not on an ordinary user's PATH."""
    path = shutil.which(name, path=os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin")
    if path is None:
        raise Failure(f"the program {name} is not installed")
    return path


def stop(process: subprocess.Popen[str], timeout: int = 10) -> None:
    """The signal is repeated each second, since FastClick with several threads now and then sleeps through one."""
    for _ in range(timeout):
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
            return
    process.kill()
    process.communicate()


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {timeout:g} seconds for {what}")
        time.sleep(0.01)
