"""What a running gateway needs from each of its tenants, wherever the tenant's credentials come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from enclavegw.gateway.processes import GatewayProcesses
from enclavegw.graphs.gateway import GraphRequirements
from enclavegw.guard import GatewayGuard
from enclavegw.site.model import Site, Tenant, TunnelSubnets

Entry = TypeVar("Entry", bound=Site | Tenant)


class GatewayTenant(ABC, Generic[Entry]):
    """`entry` is what the gateway's site file says of the tenant: its [tenant.NAME] table, or the whole file."""

    def __init__(self, processes: GatewayProcesses, guard: GatewayGuard, name: str, entry: Entry) -> None:
        self._processes, self._guard, self.name, self.entry = processes, guard, name, entry
        self.requirements = GraphRequirements()  # what the graph has for it, beyond its entry

    @abstractmethod
    def keeps_enclaves(self, entry: Entry) -> bool:
        """Whether its enclaves can go on under that entry. If not, it is removed and added again."""

    @abstractmethod
    def check(self, entry: Entry) -> None:
        """Raises Failure if it cannot change to that entry while the gateway runs."""

    @abstractmethod
    def cover(self, entry: Entry) -> Callable[[], None]:
        """Has the guard cover its subnets under that entry. Returns a function that undoes this."""

    @abstractmethod
    def reconcile(self, provisioned: bool) -> None:
        """Gives its EnclaveIKE the policy if the enclave lacks it, as far as this host can."""

    def settle(self) -> None:
        """Stores what had to wait until this build had taken over."""
        return

    def leave(self, replaced: bool) -> None:
        """Cleans up after its removal. It is `replaced` if a new tenant has its name."""
        return

    def _cover(self, entry: Entry, tunnels: Iterable[TunnelSubnets]) -> Callable[[], None]:
        return self._guard.cover(entry.network, tunnels, self.name)

    def down_tunnels(self) -> list[str]:
        return list(self._processes.agent.request("down", tenant=self.name)["tunnels"])
