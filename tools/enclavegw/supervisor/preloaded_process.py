"""Running an unmodified program. It gets a network namespace with nothing but a loopback device, so whatever goes
around the preloaded library finds no network. The router's end of the link listens in that namespace."""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from enclavegw import Failure, log, say
from enclavegw.control import RouterControl
from enclavegw.preload.manifest import MEASUREMENT, Manifest
from enclavegw.processes import program, wait_until
from enclavegw.supervisor.service import Service

LINK_PORT = 4512  # client::link_port
PID_FILE = "program.pid"
STOP_SECONDS, EXIT_SECONDS = 10.0, 0.3

CLONE_NEWUSER, CLONE_NEWNET, PR_SET_PDEATHSIG = 0x10000000, 0x40000000, 1
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True)


def _enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(CLONE_NEWNET) == 0:
        return
    if _libc.unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)


def _prepare_child(parent: socket.socket, for_gramine: bool) -> None:
    """Runs between fork and exec. It sends the parent the namespace's name and the listener, or an error."""
    try:
        _enter_namespace()
        with socket.socket() as listener:
            fcntl.ioctl(listener, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            listener.bind(("127.0.0.1", LINK_PORT))
            listener.listen()
            socket.send_fds(parent, [os.readlink(b"/proc/self/ns/net")], [listener.fileno()])
    except OSError as error:
        parent.send(str(error.strerror).encode())
        os._exit(1)
    _libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if for_gramine:  # Ctrl-C would kill it outright, while it passes our SIGTERM on to the program
        signal.signal(signal.SIGINT, signal.SIG_IGN)


class PreloadedProcess(ExitStack):
    """Starts the program, with this process's standard input and output. Start it from
    the main thread. The router is to inherit `listener`."""

    def __init__(self, manifest: Manifest, arguments: Sequence[str], run_folder: Path) -> None:
        super().__init__()
        self.name = manifest.name
        environment = manifest.host_environment() | {MEASUREMENT: manifest.digest.hex()}
        if manifest.for_gramine:
            loader = "gramine-sgx" if manifest.backend == "sgx" else "gramine-direct"
            command = [program(loader), str(manifest.path.with_suffix("")), *arguments]
            executable, environment = command[0], environment | {"PATH": os.defpath}
            say(f"{self.name} runs under {loader}")
        else:
            command = manifest.arguments or [manifest.program, *arguments]
            executable, environment = manifest.program, environment | manifest.environment
            say(f"{self.name} runs without Gramine, as a simulation: its host can read its memory")
        own, childs = socket.socketpair(type=socket.SOCK_DGRAM)
        with own, childs:
            self._process = subprocess.Popen(
                command,
                executable=executable,
                cwd=manifest.folder,
                env=environment,
                stderr=log.unbuffered(2),
                preexec_fn=lambda: _prepare_child(childs, manifest.for_gramine),
            )
            message, descriptors, _, _ = socket.recv_fds(own, 200, 1)
        if not descriptors:
            self._process.wait()
            raise Failure(
                f"cannot make a network namespace for the program: {message.decode()}; "
                "run this as root, or allow unprivileged user namespaces"
            )
        self.listener = descriptors[0]
        os.set_inheritable(self.listener, False)
        self.callback(os.close, self.listener)  # which keeps the name from going to another namespace
        self._namespace, self._for_gramine = message.decode(), manifest.for_gramine
        self._others: list[int] = []
        self.callback(self.stop)
        (run_folder / PID_FILE).write_text(f"{self._process.pid}\n")
        self.callback((run_folder / PID_FILE).unlink, missing_ok=True)

    def _is_member(self, pid: int) -> bool:
        with suppress(OSError):
            return os.readlink(f"/proc/{pid}/ns/net") == self._namespace
        return False

    def _members(self) -> list[int]:
        """Returns the program's processes, also those that have left their parents."""
        return [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if self._is_member(pid)]

    def _is_running(self) -> bool:
        if self._process.poll() is None or any(map(self._is_member, self._others)):
            return True
        self._others = self._members()
        if self._others and self._for_gramine:
            say(f"{self.name} has gone into the background; under Gramine it must stay in the foreground")
            raise SystemExit(1)
        return bool(self._others)

    def _signal_all(self, number: int) -> None:
        for pid in self._members():
            with suppress(OSError):
                os.kill(pid, number)

    def stop(self) -> None:
        """Call this while the router runs, so that the program's last packets can leave."""
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        self._signal_all(signal.SIGTERM)
        with suppress(Failure):
            wait_until(lambda: not self._members(), "the program to end", STOP_SECONDS)
        self._signal_all(signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def exit_if_ended(self, router: RouterControl, element: str, service: Service) -> None:
        """Raises SystemExit with the program's status once all its processes have ended. If only the one that had
        the tunnel has, this restarts the router for the next, and raises OSError."""
        if lost := router.read(f"{element}.exit_status") == "lost":
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_SECONDS)
        if not self._is_running():
            status = self._process.returncode
            raise SystemExit(status if status >= 0 else 128 - status)
        if lost:
            service.restart(
                "the tunnel is free for the program's next process, which needs a new router", at_once=True
            )
            raise ConnectionResetError
