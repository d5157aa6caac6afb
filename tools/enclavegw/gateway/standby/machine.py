"""Tells keepalived whether this gateway is healthy, and makes the gateway follow keepalived's choice."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from enclavegw import Failure, keepalived, say, warn
from enclavegw.agent import AgentError
from enclavegw.gateway.processes import GatewayProcesses
from enclavegw.gateway.roles import Role, peers_in
from enclavegw.gateway.standby.known_peers import KnownPeers
from enclavegw.gateway.standby.vrrp_device import VrrpDevice
from enclavegw.site.model import Host, Standby

HEALTH_INTERVAL, READINESS_INTERVAL, ROLE_INTERVAL, PEERS_INTERVAL = 0.05, 0.3, 1.0, 2.0  # seconds
SETTLE_SECONDS = 0.005  # keepalived adds the shared addresses just after the one that we watch
TENANTS_OWN_PORT = re.compile(r"inside_[0-9a-f]{8}_from")


class StandbyMachine(ExitStack):
    """Each job has a thread, so that a slow answer to one delays no other."""

    def __init__(self, pair: Standby, processes: GatewayProcesses, host: Callable[[], Host]) -> None:
        super().__init__()
        self._host, self._active_rounds, self._lists_heard = host, 0, 0
        self._pair, self._processes, self._index = pair, processes, keepalived.own_index(pair)
        self.device = self.enter_context(VrrpDevice(keepalived.device_name(pair)))
        self._closed = threading.Event()
        self._not_ready: str | None = "it is starting"
        self._fault: str | None = self._not_ready
        self._given_peers = False

    def start(self) -> None:
        """Call it once the router and the agent run."""
        own, other = self._pair.machines[self._index], self._pair.machines[1 - self._index]
        self._peers = self.enter_context(closing(KnownPeers(own, other)))
        with suppress(OSError, Failure):
            self._check_readiness()
        self._repeat(self._check_readiness, READINESS_INTERVAL)
        self._repeat(self._report_health, HEALTH_INTERVAL)
        self._repeat(self._follow_keepalived, 0)
        self._repeat(self._send_peers, PEERS_INTERVAL)
        self._repeat(self._check_keepalived, PEERS_INTERVAL)
        self.callback(self._closed.set)

    def _repeat(self, job: Callable[[], None], interval: float) -> None:
        def run() -> None:
            pause = 0.0
            while not self._closed.wait(pause):
                pause = interval or HEALTH_INTERVAL
                with suppress(OSError, Failure):  # a program is being started again
                    job()
                    pause = interval

        threading.Thread(target=run, daemon=True).start()

    def _check_readiness(self) -> None:
        """One tenant's trouble must not take the addresses from both machines, and so from every tenant."""
        roles = self._processes.roles
        tenants = roles.agent.request("tenants").values()
        with roles.router() as router:
            ports = [name for name, its in router.classes().items() if its == "FromDPDKPort"]
            down = [
                one for one in ports if not TENANTS_OWN_PORT.fullmatch(one) and not router.read_json(f"{one}.link")
            ]
        if tenants and not any(one["provisioned"] for one in tenants):
            self._not_ready = "it has not been provisioned"
        elif tenants and not any(one["attached"] for one in tenants):
            self._not_ready = "the agent has not reached the router"
        else:
            self._not_ready = f"the link of {down[0]} is down" if down else None

    def _report_health(self) -> None:
        if failing := self._processes.failing():
            self._not_ready = "it is starting"
        fault = failing or self._not_ready
        if fault != self._fault and not fault:
            say("this machine is ready to be the active one")
        elif fault and not self._fault:
            warn(f"this machine cannot be the active one: {fault}")
        self._fault = fault
        self.device.set_healthy(not fault)

    def _follow_keepalived(self) -> None:
        """The role is repeated, since a router or an agent that restarts begins as a standby."""
        role = Role.ACTIVE if self.device.is_master() else Role.STANDBY
        with self._processes.changing_role:
            if not self._processes.handing_over:
                if role != self._processes.role:
                    say("this machine is now the " + ("active one" if role == Role.ACTIVE else "standby"))
                    time.sleep(SETTLE_SECONDS)
                    self._processes.role, self._given_peers = role, False
                try:
                    self._processes.roles.set(role, None if self._given_peers else self._peers.latest)
                except AgentError:  # no list may keep the agent from its role
                    self._peers.latest = {}
                    raise
                self._given_peers = True
        self.device.wait_for_change(ROLE_INTERVAL)

    def _check_keepalived(self) -> None:
        """It warns once the roles have had time to settle."""
        self._active_rounds = self._active_rounds + 1 if self._processes.role == Role.ACTIVE else 0
        if self._active_rounds == 2 and (missing := keepalived.missing_addresses(self._host())):
            warn(f"keepalived has not given this machine {missing[0]}; run `enclavegw keepalived`, and reload it")
        if self._active_rounds % 3 == 0:
            if self._active_rounds and self._peers.received > self._lists_heard + 1:
                warn("both machines are active; check that keepalived runs on each, and that VRRP passes")
            self._lists_heard = self._peers.received

    def _send_peers(self) -> None:
        """Just after a promotion, most tunnels are not up yet. So a peer is kept until it is found elsewhere."""
        if self._processes.role == Role.ACTIVE:
            now, before = peers_in(self._processes.roles.agent.request("peers")), self._peers.latest
            self._peers.send({tenant: before.get(tenant, {}) | tunnels for tenant, tunnels in now.items()})
