"""A tenant's seat at a gateway: its EnclaveIKE, and what its policy asks of the graph."""

import json
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from ipaddress import IPv4Network
from typing import Any

from enclavegw import Code, Failure, generate
from enclavegw.control import HandlerError
from enclavegw.gateway import stages
from enclavegw.gateway.processes import Gateway
from enclavegw.graphs.gateway import GraphRequirements, plaintext_routes, rules_file
from enclavegw.guard import GatewayGuard
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.provisioning.target import ProvisioningTarget
from enclavegw.site import values
from enclavegw.site.applications import MOST_APPLICATIONS
from enclavegw.site.host import element_name
from enclavegw.site.model import Stage, Tenant
from enclavegw.site.stages import address, elements
from enclavegw.storing import store
from enclavegw.transaction import Transaction

MOST_SUBNETS, MOST_ROUTES = 20_000, 1000
STAGES_START, BETWEEN_SWAPS = 5.0, 1.0  # seconds; the second for swaps that one tenant causes


Pair = tuple[frozenset[IPv4Network], frozenset[IPv4Network]]  # local and remote subnets


@dataclass(frozen=True)
class TenantSettings:
    table: Tenant  # that they were checked against
    settings: str
    requirements: GraphRequirements
    pairs: frozenset[Pair]
    rule_sets: dict[Stage, bytes]


def _read_applications(tenant: Tenant, settings: Any) -> set[Pair]:
    """The subnets that each one's clients reach, and their own."""
    try:
        pairs = {
            (
                frozenset(subnet.network for subnet in values.subnets(one["reaches"])),
                frozenset(subnet.network for subnet in values.subnets(one["subnet"])),
            )
            for one in settings.get("applications", [])[:MOST_APPLICATIONS]
        }
    except (ValueError, KeyError, TypeError):
        raise Failure("settings: expected applications, each with an IPv4 subnet and what it reaches") from None
    if pairs and not tenant.max_clients:
        raise Failure(f"the operator allows no clients; max_clients under [tenant.{tenant.name}] would")
    return pairs


def _read_tunnels(tunnels: Any) -> tuple[set[Pair], bool]:
    """And whether any selector has ports."""
    spelled = [(tunnel["local_subnets"].split(), tunnel["remote_subnets"].split()) for tunnel in tunnels]
    words = [{word for sides in spelled for word in sides[side]} for side in (0, 1)]
    if sum(map(len, words)) > MOST_SUBNETS:
        raise Failure(f"settings: expected at most {MOST_SUBNETS} different subnets")
    subnets = {word: values.subnets(word)[0] for word in words[0] | words[1]}
    network = {word: subnet.network for word, subnet in subnets.items()}.__getitem__
    pairs = {(frozenset(map(network, local)), frozenset(map(network, remote))) for local, remote in spelled}
    return pairs, any(subnet.has_ports for subnet in subnets.values())


