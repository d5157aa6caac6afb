"""What a running gateway in kernel mode does as its tunnels and its machine change."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from enclavegw.gateway.processes import GatewayProcesses
from enclavegw.guard import KernelGuard
from enclavegw.site.model import Tunnel


class KernelWatch:
    def __init__(self, processes: GatewayProcesses, guard: KernelGuard) -> None:
        self._processes, self._guard = processes, guard
        self._reachability = guard.reachability

    def reconcile(self, tunnels: Iterable[Tunnel], down_tunnels: Callable[[], list[str]]) -> None:
        devices = dict(self._guard.devices)
        for reason in list(filter(None, (device.reason_to_reopen() for device in devices.values())))[:1]:
            self._processes.restart_router(reason)
        if (now := self._guard.reachability) != self._reachability:
            self._processes.agent.request("check_addresses")
            self._reachability = now

        # A device with no carrier takes no packets, so one that waits for traffic always has one.
        if route_based := [one for one in tunnels if one.device in devices]:
            with suppress(OSError):  # while the agent restarts, the router's SAs go on working
                down = set(down_tunnels())
                carrying = {one.device for one in route_based if one.name not in down or one.start == "traffic"}
                for name in {one.device for one in route_based}:
                    devices[name].set_carrier(name in carrying)
