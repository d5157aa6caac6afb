"""The new build's part: it sets every tunnel up beside the old build's, and then tells that one to leave."""

import os
import shutil
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from enclavegw import Failure, generate, inheritance, one_line, port_protocol, run_folder, warn
from enclavegw.agent import tenants_in
from enclavegw.gateway.graph_choice import GraphChoice
from enclavegw.gateway.processes import GatewayProcesses
from enclavegw.gateway.roles import Role, RoleControl, peers_in
from enclavegw.gateway.running import RunningGateway
from enclavegw.gateway.upgrade import main_process
from enclavegw.gateway.upgrade.succession import Succession, place_of
from enclavegw.processes import STOP_SIGNALS, is_readable
from enclavegw.site.model import Host
from enclavegw.site.network import Ports

INTERVAL, REPORT_INTERVAL = 0.05, 10.0  # seconds
CALL_SECONDS = 3.0  # with no progress, after which a peer that cannot be called is made to call
STALL_SECONDS = 20.0  # with no progress; long enough for the old build to notice a peer that has died
CLIENT_SECONDS = 5.0
IN_FLIGHT_SECONDS = 0.5  # for packets that are on their way under the old SAs

Item = tuple[str, str, str]  # a tenant, `tunnel` or `endpoint`, and a name


def _working(listing: dict[str, Any], settled: bool = False) -> set[Item]:
    return {
        (tenant, kind, name)
        for tenant, its in listing.items()
        for kind in ("tunnel", "endpoint")
        for name in set(its[f"{kind}s"]).difference(its["unsettled"] if settled and kind == "tunnel" else ())
    }


def _clients(listing: dict[str, Any]) -> int:
    return sum(its["clients"] for its in listing.values())


