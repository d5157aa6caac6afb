"""A gateway's guards in port mode: one if it has no provisioning port, or else one for each tenant's inside
link."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from enclavegw import devices
from enclavegw.devices import Side
from enclavegw.guard import logins, pairs, record, subnets
from enclavegw.guard.instance import Guard
from enclavegw.guard.interfaces import Interfaces, is_tap, kernel_names
from enclavegw.guard.manager import GatewayGuard
from enclavegw.guard.record import GatewayRecord, Record
from enclavegw.guard.subnets import Pair
from enclavegw.site.model import Host, TunnelSubnets
from enclavegw.site.network import Network, Ports


@dataclass(frozen=True)
class _Requirement:
    guard: Guard
    inside: Side
    outside: Side
    pairs: frozenset[Pair]


def _reaches_kernel(side: Side) -> bool:
    """Whether the kernel can ever get this side's frames. A PCI port may return to the kernel's driver, but a
    memif, ring, null or file device never reaches the kernel."""
    return devices.is_pci(side) or bool(kernel_names(side))


def _with_pairs(earlier: GatewayRecord, needed: _Requirement) -> GatewayRecord:
    """An earlier local subnet stays local, unless it is now within a tunnel's remote subnet."""
    local = earlier.local - subnets.within(earlier.local, (remote for _, remote in needed.pairs))
    local |= {needed.inside.address.network, *(one for one, _ in needed.pairs if needed.inside.gateway)}
    own = needed.inside.address
    return replace(
        earlier, pairs=earlier.pairs | needed.pairs, local=local, inside=own.network, inside_address=own.ip
    )


class PortGuard(GatewayGuard):
    def __init__(self, host: Host, state_folder: Path) -> None:
        super().__init__(state_folder, f"gateway {host.inside.interface}")
        self._host = host
        self._needed: dict[str, _Requirement] = {}

    def __enter__(self) -> Self:
        try:
            sides = (self._host.inside, self._host.outside, *(tenant.inside for tenant in self._host.tenants))
            if any(map(_reaches_kernel, sides)):
                self._subscribe()
            for guard in map(self._guard, record.paths_in(self._folder, self._process)):
                guard.set(self._with_exemptions(guard.record))
        except BaseException:
            self.close()
            raise
        return self

    def _with_exemptions(self, stored: Record | None) -> Record | None:
        """Exempts the tenants' addresses and the provisioning port in a record that was stored before the site file
        had tenants."""
        if not isinstance(stored, GatewayRecord) or stored.tenant or not self._host.provisioning:
            return stored
        addresses = stored.outside_addresses | {tenant.outside.address.ip for tenant in self._host.tenants}
        ports = stored.ports | {self._host.provisioning.listen.number}
        return replace(stored, outside_addresses=addresses, ports=ports)

    def cover(self, network: Network, tunnels: Iterable[TunnelSubnets], tenant: str = "") -> Callable[[], None]:
        assert isinstance(network, Ports)
        inside, outside = network.inside, network.outside
        if not (_reaches_kernel(inside) or _reaches_kernel(outside)):
            return lambda: None
        its_pairs = pairs.of_tunnels(tunnels, self._folder)
        with self._lock:
            part = f"{tenant} {inside.interface} {inside.vlan}" if tenant else ""
            guard = self._guard(record.path_of(self._folder, self._process, part))
            earlier, earlier_needed = guard.record, self._needed.get(tenant)
            needed = _Requirement(guard, inside, outside, its_pairs)
            wanted = _with_pairs(earlier if isinstance(earlier, GatewayRecord) else GatewayRecord(), needed)
            pairs.check_count(len(wanted.pairs), self._folder)
            if wanted:
                ports = frozenset() if tenant else logins.ssh_ports()
                guard.set(
                    self._with_interfaces(replace(wanted, tenant=bool(tenant), ports=ports), needed, Interfaces())
                )
            self._needed[tenant] = needed

        def undo() -> None:
            with self._lock:
                restored = earlier
                if isinstance(earlier, GatewayRecord):
                    restored = replace(earlier, route="")  # its device may have gone since
                    if earlier_needed and earlier_needed.guard is guard:
                        restored = self._with_interfaces(earlier, earlier_needed, Interfaces())
                guard.set(restored)
                self._needed.pop(tenant, None)
                self._needed |= {tenant: earlier_needed} if earlier_needed else {}

        return undo

    def _with_interfaces(
        self, wanted: GatewayRecord, needed: _Requirement, interfaces: Interfaces
    ) -> GatewayRecord:
        """Returns the record with the present names of its interfaces."""
        inside, outside = needed.inside, needed.outside
        links, outside_links = interfaces.links(inside), interfaces.links(outside)
        addressed = interfaces.on_network(inside.address.network)
        carriers = links if is_tap(inside) else frozenset()
        if not wanted.tenant:  # another tenant's link may have the same addresses
            carriers |= addressed - links - outside_links
        usable = sorted(filter(interfaces.is_up, carriers), key=lambda name: (name not in addressed, name))
        address_is_local = any(address.ip == inside.address.ip for _, address in interfaces.addresses())
        return replace(
            wanted,
            links=links | wanted.links,  # one that has gone may come back while nothing runs
            carriers=carriers,
            outside_links=frozenset() if is_tap(outside) else outside_links,
            outside_addresses=frozenset({outside.address.ip, self._host.outside.address.ip}),
            bridges=interfaces.bridges(),
            route=f"via {inside.address.ip} dev {usable[0]} onlink" if usable and not address_is_local else "",
        )

    def _requirement_of(self, guard: Guard) -> _Requirement | None:
        return next((needed for needed in self._needed.values() if needed.guard is guard), None)

    def _update_interfaces(self, interfaces: Interfaces) -> None:
        for guard in self._guards.values():
            if guard.record and isinstance(guard.record, GatewayRecord):
                needed = self._requirement_of(guard)
                unused = replace(guard.record, bridges=interfaces.bridges(), route="")
                guard.set(self._with_interfaces(guard.record, needed, interfaces) if needed else unused)

    def _release(self, guard: Guard) -> None:
        if (needed := self._requirement_of(guard)) and isinstance(guard.record, GatewayRecord):
            empty = GatewayRecord(tenant=guard.record.tenant, ports=guard.record.ports)
            guard.set(self._with_interfaces(_with_pairs(empty, needed), needed, Interfaces()))
        else:
            guard.set(None)
