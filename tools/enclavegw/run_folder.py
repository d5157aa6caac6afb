"""The folder with a running gateway's files and sockets, by which the other commands find it."""

import fcntl
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from enclavegw import Failure, say

SYSTEM_FOLDER = Path("/run/enclavegw")
ROUTER_SOCKET, AGENT_SOCKET, REQUEST_SOCKET = "router.sock", "agent.sock", "up.sock"
MAX_SOCKET_PATH = 107

_locks: dict[Path, int] = {}  # a descriptor of each folder that this process has claimed
_restore_lock = threading.Lock()


def _user_folder() -> Path | None:
    return Path(folder, "enclavegw") if (folder := os.environ.get("XDG_RUNTIME_DIR")) else None


def _explicit(given: Path | None) -> Path | None:
    return given or (Path(named) if (named := os.environ.get("ENCLAVEGW_RUN_DIR")) else None)


def find(given: Path | None) -> Path:
    """For a command that speaks to a gateway."""
    user_folder = _user_folder()
    return (
        _explicit(given) or (user_folder if user_folder and any(user_folder.glob("*.sock")) else SYSTEM_FOLDER)
    ).absolute()


def _make_and_lock(folder: Path, what: str) -> int:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise Failure(f"another {what} is running in {folder}") from None
    return lock


def _lock(folder: Path, what: str, resources: ExitStack) -> Path:
    if len(bytes(folder / ROUTER_SOCKET)) > MAX_SOCKET_PATH:  # no socket has a longer name
        raise Failure(f"{folder} is too long a path for sockets; give a shorter one with --run-dir")
    _locks[folder] = _make_and_lock(folder, what)
    resources.callback(lambda: os.close(_locks.pop(folder)))
    return folder


def is_ours(folder: Path) -> bool:
    """Not if it has been removed since it was claimed."""
    try:
        return os.path.samestat(os.fstat(_locks[folder]), folder.stat())
    except OSError:
        return False


def restore(folder: Path) -> None:
    """Makes a folder that was claimed anew, if it has been removed."""
    with _restore_lock:
        if is_ours(folder):
            return
        try:
            old, _locks[folder] = _locks[folder], _make_and_lock(folder, "enclavegw")
        except OSError as error:
            raise Failure(f"{folder} has been removed, and cannot be made again: {error.strerror}") from None
        os.close(old)
        say(f"warning: {folder} had been removed; it is made anew")


@contextmanager
def claim(given: Path | None, what: str) -> Iterator[Path]:
    """A gateway takes the usual folder if that is free. Failing that, it takes a temporary one."""
    with ExitStack() as resources:
        folder = None
        if given := given if what == "client" else _explicit(given):
            folder = _lock(given.absolute(), what, resources)
        for default in filter(None, (SYSTEM_FOLDER, _user_folder()) if what == "gateway" else ()):
            with suppress(Failure, OSError):
                folder = folder or _lock(default, what, resources)
        yield folder or _lock(
            Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="enclavegw-"))), what, resources
        )
