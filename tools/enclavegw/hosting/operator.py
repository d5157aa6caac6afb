"""A gateway whose tenants provision it from machines of their own. It never sees a credential."""

import json
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from enclavegw import Failure, devices, generate, say
from enclavegw.control import HandlerError
from enclavegw.graphs.gateway import Subnets, clear_routes, sas_of
from enclavegw.hosting.gateway import Gateway, Graphs
from enclavegw.hosting.port import ProvisioningPort
from enclavegw.hosting.quoting import Quoter
from enclavegw.hosting.sealed import SealedFile
from enclavegw.hosting.seat import Seat
from enclavegw.processes import wait_until
from enclavegw.site import values
from enclavegw.site.host import MOST_TENANTS, clash, element_name
from enclavegw.site.model import Host, Site, Tenant

MOST_SUBNETS, MOST_ROUTES = 20_000, 1000
BETWEEN_SWAPS = 1.0  # seconds, of those that one tenant causes


def _read_subnets(tenant: Tenant, settings: str) -> Subnets:
    """These go into the graph, so they are parsed here whatever the agent makes of them."""
    try:
        tunnels = json.loads(settings)["tunnels"]
        spellings = [
            {word for tunnel in tunnels for word in tunnel[key].split()}
            for key in ("local_subnets", "remote_subnets")
        ]
        if sum(map(len, spellings)) > MOST_SUBNETS:
            raise Failure(f"settings: expected at most {MOST_SUBNETS} different subnets")
        subnets = Subnets(*(frozenset(values.subnets(word)[0].network for word in side) for side in spellings))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Failure("settings: expected tunnels, each with IPv4 local_subnets and remote_subnets") from None
    if len(clear_routes(tenant.inside, subnets)) > MOST_ROUTES:
        raise Failure(f"settings: the subnets need over {MOST_ROUTES} routes on the inside; join some of them")
    return subnets


class Operator:
    def __init__(self, gateway: Gateway, host: Host, state_folder: Path) -> None:
        assert host.provisioning is not None
        self._gateway, self._host, self._state_folder = gateway, host, state_folder
        self._subnets: dict[str, Subnets] = {}
        self._next_swap: dict[str, float] = {}
        self._seats: dict[str, Seat[Subnets]] = {}
        self._check(host.tenants)
        gateway.start(Graphs(generate.graph(host)).following(host.graph, None), generate.settings(host))
        self._seats = {tenant.name: self._seat(tenant) for tenant in host.tenants}
        self.tend()
        quoter = Quoter() if gateway.backend == "sgx" else None
        gateway.enter_context(closing(ProvisioningPort(host.provisioning.listen, self._find, quoter)))
        say(f"tenants provision at {host.provisioning.address}")

    def _check(self, tenants: tuple[Tenant, ...]) -> None:
        for tenant in tenants:
            if tenant.inside.interface != self._host.inside.interface:
                devices.check_interface(f"tenant.{tenant.name}.inside", tenant.inside, shared=True)

    def _find(self, key: bytes) -> Seat[Subnets] | None:
        return next((seat for seat in self._seats.values() if seat.tenant == key), None)

    def _seat(self, tenant: Tenant) -> Seat[Subnets]:
        return Seat(
            f"tenant {tenant.name}",
            tenant,
            partial(self._gateway.agent.to_enclave, tenant=tenant.name),
            partial(_read_subnets, tenant),
            partial(self._set_subnets, tenant.name),
            SealedFile(self._state_folder / f"tenant-{tenant.name}.sealed"),
        )

    def _set_subnets(self, name: str, subnets: Subnets) -> None:
        if subnets == self._subnets.get(name):
            return
        time.sleep(max(self._next_swap.get(name, 0) - time.monotonic(), 0))
        self._next_swap[name] = time.monotonic() + BETWEEN_SWAPS
        with self._gateway.changing:
            self._gateway.set_graph(generate.graph(self._host, self._subnets | {name: subnets}))
            self._subnets[name] = subnets

    def tend(self) -> None:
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
        self._check(tuple(tenant for tenant in plan.tenants if tenant not in self._host.tenants))

    def apply(self, plan: Site | Host, graphs: Graphs) -> str:
        """A tenant whose table has changed is removed, and added anew. All that can be refused comes first, where
        the old and the new tenants can stand side by side."""
        assert isinstance(plan, Host)
        gone = [tenant for tenant in self._host.tenants if tenant not in plan.tenants]
        new = [tenant for tenant in plan.tenants if tenant not in self._host.tenants]
        before, old_graphs = self._host, self._gateway.graphs
        side_by_side = gone and new and graphs.own is None and len(before.tenants) + len(new) <= MOST_TENANTS
        with self._gateway.changing:
            try:
                if side_by_side and not any(clash(one, other) for one in gone for other in new):
                    self._add(new, graphs)
                    new = []
                if gone:
                    self._remove(gone)
                self._gateway.set_graphs(replace(graphs, generated=generate.graph(self._host, self._subnets)))
                if new:
                    self._add(new, graphs)
            except Failure as failure:
                back = [tenant for tenant in before.tenants if tenant not in self._host.tenants]
                self._gateway.set_graphs(replace(old_graphs, generated=generate.graph(self._host, self._subnets)))
                if not back:
                    raise
                self._add(back, old_graphs)
                names = ", ".join(one.name for one in back)
                raise Failure(f"{failure}\nthese are back, and must provision again: {names}") from None
            self._host = replace(self._host, graph=plan.graph)
        return "the tenants are as the file has them"

    def _add(self, new: list[Tenant], graphs: Graphs) -> None:
        host = replace(self._host, tenants=(*self._host.tenants, *new))
        self._prepare(new)
        self._gateway.set_graphs(
            replace(graphs, generated=generate.graph(host, self._subnets)), generate.settings(host)
        )
        try:
            self._gateway.set_settings(generate.settings(host))
        except Failure:
            self._gateway.set_settings(generate.settings(self._host))
            raise
        self._host = host
        self._seats = self._seats | {tenant.name: self._seat(tenant) for tenant in new}

    def _prepare(self, new: list[Tenant]) -> None:
        """Their enclaves load while the others' packets flow."""
        if not self._host.tenants:
            return
        handler = f"{element_name(self._host.tenants[0].name)}/esp.prepare"
        with suppress(OSError, HandlerError), self._gateway.router() as router:  # the swap then loads them itself
            router.write(handler, " ".join(str(sas_of(tenant)) for tenant in new))
            wait_until(lambda: router.read_json(handler) == 0, "the new enclaves to load", timeout=240)

    def _remove(self, gone: list[Tenant]) -> None:
        """The agent first, so that their peers are told."""
        names = {tenant.name for tenant in gone}
        host = replace(self._host, tenants=tuple(tenant for tenant in self._host.tenants if tenant not in gone))
        self._gateway.set_settings(generate.settings(host))
        self._host = host
        self._seats = {name: seat for name, seat in self._seats.items() if name not in names}
        self._subnets = {name: subnets for name, subnets in self._subnets.items() if name not in names}
        wait_until(lambda: names.isdisjoint(self._gateway.agent.ask("tenants")), "the agent to let the tenants go")
