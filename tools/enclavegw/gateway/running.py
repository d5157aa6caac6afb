"""A running gateway with its tenants, and the change from one site file to the next.

A site file with a [provisioning] table lists tenants, which provision the gateway from their own machines. A site
file without one has a list of one tenant, with an empty name, which this process provisions itself."""

import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Interface
from pathlib import Path
from typing import Any

from enclavegw import Failure, devices, generate, inheritance, keepalived, say
from enclavegw.control import HandlerError
from enclavegw.gateway.graph_choice import GraphChoice
from enclavegw.gateway.kernel_checks import check_tenants
from enclavegw.gateway.kernel_watch import KernelWatch
from enclavegw.gateway.local_tenant import LocalTenant
from enclavegw.gateway.processes import GatewayProcesses
from enclavegw.gateway.remote_tenant import RemoteTenant
from enclavegw.gateway.roles import Role
from enclavegw.gateway.tenant import GatewayTenant
from enclavegw.generate import Plan, host_of
from enclavegw.graphs.gateway import GraphRequirements, sa_capacity
from enclavegw.graphs.port_mode import discarding_port
from enclavegw.guard import GatewayGuard, KernelGuard
from enclavegw.processes import wait_until
from enclavegw.provisioning.port import ProvisioningPort
from enclavegw.provisioning.quoting import quoter_for
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.site import peer_names
from enclavegw.site.host import clash, element_name
from enclavegw.site.model import Host, Site, Tenant
from enclavegw.site.network import Kernel, Ports
from enclavegw.transaction import Transaction

Tenants = Mapping[str, GatewayTenant[Any]]


def _entries(plan: Plan) -> dict[str, Site | Tenant]:
    return {"": plan} if isinstance(plan, Site) else {tenant.name: tenant for tenant in plan.tenants}


def _fixed_part(plan: Plan) -> Host:
    """Blanks out all that can change without a restart."""
    host = replace(host_of(plan), tenants=(), graph=None)
    if pair := host.standby:  # only keepalived uses these two
        host = replace(host, standby=replace(pair, addresses=(), advertisement_ms=0))
    if isinstance(plan, Host):
        return host
    network = replace(host.network, public_address=None)
    if isinstance(network, Ports):
        inside = replace(network.inside, address=IPv4Interface(0), gateway=None)
        network = Ports(replace(network.outside, gateway=None), inside)
    return replace(host, network=network)


def _with_own_port(host: Host, tenants: Iterable[Tenant]) -> list[Tenant]:
    return [
        one for one in tenants if isinstance(host.network, Ports) and one.inside.interface != host.inside.interface
    ]


def _graph(plan: Plan, tenants: Tenants) -> str:
    return generate.graph(plan, {name: tenant.requirements for name, tenant in tenants.items()})


