"""Starting a lab's programs, and waiting for their output."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from enclavegw import Failure
from enclavegw.processes import Command, stop


def start_logged(command: Command, folder: Path, environment: Mapping[str, str]) -> subprocess.Popen[str]:
    """In the folder, with its output added to the file `log` there."""
    with (folder / "log").open("a") as log:
        return subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            text=True,
            start_new_session=True,
        )


def finish(process: subprocess.Popen[str], what: str, timeout: float = 60) -> str:
    """The output of a process that must end well, and in time."""
    try:
        output, _ = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        stop(process)
        raise Failure(f"{what} did not finish in {timeout:g} seconds") from None
    if process.returncode != 0:
        raise Failure(f"{what} failed:\n{output.strip()}")
    return output
