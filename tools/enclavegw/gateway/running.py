"""A gateway whose tenants provision it from machines of their own. It never sees a credential."""

import socket
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from enclavegw import Failure, devices, generate, say
from enclavegw.control import HandlerError
from enclavegw.gateway.graph_choice import GraphChoice
from enclavegw.gateway.processes import Gateway
from enclavegw.gateway.remote_tenant import RemoteTenant
from enclavegw.graphs.gateway import DEFAULT_SA_CAPACITY, GraphRequirements, discarding_port, sa_capacity
from enclavegw.guard import GatewayGuard
from enclavegw.processes import wait_until
from enclavegw.provisioning.port import ProvisioningPort
from enclavegw.provisioning.quoting import Quoter
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.site.host import USUAL_TUNNELS, clash, element_name
from enclavegw.site.model import Host, Site, Tenant


def _keeps_enclaves(old: Tenant, new: Tenant) -> bool:
    """Its quotas, its VLAN and its inside's gateway may differ."""
    inside = replace(new.inside, vlan=old.inside.vlan, gateway=old.inside.gateway)
    return (old.name, old.public_key, old.outside, old.inside) == (new.name, new.public_key, new.outside, inside)


def _outgrows_enclaves(old: Tenant, new: Tenant) -> bool:
    return old.max_tunnels <= USUAL_TUNNELS < new.max_tunnels or sa_capacity(
        old
    ) <= DEFAULT_SA_CAPACITY < sa_capacity(new)


