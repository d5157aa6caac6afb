"""The old build's part: it starts the new one, and takes everything back if that fails."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from enclavegw import Code, Failure, devices, generate, inheritance, log, port_protocol, run_folder
from enclavegw.gateway.processes import AGENT_STOP_SECONDS, GatewayProcesses
from enclavegw.gateway.roles import Peers, Role, peers_in
from enclavegw.gateway.running import RunningGateway
from enclavegw.gateway.upgrade import main_process
from enclavegw.gateway.upgrade.succession import Succession, place_of
from enclavegw.graphs.port_mode import sides, tenant_sides
from enclavegw.processes import is_readable, stop

HANDOVER_SOCKET = "hand.sock"
SILENT_SECONDS = 150  # longer than the new build's router may take to start
CHECK_INTERVAL = 0.05
MAX_LINE_BYTES = 1 << 16


class HandingOver:
    """`is_master` says whether keepalived has chosen this machine, if it is one of a pair."""

    def __init__(
        self,
        processes: GatewayProcesses,
        gateway: RunningGateway,
        received: Succession | None,
        is_master: Callable[[], bool],
    ) -> None:
        self._processes, self._gateway, self._is_master = processes, gateway, is_master
        self._run_folder = Path(received.run_folder) if received else processes.folder
        self._run_folder_lock = received.run_folder_lock if received else None
        self._main_process = received.main_process if received else os.getpid()
        self._link: socket.socket | None = None
        self.successor: subprocess.Popen[str] | None = None  # once it has taken over

    def _check(self) -> None:
        host = generate.host_of(self._gateway.plan)
        for side in (sides(host) | tenant_sides(host)).values():
            if not devices.is_kernel_interface(side):
                raise Failure(
                    f"two builds cannot share {side.interface}, so it needs a restart", Code.NEEDS_RESTART
                )
        if run_folder.is_temporary(self._run_folder):
            raise Failure("it runs in a temporary folder, so it needs a restart", Code.NEEDS_RESTART)
        if fault := self._processes.failing():
            raise Failure(f"{fault}, so it needs a restart", Code.NEEDS_RESTART)

    def _offer_descriptors(self, path: Path, resources: ExitStack) -> list[tuple[int, int, str]]:
        offered = []
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener, self._processes.router() as router:
            listener.bind(str(path))
            listener.listen()
            listener.setblocking(False)
            for element in (name for name, its in router.classes().items() if its in ("TUNDevice", "IPsecSockets")):
                router.write(f"{element}.hand_over", str(path))
                with suppress(BlockingIOError):
                    while True:
                        link = resources.enter_context(listener.accept()[0])
                        name, descriptors, *_ = socket.recv_fds(link, MAX_LINE_BYTES, 1)
                        if not descriptors:
                            raise Failure("the gateway may open no more files")
                        resources.callback(os.close, descriptors[0])
                        offered.append((descriptors[0], link.fileno(), name.decode()))
        return offered

    def _start(self, program: str, timeout: float) -> tuple[subprocess.Popen[str], socket.socket]:
        processes, tenants = self._processes, self._processes.agent.request("tenants")
        folder = next(
            path for name in run_folder.BUILD_FOLDERS if (path := self._run_folder / name) != processes.folder
        )
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        link, its_link = socket.socketpair()
        with ExitStack() as resources:
            succession = Succession(
                run_folder=str(self._run_folder),
                run_folder_lock=self._run_folder_lock or run_folder.lock_of(self._run_folder),
                old_folder=str(processes.folder),
                new_folder=str(folder),
                link=resources.enter_context(its_link).fileno(),
                main_process=self._main_process,
                handover=self._offer_descriptors(folder / HANDOVER_SOCKET, resources),
                place=place_of(generate.host_of(self._gateway.plan)),
                active=processes.role == Role.ACTIVE,
                provisioned=[name for name, tenant in tenants.items() if tenant["provisioned"]],
                timeout=timeout,
                graph=processes.graphs.own,
                graph_name=processes.graphs.name,
            )
            locks = inheritance.descriptors()
            for_router = (one for entry in succession.handover for one in entry[:2])
            process = subprocess.Popen(
                [program, *sys.argv[1:]],
                env=os.environ | succession.store() | {inheritance.VARIABLE: json.dumps(locks)},
                pass_fds=[succession.link, succession.run_folder_lock, *locks.values(), *for_router],
                stdin=subprocess.DEVNULL,
                stderr=log.unbuffered(2),
                text=True,
                start_new_session=True,
            )
        return process, link

    def _follow(self, link: socket.socket, timeout: float) -> Iterator[str]:
        was_master, heard, received = self._is_master(), time.monotonic(), b""
        while time.monotonic() < heard + SILENT_SECONDS + timeout:
            if self._is_master() != was_master:
                raise Failure("keepalived has changed this machine's role")
            if (self._run_folder / run_folder.CANCELLED).exists():
                raise Failure("the upgrade is cancelled")
            if not is_readable(link, CHECK_INTERVAL):
                continue
            if not (more := link.recv(MAX_LINE_BYTES)):
                raise Failure("the new build has ended; the gateway's log says why")
            *lines, received = (received + more).split(b"\n")
            heard = time.monotonic()
            for answer in map(port_protocol.from_line, lines):
                if "error" in answer:
                    raise Failure(answer["error"])
                if "done" in answer:
                    return
                yield answer["line"]
        raise Failure("the new build does not answer")

    def _take_back(self, peers: Peers, disconnected: set[tuple[str, str]]) -> None:
        processes = self._processes
        inheritance.shared.clear()
        with suppress(OSError, Failure):  # the agent is starting again
            for tenant, tunnel in processes.disconnected() - disconnected:
                processes.agent.request("connect", tenant=tenant, tunnel=tunnel)
        processes.owe_role(peers)
        processes.handing_over = False
        self._gateway.take_back()

    def upgrade(self, program: str, timeout: float) -> Iterator[str]:
        """Yields lines for the operator. Unless it raises Failure, this process must then leave."""
        self._check()
        processes = self._processes
        peers = peers_in(processes.agent.request("peers"))
        with ExitStack() as on_failure:
            (self._run_folder / run_folder.CANCELLED).unlink(missing_ok=True)
            (marker := self._run_folder / run_folder.UPGRADING).write_text(f"{self._main_process}\n")
            on_failure.callback(marker.unlink, missing_ok=True)
            self._gateway.close_provisioning_port()
            with processes.changing_role:
                processes.handing_over = True
            inheritance.shared.set()
            on_failure.callback(self._take_back, peers, processes.disconnected())
            try:
                process, link = self._start(program, timeout)
                on_failure.enter_context(closing(link))
                on_failure.callback(stop, process, 2 * AGENT_STOP_SECONDS)
                yield from self._follow(link, timeout)
            except OSError as error:
                raise Failure(f"{error.filename or program}: {error.strerror}; the old build stays") from None
            except Failure as failure:
                raise Failure(f"{failure}; the old build stays") from None
            main_process.pass_signals_to(process.pid)
            self.successor, self._link = process, link
            on_failure.pop_all()

    def leave(self) -> int:
        """Call it once the router and the agent have stopped. Returns this process's exit status."""
        assert self.successor and self._link
        self._link.close()
        return main_process.stay_for(self.successor.pid, self._main_process, self._run_folder)