def read_settings(tenant: Tenant, settings: str) -> TenantSettings:
    """These go into the graph, so they are parsed here whatever the agent makes of them."""
    try:
        content = json.loads(settings)
        tunnels, ports = _read_tunnels(content["tunnels"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Failure("settings: expected tunnels, each with IPv4 local_subnets and remote_subnets") from None
    applications = _read_applications(tenant, content)
    remote = frozenset(one for _, its in tunnels | applications for one in its)
    reached = (one for its, _ in applications for one in its if not any(map(one.subnet_of, remote)))
    local = frozenset(one for its, _ in tunnels for one in its).union(reached)
    rule_sets = stages.read_stages(tenant, content)
    requirements = GraphRequirements(local, remote, _by_address(rule_sets), ports)
    if len(plaintext_routes(tenant.inside, requirements)) > MOST_ROUTES:
        raise Failure(f"settings: the subnets need over {MOST_ROUTES} routes on the inside; join some of them")
    return TenantSettings(tenant, settings, requirements, frozenset(tunnels | applications), rule_sets)


def _by_address(some: Iterable[Stage]) -> tuple[Stage, ...]:
    """Of two at one address, the one with more instances."""
    widest = {address(one): one for one in sorted(some, key=lambda stage: stage.instances)}
    return tuple(widest[one] for one in sorted(widest))


class RemoteTenant(ProvisioningTarget[TenantSettings]):
    """While a policy changes, the graph has the routes and the stages of the old and of the new one."""

    def __init__(
        self,
        gateway: Gateway,
        guard: GatewayGuard,
        table: Tenant,
        graph_with: Callable[[GraphRequirements], str],
        file: SealedFile,
    ) -> None:
        super().__init__(f"tenant {table.name}", table, file)
        self._host, self._guard, self._graph_with = gateway, guard, graph_with
        self.table = table  # what the operator's file says of it
        self.requirements = GraphRequirements()  # what the graph has for it
        self._settings: TenantSettings | None = None
        self._next_swap = 0.0
        self._reporting = threading.Lock()

    def check_table(self, table: Tenant) -> None:
        """That its policy would be accepted under that one too. The agent counts its tunnels and clients."""
        try:
            if self._settings and table != self.table:
                read_settings(table, self._settings.settings)
        except Failure as failure:
            raise Failure(f"tenant.{table.name}: the policy that it has now would not fit: {failure}") from None

    def cover(self, table: Tenant | None = None) -> Callable[[], None]:
        return self._cover(table or self.table, self._settings.pairs if self._settings else ())

    def _cover(self, table: Tenant, pairs: Iterable[Pair]) -> Callable[[], None]:
        return self._guard.cover(table.inside, table.outside, pairs, table.name)

    def leave(self, replaced: bool) -> None:
        self._drop_files(self.requirements.stages)
        if not replaced:
            self._cover(self.table, ())

    def _to_enclave(self, message: bytes, settings: str | None = None) -> bytes:
        return self._host.agent.to_enclave(message, settings and stages.without_rules(settings), self.table.name)

    def down_tunnels(self) -> list[str]:
        return self._host.down_tunnels(self.table.name)

    def _parse_settings(self, settings: str) -> TenantSettings:
        return read_settings(self.table, settings)

    def _begin_change(self, parsed: TenantSettings) -> AbstractContextManager[Transaction]:
        if parsed.requirements != self.requirements:
            time.sleep(max(self._next_swap - time.monotonic(), 0))
            self._next_swap = time.monotonic() + BETWEEN_SWAPS
        return self._host.change()

    def _prepare(self, change: Transaction, parsed: TenantSettings) -> None:
        if parsed.table != self.table:  # the operator has changed it meanwhile
            read_settings(self.table, parsed.settings)
        change.on_refusal(self._cover(self.table, parsed.pairs))
        old, new, gateway = self.requirements, parsed.requirements, self._host
        stages.prepare(change, gateway, self.table, parsed.rule_sets)
        every_stage = _by_address((*old.stages, *new.stages))
        both = GraphRequirements(
            old.local | new.local, old.remote | new.remote, every_stage, old.ports or new.ports
        )
        gateway.prepare(change, replace(gateway.graphs, generated=self._graph_with(both)))

        def adopt() -> None:
            self.requirements, self._settings = both, parsed
            stages.load(gateway, self.table, parsed.rule_sets)

        change.on_commit(adopt)

    def _finish(self, parsed: TenantSettings) -> None:
        before, gateway = self.requirements, self._host
        if before != parsed.requirements:
            self.requirements = parsed.requirements
            gateway.graphs = replace(gateway.graphs, generated=self._graph_with(self.requirements))
            self._drop_files(
                one for one in before.stages if address(one) not in map(address, self.requirements.stages)
            )
            with suppress(OSError):  # it is written again before the router next starts
                store(gateway.folder / generate.GRAPH, gateway.graphs.running.encode())
        gateway.converge()
        gateway.await_pairing(self.table.name)

    def _drop_files(self, gone: Iterable[Stage]) -> None:
        self._host.drop_files([rules_file(self.table, stage) for stage in gone])

    def _confirm(self, parsed: TenantSettings) -> None:
        patience = time.monotonic() + STAGES_START
        for stage in parsed.requirements.stages:
            with self._host.router() as router:
                while why_not_ready := stages.why_not_ready(router, self.table, stage):
                    if time.monotonic() > patience:
                        chains = self._host.agent.request("status", tenant=self.table.name)["chains"].values()
                        cause = next((one["last_error"] for one in chains if one["last_error"]), why_not_ready)
                        raise Failure(
                            f"the policy is in force, but function {stage.name} passes nothing: {cause}",
                            Code.UNFINISHED,
                        )
                    time.sleep(0.02)

    def report(self, stage: str, request_bytes: bytes) -> bytes:
        if not any(stage in elements(one) for one in self.requirements.stages):
            raise Failure("its policy has no such function; the site file may not have been provisioned")
        with self._reporting, self._host.router() as router:
            try:
                return router.exchange(f"{element_name(self.table.name)}/{stage}.report", request_bytes)
            except HandlerError as error:
                raise Failure(error.reason) from None