class Operator:
    def __init__(self, gateway: Gateway, guard: GatewayGuard, host: Host, state_folder: Path) -> None:
        assert host.provisioning is not None
        self._gateway, self._guard, self._host, self._state_folder = gateway, guard, host, state_folder
        self._leaving: set[str] = set()  # tenants that must be out of the agent and the graph before the rest come
        self._claims: dict[str, socket.socket] = {}  # by interface
        gateway.callback(self._release_interfaces, [])
        self._check_interfaces(host.tenants)
        self._claim_interfaces(host.tenants)
        self._seats = {tenant.name: self._seat(tenant) for tenant in host.tenants}
        for seat in self._seats.values():
            seat.cover()
        gateway.start(GraphChoice(generate.graph(host)).for_site_file(host.graph, None), generate.settings(host))
        self.reconcile()
        quoter = Quoter() if gateway.backend == "sgx" else None
        gateway.enter_context(closing(ProvisioningPort(host.provisioning.listen, self._find, quoter)))
        say(f"tenants provision at {host.provisioning.address}")

    def _check_interfaces(self, tenants: Iterable[Tenant]) -> None:
        for tenant in tenants:
            if tenant.inside.interface != self._host.inside.interface:
                devices.check_interface(f"tenant.{tenant.name}.inside", tenant.inside, shared=True)

    def _claim_interfaces(self, tenants: Iterable[Tenant]) -> None:
        for tenant in tenants:
            if tenant.inside.interface not in (self._host.inside.interface, *self._claims):
                self._claims[tenant.inside.interface] = devices.claim(f"tenant.{tenant.name}.inside", tenant.inside)

    def _release_interfaces(self, kept: Iterable[Tenant]) -> None:
        for interface in self._claims.keys() - {tenant.inside.interface for tenant in kept}:
            self._claims.pop(interface).close()

    def _find(self, key: bytes) -> RemoteTenant | None:
        return next((seat for seat in self._seats.values() if seat.tenant == key), None)

    def _seat(self, tenant: Tenant) -> RemoteTenant:
        file = SealedFile(self._state_folder / f"tenant-{tenant.name}.sealed")
        return RemoteTenant(self._gateway, self._guard, tenant, partial(self._graph_with, tenant.name), file)

    def _graph(self, tenants: Iterable[Tenant], seats: Mapping[str, RemoteTenant]) -> str:
        requirements = {name: seat.requirements for name, seat in seats.items()}
        return generate.graph(replace(self._host, tenants=tuple(tenants)), requirements)

    def _graph_with(self, name: str, requirements: GraphRequirements) -> str:
        return generate.graph(
            self._host, {other: seat.requirements for other, seat in self._seats.items()} | {name: requirements}
        )

    def reconcile(self) -> None:
        self._guard.reconcile()
        self._gateway.follow_interfaces(lambda: self._graph(self._host.tenants, self._seats))
        self._converge()
        for name in self._gateway.unprovisioned():
            if name in self._seats:
                self._seats[name].restore()

    @property
    def plan(self) -> Host:
        return self._host

    def check(self, plan: Site | Host) -> None:
        if not isinstance(plan, Host) or replace(plan, tenants=(), graph=None) != replace(
            self._host, tenants=(), graph=None
        ):
            raise Failure(
                "a change to [outside], [inside], [provisioning], metrics, workers or poll needs a restart"
            )
        kept = self._kept(plan)
        self._check_interfaces(tenant for tenant in plan.tenants if tenant.name not in kept)
        for tenant in (one for one in plan.tenants if one.name in kept):
            kept[tenant.name].check_table(tenant)
            if self._gateway.backend != "soft" and _outgrows_enclaves(kept[tenant.name].table, tenant):
                raise Failure(
                    f"tenant.{tenant.name}: these quotas need the larger enclaves, and so a restart; "
                    "or remove the tenant, and add it again"
                )

    def _kept(self, plan: Host) -> dict[str, RemoteTenant]:
        seats = ((self._seats.get(tenant.name), tenant) for tenant in plan.tenants)
        return {tenant.name: seat for seat, tenant in seats if seat and _keeps_enclaves(seat.table, tenant)}

    def apply(self, plan: Site | Host, graphs: GraphChoice) -> str:
        """A tenant that cannot keep its enclaves is removed, and added anew. Until the commit, the router runs the
        new tenants beside those that are to go."""
        assert isinstance(plan, Host)
        gateway, before = self._gateway, self._host.tenants
        with gateway.change() as change:
            self.check(plan)  # a tenant may have been provisioned since
            kept = self._kept(plan)
            gone = {name: seat for name, seat in self._seats.items() if name not in kept}
            new = [tenant for tenant in plan.tenants if tenant.name not in kept]
            late = [one for one in new if gone and any(clash(old, one) for old in before)]
            change.on_refusal(lambda: self._release_interfaces(before))
            self._claim_interfaces(new)
            gateway.probe(plan)
            seats = kept | {tenant.name: self._seat(tenant) for tenant in new}
            for tenant in (one for one in plan.tenants if one not in before):
                change.on_refusal(seats[tenant.name].cover(tenant))
            trial = None
            if gone and graphs.own is None:
                early = [*before, *(one for one in new if one not in late)]
                in_use = {self._host.inside.interface, *(one.inside.interface for one in early)}
                ports = {one.inside.interface: discarding_port(one.inside) for one in late}
                idle = "".join(piece for interface, piece in ports.items() if interface not in in_use)
                trial = GraphChoice(self._graph(early, self._seats) + idle)
            self._load_enclaves([one for one in new if one not in late], before)
            final = replace(graphs, generated=self._graph(plan.tenants, seats))
            gateway.prepare(change, final, generate.settings(plan), trial, [one.name for one in new])

            self._host, self._seats = plan, seats
            self._leaving |= {*gone, *(one.name for one in late)}
            for tenant in plan.tenants:
                seats[tenant.name].table = tenant
            change.commit()
            try:
                self._converge()
            finally:
                self._release_interfaces(plan.tenants)
                for name, seat in gone.items():
                    seat.leave(replaced=name in seats)
        again = ", ".join(name for name in gone if name in seats)
        return "the tenants are as the file has them" + (
            f"; these have new, empty enclaves: {again}" if again else ""
        )

    def _converge(self) -> None:
        """The agent lets a tenant go first, so that its peers are told."""
        gateway = self._gateway
        with gateway.working():
            if self._leaving:
                gateway.run_settings(without=self._leaving)
                wait_until(lambda: self._leaving.isdisjoint(gateway.agent.request("tenants")), "the tenants to go")
                staying = [tenant for tenant in self._host.tenants if tenant.name not in self._leaving]
                if gateway.graphs.own is None:
                    gateway.run_graph(GraphChoice(self._graph(staying, self._seats)))
                    self._load_enclaves([one for one in self._host.tenants if one not in staying], staying)
                else:
                    self._empty_enclaves(self._leaving)
                self._leaving = set()
            gateway.converge()

    def _empty_enclaves(self, names: Iterable[str]) -> None:
        """The operator's own graph may keep an EnclaveESP for a tenant of the same name."""
        with self._gateway.router() as router:
            for name in names:
                with suppress(HandlerError):
                    router.write(f"{router.read(f'{element_name(name)}/ike.enclave')}.destroy")

    def _load_enclaves(self, new: list[Tenant], running: Iterable[Tenant]) -> None:
        """They load while the others' packets flow."""
        if not new or not (first := next(iter(running), None)):
            return
        handler = f"{element_name(first.name)}/esp.prepare"
        with suppress(OSError, HandlerError), self._gateway.router() as router:  # the swap then loads them itself
            router.write(handler, " ".join(str(sa_capacity(tenant)) for tenant in new))
            wait_until(lambda: router.read_json(handler) == 0, "the new enclaves to load", timeout=240)
