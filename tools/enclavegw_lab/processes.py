"""Starting a lab's programs, and waiting for their output."""

import subprocess
from pathlib import Path

from enclavegw import Failure
from enclavegw.processes import Command, Launch, stop


def start_logged(launch: Launch, folder: Path, wrapper: Command = ()) -> subprocess.Popen[str]:
    """Starts a program whose output is appended to the file `log` in its folder."""
    with (folder / "log").open("a") as log:
        return launch.start(folder, wrapper, log)


def finish(process: subprocess.Popen[str], what: str, timeout: float = 60, script: str = "") -> str:
    """Returns a process's output. Raises Failure unless it succeeds in time."""
    try:
        output, _ = process.communicate(script or None, timeout)
    except subprocess.TimeoutExpired:
        stop(process)
        raise Failure(f"{what} did not finish in {timeout:g} seconds") from None
    if process.returncode != 0:
        raise Failure(f"{what} failed:\n{output.strip()}")
    return output
