"""The folder with a running gateway's files and sockets, by which the other commands find it."""

import fcntl
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from enclavegw import Failure, as_failure, warn

SYSTEM_FOLDER = Path("/run/enclavegw")
ROUTER_SOCKET, AGENT_SOCKET, REQUEST_SOCKET = "router.sock", "agent.sock", "up.sock"
AGENT_SETTINGS = "agent.json"
MAIN_PID = "up.pid"
UPGRADING = "upgrading"  # while two builds run, it has the first process's ID
CANCELLED = "upgrade-cancelled"
MAX_SOCKET_PATH = 107

# After an upgrade the gateway runs in one of these subfolders, and the run folder has links to its files.
BUILD_FOLDERS = ("1", "2")
LINKED_FILES = (
    *(ROUTER_SOCKET, AGENT_SOCKET, REQUEST_SOCKET, AGENT_SETTINGS),
    *("gateway.click", "router.pid", "agent.pid", MAIN_PID),
)

_locks: dict[Path, int] = {}  # a descriptor of each folder that this process has claimed
_temporary: set[Path] = set()
_restore_lock = threading.Lock()


def _user_folder() -> Path | None:
    return Path(folder, "enclavegw") if (folder := os.environ.get("XDG_RUNTIME_DIR")) else None


def _explicit(given: Path | None) -> Path | None:
    return given or (Path(named) if (named := os.environ.get("ENCLAVEGW_RUN_DIR")) else None)


def find(given: Path | None) -> Path:
    """Returns the folder in which a command looks for the running gateway."""
    user_folder = _user_folder()
    return (
        _explicit(given) or (user_folder if user_folder and any(user_folder.glob("*.sock")) else SYSTEM_FOLDER)
    ).absolute()


def _make_and_lock(folder: Path, role: str) -> int:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise Failure(f"another {role} is running in {folder}") from None
    return lock


def _lock(folder: Path, role: str, resources: ExitStack) -> Path:
    if len(bytes(folder / ROUTER_SOCKET)) > MAX_SOCKET_PATH:  # no socket has a longer name
        raise Failure(f"{folder} is too long a path for sockets; give a shorter one with --run-dir")
    _locks[folder] = _make_and_lock(folder, role)
    resources.callback(lambda: os.close(_locks.pop(folder)))
    return folder


def lock_of(folder: Path) -> int:
    return _locks[folder]


def is_temporary(folder: Path) -> bool:
    return folder in _temporary


def is_upgrading(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        os.kill(int((folder / UPGRADING).read_text()), 0)
        return True
    return False


def refuse_during_upgrade(folder: Path) -> None:
    if is_upgrading(folder):
        raise Failure("the gateway is being upgraded; try again when that has ended")


def link_files(folder: Path, build_folder: Path) -> None:
    """The link to MAIN_PID comes last, since `enclavegw upgrade` waits for that."""
    for name in LINKED_FILES:
        link, target = folder / name, Path(build_folder.name, name)
        if not link.is_symlink() or link.readlink() != target:
            link.unlink(missing_ok=True)
            link.symlink_to(target)


def remove_links(folder: Path) -> None:
    for link in (folder / name for name in LINKED_FILES):
        if link.is_symlink():
            link.unlink()


def is_ours(folder: Path) -> bool:
    """Returns False if the folder has been removed since this process claimed it."""
    try:
        return os.path.samestat(os.fstat(_locks[folder]), folder.stat())
    except OSError:
        return False


def restore(folder: Path) -> None:
    """Makes a claimed folder again if it has been removed."""
    with _restore_lock:
        if is_ours(folder):
            return
        with as_failure(OSError, f"{folder} has been removed, and cannot be made again: "):
            old, _locks[folder] = _locks[folder], _make_and_lock(folder, "enclavegw")
        os.close(old)
        warn(f"{folder} had been removed; it is made anew")


@contextmanager
def claim(given: Path | None, role: str) -> Iterator[Path]:
    """Locks a run folder. Unless one is given, a gateway takes the default folder if that is free, and anything
    else takes a temporary one."""
    with ExitStack() as resources:
        folder = None
        if given := given if role == "client" else _explicit(given):
            folder = _lock(given.absolute(), role, resources)
        for default in filter(None, (SYSTEM_FOLDER, _user_folder()) if role == "gateway" else ()):
            with suppress(Failure, OSError):
                folder = folder or _lock(default, role, resources)
        if folder is None:
            folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="enclavegw-")))
            _temporary.add(_lock(folder, role, resources))
        remove_links(folder)
        (folder / UPGRADING).unlink(missing_ok=True)
        yield folder