class TakingOver:
    def __init__(self, succession: Succession) -> None:
        self.succession = succession
        self._link = socket.socket(fileno=succession.link)
        self._reported = time.monotonic()
        inheritance.shared.set()

    def _send(self, **answer: str) -> None:
        self._reported = time.monotonic()
        with suppress(OSError):
            self._link.sendall(port_protocol.to_line(answer))

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self._send(error=f"the new build has failed: {one_line(failure)}")
            if not inheritance.shared.is_set():
                raise
            for number in STOP_SIGNALS:  # the old build logs the failure, and stops this process
                signal.signal(number, signal.SIG_IGN)
            raise SystemExit(1) from None

    def check(self, host: Host) -> None:
        for key, value in place_of(host).items():
            if self.succession.place.get(key, value) != value:
                raise Failure(f"{key} has changed in the site file, which needs a restart")

    def _pause(self, processes: GatewayProcesses, gateway: RunningGateway) -> None:
        if is_readable(self._link, INTERVAL):
            raise Failure("the old build has ended during the upgrade")
        if processes.restarts:
            raise Failure("its router or its agent has ended")
        gateway.reconcile()

    def _await_tenants(self, processes: GatewayProcesses, pause: Callable[[], None]) -> None:
        deadline, said = time.monotonic() + self.succession.timeout, False
        while waiting := [
            name
            for name, tenant in processes.agent.request("tenants").items()
            if name in self.succession.provisioned and not (tenant["provisioned"] and tenant["attached"])
        ]:
            who = one_line(", ".join(f"tenant {name}" if name else "the agent" for name in waiting))
            if time.monotonic() > deadline:
                raise Failure(f"{who} has not provisioned it in {self.succession.timeout:g} seconds")
            if not said or time.monotonic() > self._reported + REPORT_INTERVAL:
                self._send(line=f"waiting for {who} to provision the new build")
            said = True
            pause()

    def _await_tunnels(
        self,
        new: RoleControl,
        old_listing: Callable[[], dict[str, Any]],
        old: RoleControl,
        pause: Callable[[], None],
    ) -> int:
        """Returns how many have moved. What only the old build's site file had is not waited for."""
        statuses, first = tenants_in(new.agent.status()), old_listing()
        wanted = {
            (tenant, kind, name)
            for tenant, kind, name in _working(first)
            if name in statuses.get(tenant, {}).get(f"{kind}s", ())
        }
        responding = {one for one in wanted if one[1] == "tunnel" and first[one[0]]["tunnels"][one[2]][2]}
        moved, closed, progress_at = set[Item](), set[Item](), time.monotonic()
        while True:
            if more := _working(new.agent.request("peers"), settled=True) & wanted - moved:
                moved, progress_at = moved | more, time.monotonic()
            still_old = _working(old_listing()) | closed | {one for one in wanted if one[1] == "endpoint"}
            missing, stalled = wanted & (still_old if moved else wanted) - moved, time.monotonic() - progress_at
            if not missing:
                return sum(kind == "tunnel" for _, kind, _ in moved)
            if stalled > STALL_SECONDS:
                tenant, kind, name = min(missing)
                error = tenants_in(new.agent.status())[tenant][f"{kind}s"][name]["last_error"]
                others = f", and nor have {len(missing) - 1} more" * (len(missing) > 1)
                raise Failure(f"{kind} {name} has not come up{others}: {error or 'its peer has not called'}")
            for tenant, _, name in missing & responding - closed if stalled > CALL_SECONDS else ():
                self._send(
                    line=f"warning: the peer of {name} takes no call, so its tunnel is closed for it to call"
                )
                old.agent.request("disconnect", tenant=tenant, tunnel=name)
                closed.add((tenant, "tunnel", name))
            if time.monotonic() > self._reported + REPORT_INTERVAL:
                self._send(line=f"tunnels and endpoints that are still to move: {len(missing)}")
            pause()

    def _move(self, processes: GatewayProcesses, in_port_mode: bool, pause: Callable[[], None]) -> int:
        """Two routers cannot share a port's addresses, so in port mode the old SAs end first."""
        old, new = RoleControl(Path(self.succession.old_folder), in_port_mode), processes.roles
        first = old.agent.request("peers")
        old.set(Role.HANDING_OVER)
        if in_port_mode:
            old.set(Role.STANDBY)
            new.set(Role.ACTIVE, peers_in(first))
        else:
            new.set(Role.TAKING_OVER, peers_in(first))
        count = self._await_tunnels(new, lambda: first if in_port_mode else old.agent.request("peers"), old, pause)
        began = time.monotonic()
        while (waited := time.monotonic() - began) < IN_FLIGHT_SECONDS or (
            waited < CLIENT_SECONDS and _clients(new.agent.request("peers")) < _clients(first)
        ):
            pause()
        return count

    def _start(self, processes: GatewayProcesses, gateway: RunningGateway) -> None:
        succession = self.succession
        swapped = GraphChoice("", succession.graph, succession.graph_name)
        processes.inherit(Path(succession.old_folder), succession.handover)
        gateway.start(swapped.for_site_file(generate.host_of(gateway.plan).graph, None))
        for descriptor, link, _ in succession.handover:  # the links must close when the router ends
            os.close(descriptor)
            os.close(link)

    def run(self, processes: GatewayProcesses, gateway: RunningGateway) -> None:
        """Returns once the old build has been told to leave."""
        succession = self.succession

        def pause() -> None:
            self._pause(processes, gateway)

        self._start(processes, gateway)
        try:
            self._await_tenants(processes, pause)
            with processes.router() as router:
                for element, its_class in router.classes().items():
                    if its_class in ("TUNDevice", "IPsecSockets"):
                        router.write(f"{element}.take_over")
            in_port_mode = isinstance(generate.host_of(gateway.plan).network, Ports)
            count = self._move(processes, in_port_mode, pause) if succession.active else 0
        except OSError as error:
            raise Failure(f"a router or an agent does not answer: {error}") from None
        self._send(line=f"the new build has taken over, with {count} tunnel{'s' * (count != 1)}")
        self._send(done="")
        processes.role = Role.ACTIVE if succession.active else Role.STANDBY

    def finish(self, processes: GatewayProcesses, gateway: RunningGateway) -> None:
        """Returns once the old build has left. There is then no way back, so nothing here may fail."""
        succession = self.succession
        with suppress(OSError):
            self._link.recv(1)
        self._link.close()
        main_process.end_with(succession.main_process)
        inheritance.shared.clear()
        inheritance.close_unclaimed()
        processes.owe_role({})
        try:
            gateway.settle()
        except (Failure, OSError) as failure:
            warn(one_line(failure))
        if succession.old_folder != succession.run_folder:
            shutil.rmtree(succession.old_folder, ignore_errors=True)

    def publish(self) -> None:
        run_folder.link_files(Path(self.succession.run_folder), Path(self.succession.new_folder))
        Path(self.succession.run_folder, run_folder.UPGRADING).unlink(missing_ok=True)
