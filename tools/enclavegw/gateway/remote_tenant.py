"""A tenant that provisions the gateway from its own machine. This host never sees its credentials."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from enclavegw import Code, Failure, as_failure, generate
from enclavegw.agent import AgentError
from enclavegw.control import HandlerError
from enclavegw.gateway import stages
from enclavegw.gateway.processes import GatewayProcesses
from enclavegw.gateway.tenant import GatewayTenant
from enclavegw.gateway.tenant_settings import TenantSettings, by_address, read_settings
from enclavegw.graphs.gateway import GraphRequirements, rules_file, sa_capacity
from enclavegw.guard import GatewayGuard
from enclavegw.provisioning.sealed import SealedFile
from enclavegw.provisioning.target import ProvisioningTarget
from enclavegw.site.host import element_name
from enclavegw.site.model import Stage, Tenant
from enclavegw.site.network import Kernel
from enclavegw.site.stages import address, elements
from enclavegw.storing import store
from enclavegw.transaction import Transaction
from enclavegw.wire import limits

STAGE_START_SECONDS = 5.0
SWAP_INTERVAL = 1.0  # the least number of seconds between hot-swaps that one tenant causes


def _fixed_part(tenant: Tenant) -> object:
    """Blanks out what may change while its enclaves run: its VLAN, its inside's gateway and its public address."""
    network = tenant.network
    if isinstance(network, Kernel):
        return tenant.gateway_name, replace(network, inside_gateways=(), public_address=None)
    return network.outside, replace(network.inside, vlan=None, gateway=None)


class RemoteTenant(GatewayTenant[Tenant], ProvisioningTarget[TenantSettings]):
    """While its policy changes, the graph has the routes and the stages of both the old and the new policy."""

    def __init__(
        self,
        processes: GatewayProcesses,
        guard: GatewayGuard,
        entry: Tenant,
        graph_with: Callable[[GraphRequirements], str],
        file: SealedFile,
    ) -> None:
        GatewayTenant.__init__(self, processes, guard, entry.name, entry)
        ProvisioningTarget.__init__(self, f"tenant {entry.name}", entry, file)
        self._graph_with = graph_with
        self._settings: TenantSettings | None = None
        self._next_swap = 0.0
        self._report_lock = threading.Lock()

    def keeps_enclaves(self, entry: Tenant) -> bool:
        return (self.entry.public_key, _fixed_part(self.entry)) == (entry.public_key, _fixed_part(entry))

    def check(self, entry: Tenant) -> None:
        """Its present policy must fit the new quotas. The agent checks the numbers of tunnels and clients."""
        with as_failure(Failure, f"tenant.{self.name}: the policy that it has now would not fit: "):
            if self._settings and entry != self.entry:
                read_settings(entry, self._settings.settings)
        if self._processes.supervisor.backend != "soft" and (
            self.entry.max_tunnels <= limits.USUAL_TUNNELS < entry.max_tunnels
            or sa_capacity(self.entry) <= limits.USUAL_SAS < sa_capacity(entry)
        ):
            raise Failure(
                f"tenant.{self.name}: these quotas need the larger enclaves, and so a restart; "
                "or remove the tenant, and add it again"
            )

    def cover(self, entry: Tenant) -> Callable[[], None]:
        return self._cover(entry, self._settings.pairs if self._settings else ())

    def reconcile(self, provisioned: bool) -> None:
        if not provisioned:
            self.restore()

    def settle(self) -> None:
        with self._lock:
            self._file.store_deferred()

    def leave(self, replaced: bool) -> None:
        self._drop_files(self.requirements.stages)
        if not replaced:
            self._cover(self.entry, ())

    def _to_enclave(self, message: bytes, settings: str | None = None) -> bytes:
        return self._processes.agent.to_enclave(message, settings and stages.without_rules(settings), self.name)

    def _parse_settings(self, settings: str) -> TenantSettings:
        return read_settings(self.entry, settings)

    def _begin_change(self, parsed: TenantSettings) -> AbstractContextManager[Transaction]:
        if parsed.requirements != self.requirements:
            time.sleep(max(self._next_swap - time.monotonic(), 0))
            self._next_swap = time.monotonic() + SWAP_INTERVAL
        return self._processes.change()

    def _prepare(self, change: Transaction, parsed: TenantSettings) -> None:
        if parsed.entry != self.entry:  # the operator has changed it meanwhile
            read_settings(self.entry, parsed.settings)
        change.on_refusal(self._cover(self.entry, parsed.pairs))
        old, new, processes = self.requirements, parsed.requirements, self._processes
        if new.stages != old.stages:
            processes.refuse_if_outdated()
        stages.prepare(change, processes, self.entry, parsed.rule_sets)
        every_stage = by_address((*old.stages, *new.stages))
        both = GraphRequirements(
            old.local | new.local, old.remote | new.remote, every_stage, old.ports or new.ports
        )
        processes.prepare(change, replace(processes.graphs, generated=self._graph_with(both)))

        def adopt() -> None:
            self.requirements, self._settings = both, parsed
            stages.load(processes, self.entry, parsed.rule_sets)

        change.on_commit(adopt)

    def _finish(self, parsed: TenantSettings) -> None:
        before, processes = self.requirements, self._processes
        if before != parsed.requirements:
            self.requirements = parsed.requirements
            processes.graphs = replace(processes.graphs, generated=self._graph_with(self.requirements))
            self._drop_files(
                one for one in before.stages if address(one) not in map(address, self.requirements.stages)
            )
            with suppress(OSError):  # it is written again before the router next starts
                store(processes.folder / generate.GRAPH, processes.graphs.running.encode())
        self._guard.take_over_earlier_guards()
        processes.converge()
        processes.await_pairing(self.name)

    def _drop_files(self, gone: Iterable[Stage]) -> None:
        self._processes.drop_files([rules_file(self.entry, stage) for stage in gone])

    def _confirm(self, parsed: TenantSettings) -> None:
        deadline = time.monotonic() + STAGE_START_SECONDS
        for stage in parsed.requirements.stages:
            with self._processes.router() as router:
                while reason := stages.why_not_ready(router, self.entry, stage):
                    if time.monotonic() > deadline:
                        chains = self._processes.agent.request("status", tenant=self.name)["chains"].values()
                        cause = next((one["last_error"] for one in chains if one["last_error"]), reason)
                        raise Failure(
                            f"the policy is in force, but function {stage.name} passes nothing: {cause}",
                            Code.UNFINISHED,
                        )
                    time.sleep(0.02)

    def signed_status(self, nonce: bytes, with_tunnels: bool) -> bytes:
        asked = {"nonce": nonce.hex(), "tunnels": "yes" if with_tunnels else "no"}
        try:
            return bytes.fromhex(
                self._processes.agent.request("signed_status", tenant=self.name, **asked)["message"]
            )
        except AgentError as error:
            raise Failure(error.reason, error.code) from None

    def report(self, stage: str, query: bytes) -> bytes:
        if not any(stage in elements(one) for one in self.requirements.stages):
            raise Failure("its policy has no such function; the site file may not have been provisioned")
        with self._report_lock, self._processes.router() as router:
            try:
                return router.exchange(f"{element_name(self.name)}/{stage}.report", query)
            except HandlerError as error:
                raise Failure(error.reason) from None