class RunningGateway:
    def __init__(self, processes: GatewayProcesses, guard: GatewayGuard, plan: Plan, state_folder: Path) -> None:
        self._processes, self._guard, self.plan, self._state_folder = processes, guard, plan, state_folder
        self._leaving: set[str] = set()  # tenants that must be out of the agent and the graph before others come
        self._claims: dict[str, socket.socket] = {}  # by interface
        self._kernel_watch: KernelWatch | None = None
        self._provisioning_port: ProvisioningPort | None = None
        self._tenants: Tenants = {name: self._new_tenant(entry) for name, entry in _entries(plan).items()}

    @property
    def _host(self) -> Host:
        return host_of(self.plan)

    def start(self, graphs: GraphChoice) -> None:
        """`graphs` has the operator's own graph, if there is one."""
        host, supervisor = self._host, self._processes.supervisor
        supervisor.callback(self._release_interfaces, [])
        self._check_interfaces(host.tenants)
        self._claim_interfaces(host.tenants)
        for tenant in self._tenants.values():
            tenant.cover(tenant.entry)
        self._guard.install_deferred()
        if not inheritance.shared.is_set():  # or else the old build may need what this one does not
            self.settle()
        if isinstance(self._guard, KernelGuard):
            self._guard.start_forwarding()
            self._kernel_watch = KernelWatch(self._processes, self._guard)
        self._processes.start(replace(graphs, generated=generate.graph(self.plan)), generate.settings(self.plan))
        self.reconcile()
        supervisor.callback(self.close_provisioning_port)
        self.open_provisioning_port()

    def open_provisioning_port(self) -> None:
        if (host := self._host).provisioning:
            own = host.provisioning_ports[keepalived.own_index(host.standby) if host.standby else 0]
            quoter = quoter_for(self._processes.supervisor.backend)
            self._provisioning_port = ProvisioningPort(own.listen, self._find, quoter, self._role_in_greeting)
            say(f"tenants provision at {own.address}")

    def close_provisioning_port(self) -> None:
        if self._provisioning_port:
            self._provisioning_port.close()
        self._provisioning_port = None

    def _role_in_greeting(self) -> str:
        return Role.TAKING_OVER if inheritance.shared.is_set() else self._processes.role

    def settle(self) -> None:
        for tenant in self._tenants.values():
            tenant.settle()
        self._guard.settle(self._tenants.keys())

    def take_back(self) -> None:
        """After a new build has failed."""
        try:
            self._guard.take_back()
        finally:
            self.open_provisioning_port()

    def _check_interfaces(self, tenants: Iterable[Tenant]) -> None:
        for tenant in _with_own_port(self._host, tenants):
            devices.check_interface(f"tenant.{tenant.name}.inside", tenant.inside, shared=True)

    def _claim_interfaces(self, tenants: Iterable[Tenant]) -> None:
        for tenant in _with_own_port(self._host, tenants):
            if tenant.inside.interface not in self._claims:
                self._claims[tenant.inside.interface] = devices.claim(f"tenant.{tenant.name}.inside", tenant.inside)

    def _release_interfaces(self, kept: Iterable[Tenant]) -> None:
        for interface in self._claims.keys() - {one.inside.interface for one in _with_own_port(self._host, kept)}:
            self._claims.pop(interface).close()

    def _find(self, key: bytes) -> RemoteTenant | None:
        return next(
            (it for it in self._tenants.values() if isinstance(it, RemoteTenant) and it.tenant == key), None
        )

    def _new_tenant(self, entry: Site | Tenant) -> GatewayTenant[Any]:
        if isinstance(entry, Site):
            return LocalTenant(self._processes, self._guard, entry)
        file = SealedFile(self._state_folder / f"tenant-{entry.name}.sealed")
        return RemoteTenant(self._processes, self._guard, entry, partial(self._graph_with, entry.name), file)

    def _graph_with(self, name: str, requirements: GraphRequirements) -> str:
        present = {other: tenant.requirements for other, tenant in self._tenants.items()}
        return generate.graph(self.plan, present | {name: requirements})

    def _graph_of(self, tenants: Iterable[Tenant]) -> str:
        return _graph(replace(self._host, tenants=tuple(tenants)), self._tenants)

    def reconcile(self) -> None:
        """Repairs whatever differs from the plan. The supervisor calls this in each round."""
        if self._processes.has_mixed_builds:
            say("stopping, since a program has ended and another build is installed; start `enclavegw up` again")
            raise SystemExit(1)
        self._guard.reconcile()
        self._processes.follow_interfaces(lambda: _graph(self.plan, self._tenants))
        if (
            self._kernel_watch and not inheritance.shared.is_set()
        ):  # or else the old build's tunnels need the carriers
            tunnels = self.plan.tunnels if isinstance(self.plan, Site) else ()
            self._kernel_watch.reconcile(tunnels, lambda: self._tenants[""].down_tunnels())
        self._processes.send_owed_role()
        self._converge()
        unprovisioned = self._processes.unprovisioned()
        for name, tenant in self._tenants.items():
            tenant.reconcile(provisioned=name not in unprovisioned)
        site = self.plan  # a remote tenant looks up its own peers
        if isinstance(site, Site) and (moved := peer_names.look_up_again(site, self._tenants[""].down_tunnels)):
            for line in peer_names.changes(site, moved):
                say(line)
            self.apply(moved, self._processes.graphs)

    def _kept(self, plan: Plan) -> Tenants:
        return {
            name: tenant
            for name, entry in _entries(plan).items()
            if (tenant := self._tenants.get(name)) and tenant.keeps_enclaves(entry)
        }

    def check(self, plan: Plan) -> None:
        """Raises Failure if the running gateway cannot change to that plan."""
        if _fixed_part(plan) != _fixed_part(self.plan):
            sides = "an interface, the outside address" if isinstance(self.plan, Site) else "[outside], [inside]"
            sides = "[kernel], the mode" if isinstance(self.plan.network, Kernel) else sides
            raise Failure(
                f"a change to {sides}, [provisioning], the pair, metrics, threads, workers or poll needs a restart"
            )
        kept, entries = self._kept(plan), _entries(plan)
        self._check_interfaces(tenant for tenant in host_of(plan).tenants if tenant.name not in kept)
        check_tenants(host_of(plan), (tenant for tenant in host_of(plan).tenants if tenant.name not in kept))
        for name, tenant in kept.items():
            tenant.check(entries[name])

    def apply(self, plan: Plan, graphs: GraphChoice) -> str:
        """Changes to that plan in one transaction, and returns a line for the operator."""
        with self._processes.change() as change:
            self.check(plan)  # again, since a tenant may have been provisioned meanwhile
            replaced = _entries(plan).keys() - self._kept(plan).keys()
            renewed = ", ".join(name for name in self._tenants if name in replaced)
            switch = partial(self._switch, change, plan, graphs)
            if isinstance(local := self._tenants.get(""), LocalTenant) and isinstance(plan, Site):
                version = local.provision(plan, before_record=switch)
                self._processes.await_pairing()
                return f"policy version {version} is in force"
            switch()
        emptied = f"; these have new, empty enclaves: {renewed}" if renewed else ""
        return f"applied; the tenants match the file{emptied}"

    def _switch(self, change: Transaction, plan: Plan, graphs: GraphChoice) -> None:
        """Prepares the guard, the graph and the agent's settings, and commits. Until the commit, the router runs
        the new tenants beside the ones that are to go. A new tenant that clashes with an old one is `late`: it
        joins after the commit."""
        before, after, entries = self._host.tenants, host_of(plan).tenants, _entries(plan)
        kept = self._kept(plan)
        gone = {name: tenant for name, tenant in self._tenants.items() if name not in kept}
        new = [one for one in after if one.name not in kept]
        late = [one for one in new if gone and any(clash(old, one) for old in before)]
        early = [one for one in new if one not in late]

        change.on_refusal(lambda: self._release_interfaces(before))
        self._claim_interfaces(new)
        self._processes.probe(host_of(plan))
        tenants = {**kept, **{one.name: self._new_tenant(one) for one in new}}
        for name, entry in entries.items():
            if entry not in before:
                change.on_refusal(tenants[name].cover(entry))
        trial = self._trial_graph([*before, *early], late) if gone and graphs.own is None else None
        self._load_enclaves(early, before)
        final = replace(graphs, generated=_graph(plan, tenants))
        self._processes.prepare(change, final, generate.settings(plan), trial, [one.name for one in new])

        self.plan, self._tenants = plan, tenants
        self._leaving |= {*gone, *(one.name for one in late)}
        for name, entry in entries.items():
            tenants[name].entry = entry
        change.commit()
        try:
            self._converge()
        finally:
            self._release_interfaces(after)
            for name, tenant in gone.items():
                tenant.leave(replaced=name in tenants)
            self._guard.settle(tenants.keys())

    def _trial_graph(self, present: list[Tenant], late: list[Tenant]) -> GraphChoice:
        """It also opens the ports of the late tenants, so that a port that fails refuses the change."""
        in_use = {one.inside.interface for one in _with_own_port(self._host, present)}
        ports = {one.inside.interface: discarding_port(one.inside) for one in _with_own_port(self._host, late)}
        unused = "".join(piece for interface, piece in ports.items() if interface not in in_use)
        return GraphChoice(self._graph_of(present) + unused)

    def _converge(self) -> None:
        """A tenant leaves the agent before it leaves the graph, so that its peers get their Deletes."""
        processes = self._processes
        with processes.working():
            if self._leaving:
                processes.run_settings(without=self._leaving)
                wait_until(
                    lambda: self._leaving.isdisjoint(processes.agent.request("tenants")), "the tenants to go"
                )
                staying = [tenant for tenant in self._host.tenants if tenant.name not in self._leaving]
                if processes.graphs.own is None:
                    processes.run_graph(GraphChoice(self._graph_of(staying)))
                    self._load_enclaves([one for one in self._host.tenants if one not in staying], staying)
                else:
                    self._empty_enclaves(self._leaving)
                self._leaving = set()
            processes.converge()

    def _empty_enclaves(self, names: Iterable[str]) -> None:
        """Destroys these tenants' EnclaveESPs, which the operator's own graph might keep for new tenants with the
        same names."""
        with self._processes.router() as router:
            for name in names:
                with suppress(HandlerError):
                    router.write(f"{router.read(f'{element_name(name)}/ike.enclave')}.destroy")

    def _load_enclaves(self, new: list[Tenant], running: Iterable[Tenant]) -> None:
        """Loads the new tenants' enclaves ahead of the hot-swap, while the other tenants' packets flow."""
        if not new or not (first := next(iter(running), None)):
            return
        handler = f"{element_name(first.name)}/esp.prepare"
        with suppress(OSError, HandlerError), self._processes.router() as router:  # the swap then loads them itself
            router.write(handler, " ".join(str(sa_capacity(tenant)) for tenant in new))
            wait_until(lambda: router.read_json(handler) == 0, "the new enclaves to load", timeout=240)
