"""Child processes that cannot outlive this one."""

import os
import select
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from enclavegw import Failure
from enclavegw.storing import store

Command = Sequence[str | Path]

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# The kernel kills the command when this process ends, however it does.
TIED_TO_PARENT = ("setpriv", "--pdeathsig", "KILL", "--")


def program(name: str) -> str:
    """Returns a program's path. It also looks in sbin, which is not on an ordinary user's PATH."""
    path = shutil.which(name, path=os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin")
    if path is None:
        raise Failure(f"the program {name} is not installed")
    return path


@dataclass(frozen=True)
class Launch:
    """A long-running program's command line and environment, and the files that it reads from its folder."""

    command: Command
    environment: Mapping[str, str]
    files: Mapping[str, bytes] = field(default_factory=dict)
    descriptors: Sequence[int] = ()  # that it inherits

    def start(
        self, folder: Path, wrapper: Command = (), output: IO[str] | None = None, umask: int = -1
    ) -> subprocess.Popen[str]:
        """Writes the files, and starts the program in the folder. `wrapper` is a command that runs it."""
        for path, content in ((folder / name, content) for name, content in self.files.items()):
            if not path.exists() or path.read_bytes() != content:  # a full disk must not prevent a restart
                store(path, content)
        return subprocess.Popen(
            [*wrapper, *TIED_TO_PARENT, *self.command],
            cwd=folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            text=True,
            pass_fds=self.descriptors,
            start_new_session=True,  # Ctrl-C reaches only this process, which stops its children in order
            umask=umask,
        )


def stop(process: subprocess.Popen[str], timeout: int = 10) -> None:
    """Sends SIGTERM each second, since FastClick sometimes misses one, and then SIGKILL."""
    for _ in range(timeout):
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
            return
    process.kill()
    process.communicate()


def is_readable(connection: socket.socket, timeout: float) -> bool:
    """Waits that long at most."""
    waiting = select.poll()
    waiting.register(connection, select.POLLIN)
    return bool(waiting.poll(1000 * timeout))


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {timeout:g} seconds for {what}")
        time.sleep(0.01)
