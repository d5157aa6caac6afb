"""Starting a lab's programs, and waiting for their output."""

import subprocess
from contextlib import suppress
from pathlib import Path

from enclavegw import Failure
from enclavegw.installation import Installation
from enclavegw.processes import Command, Launch, program, stop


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


def find_or_unpack(installation: Installation, package: str, path: str, folder: Path | None = None) -> Path:
    """A program that is not installed is unpacked into the folder, since its package would start a server on the
    host."""
    name = Path(path).name
    if (built := installation.prefix / name / name).exists():
        return built
    with suppress(Failure):
        return Path(program(name))
    if folder:
        command = [str(installation.images / "unpack-program"), str(folder), package, path]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, timeout=300)
        if (folder / name).exists():
            return folder / name
    raise Failure(f"the program {name} is not installed")
