"""A gateway's guards in kernel mode: one for the machine, and one for its tunnels or for each tenant. They also
make the TUN devices, route the tunnels' traffic into them, and turn on forwarding."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_network
from pathlib import Path
from typing import Any, Self

from enclavegw import Failure, inheritance, say
from enclavegw.guard import forwarding, lock_socket, logins, pairs, record, subnets, sysctl, tun_device
from enclavegw.guard.instance import Guard, number_of
from enclavegw.guard.interfaces import Interfaces
from enclavegw.guard.manager import GatewayGuard
from enclavegw.guard.record import GatewayRecord, KernelRecord, MachineRecord
from enclavegw.guard.subnets import Pair
from enclavegw.guard.surroundings import Surroundings
from enclavegw.guard.tun_device import TunDevice
from enclavegw.site.model import Host, TunnelSubnets
from enclavegw.site.network import Kernel, Network
from enclavegw.values import IPInterface, IPNetwork


@dataclass(frozen=True)
class _Requirement:
    guard: Guard
    network: Kernel
    pairs: frozenset[Pair]
    route_based_pairs: frozenset[Pair]
    route_based: dict[str, tuple[IPInterface, ...]]  # each device's addresses
    local: frozenset[IPNetwork]  # of all its tunnels

    @property
    def devices(self) -> list[str]:
        return [self.network.device, *self.route_based]


def _with_pairs(earlier: KernelRecord, needed: _Requirement) -> KernelRecord:
    """An earlier local subnet stays local, unless it is now within a tunnel's remote subnet. A pair that has become
    route-based is no longer routed."""
    every = needed.pairs | needed.route_based_pairs
    local = earlier.local - subnets.within(earlier.local, (remote for _, remote in every))
    return replace(
        earlier,
        device=needed.network.device,
        link=needed.network.inside_interface,
        pairs=earlier.pairs - needed.route_based_pairs | needed.pairs,
        route_based_pairs=earlier.route_based_pairs | needed.route_based_pairs,
        local=local | {one for one, _ in every},
    )


def _pairs_of_machine(its: record.Record | None) -> frozenset[Pair]:
    """Returns none for a tenant with a link of its own, since that one's subnets concern nobody else."""
    if (isinstance(its, GatewayRecord) and not its.tenant) or (isinstance(its, KernelRecord) and not its.link):
        return its.pairs
    return frozenset()


def _take_over(path: Path, needed: _Requirement) -> None:
    old, own = Guard(path), needed.guard.record
    earlier = _pairs_of_machine(old.record)
    if earlier & needed.pairs and isinstance(own, KernelRecord) and (lock := lock_socket.acquire(number_of(path))):
        which = "from port mode" if isinstance(old.record, GatewayRecord) else "of the earlier device"
        with lock:
            needed.guard.set(replace(own, pairs=own.pairs | earlier))
            old.set(None)
        say(f"the guard {which} is taken over")


class KernelGuard(GatewayGuard):
    def __init__(self, host: Host, network: Kernel, state_folder: Path) -> None:
        super().__init__(state_folder, f"gateway in kernel mode {network.device}")
        self._host, self._mtu = host, network.mtu
        self._needed: dict[str, _Requirement] = {}
        self._forwards = False
        self._strict: list[str] = []
        self._default_routes: dict[int, tuple[str, str]] = {}
        self.devices: dict[str, TunDevice] = {}
        self.reachability: object = None  # it changes with the machine's addresses and default routes

    def __enter__(self) -> Self:
        try:
            self._machine = self._guard(record.path_of(self._folder, self._process, "machine"))
            for guard in map(self._guard, record.paths_in(self._folder, self._process)):
                if guard is not self._machine:
                    guard.set(guard.record)
            self._machine.set(forwarding.still_opened(self._machine_record))
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: Any) -> bool | None:
        with self._lock:
            for device in self.devices.values():
                device.close()
            if self._forwards and not inheritance.shared.is_set():
                with suppress(Failure):
                    forwarding.adjust(self._machine, self._machine_record, frozenset(), False)
            return super().__exit__(*exception)

    @property
    def _machine_record(self) -> MachineRecord:
        return self._machine.record if isinstance(self._machine.record, MachineRecord) else MachineRecord()

    def start_forwarding(self) -> None:
        """Keeps forwarding on for the tunnels, from now until the exit."""
        with self._lock:
            self._forwards = True
            self._update_machine(Surroundings(Interfaces()))

    def cover(self, network: Network, tunnels: Iterable[TunnelSubnets], tenant: str = "") -> Callable[[], None]:
        assert isinstance(network, Kernel)
        tunnels = list(tunnels)
        its_pairs = pairs.of_tunnels((one for one in tunnels if not one.device), self._folder)
        route_based_pairs = pairs.of_tunnels((one for one in tunnels if one.device), self._folder)
        with self._lock:
            link = network.inside_interface
            guard = self._guard(record.path_of(self._folder, self._process, link and f"link {link}"))
            earlier, earlier_needed, earlier_machine = guard.record, self._needed.get(tenant), self._machine_record
            needed = _Requirement(
                guard,
                network,
                its_pairs,
                frozenset(pair for pair in route_based_pairs if pair[1].prefixlen),
                {one.device: one.device_address for one in tunnels if one.device},
                frozenset(local for one in tunnels for local in one.local),
            )
            wanted = _with_pairs(earlier if isinstance(earlier, KernelRecord) else KernelRecord(), needed)
            pairs.check_count(len(wanted.pairs) + len(wanted.route_based_pairs), self._folder)
            added, made = [name for name in needed.devices if name not in self.devices], list[str]()

            def undo() -> None:
                with self._lock:
                    self._needed.pop(tenant, None)
                    self._needed |= {tenant: earlier_needed} if earlier_needed else {}
                    for device in filter(None, (self.devices.pop(name, None) for name in added)):
                        device.delete() if device.name in made else device.close()
                    self._set(guard, earlier, surroundings := Surroundings(Interfaces()))
                    self._update_machine(surroundings, kept=earlier_machine)

            try:
                for name in added:
                    self.devices[name] = TunDevice(name, route_based=name in needed.route_based)
                    made += [name] if self.devices[name].set_up(self._mtu) else []
                self._needed.pop(tenant, None)
                self._needed[tenant] = needed
                self._update_machine(surroundings := Surroundings(Interfaces()))
                self._set(guard, self._with_logins(wanted, is_tenant=bool(tenant)), surroundings)
            except Failure:
                with suppress(Failure):
                    undo()
                raise
        return undo

    def _with_logins(self, wanted: KernelRecord, is_tenant: bool) -> KernelRecord:
        """A tenant's subnets must not lock the operator out, or the tenant itself."""
        if wanted.link:
            return wanted
        ssh_ports, provisioning = logins.ssh_ports(), self._host.provisioning
        open_ports = ssh_ports | {provisioning.listen.number} if provisioning and is_tenant else frozenset()
        flows = logins.exempt_flows(ssh_ports | open_ports, wanted.logins)
        remote = (one for _, one in wanted.pairs | wanted.route_based_pairs)
        guarded = subnets.within((ip_network(flow.peer) for flow in flows), remote)
        flows = frozenset(flow for flow in flows if ip_network(flow.peer) in guarded)
        return replace(wanted, ssh_ports=ssh_ports, open_ports=open_ports, logins=flows)

    def _requirement_of(self, guard: Guard) -> _Requirement | None:
        """While one tenant takes another's place, it is the newer one's."""
        return next((needed for needed in reversed(self._needed.values()) if needed.guard is guard), None)

    def _set(self, guard: Guard, wanted: record.Record | None, surroundings: Surroundings) -> None:
        needed = self._requirement_of(guard)
        if isinstance(wanted, KernelRecord):
            links = frozenset() if wanted.link else self._machine_record.links
            wanted = surroundings.applied_to(replace(wanted, links=links), needed.network if needed else None)
        guard.set(wanted)

    def _update_machine(self, surroundings: Surroundings, kept: MachineRecord | None = None) -> None:
        """`kept` lists the devices that stay although no tunnel has them."""
        present, every = self._machine_record, self._needed.values()
        kept = present if kept is None else kept
        route_based = {name: its for needed in every for name, its in needed.route_based.items()}
        addresses = frozenset((name, one) for name, its in route_based.items() for one in its)
        if inheritance.shared.is_set():
            addresses |= present.device_addresses
        self._change_addresses(addresses, present.device_addresses - addresses, surroundings)

        # A default route that a tunnel's has replaced is remembered, for as long as its interface can use it.
        usable = {
            version: it for version, it in self._default_routes.items() if surroundings.can_route(it[0], version)
        }
        self._default_routes = usable | surroundings.default_routes
        wanted = replace(
            present,
            devices=kept.devices.union(*(needed.devices for needed in every)),
            route_based=kept.route_based.union(route_based),
            device_addresses=addresses,
            links=frozenset(filter(None, (needed.network.inside_interface for needed in every))),
            bridges=surroundings.interfaces.bridges(),
            default_routes=tuple((version, route) for version, (_, route) in sorted(self._default_routes.items())),
        )
        forwarding.adjust(self._machine, wanted, *self._forwarding(surroundings))

        # Replies may come by another route-based tunnel, and two tenants' links may have the same addresses.
        for name in (*route_based, *(needed.network.inside_interface for needed in every)):
            if name and sysctl.has_strict_filter(name):
                with suppress(OSError):
                    sysctl.write(4, name, "rp_filter", sysctl.LOOSE)
        self._strict = sysctl.with_strict_filter()
        self.reachability = surroundings.addresses, surroundings.default_routes

    def _change_addresses(
        self,
        wanted: frozenset[tuple[str, IPInterface]],
        gone: frozenset[tuple[str, IPInterface]],
        surroundings: Surroundings,
    ) -> None:
        missing = {
            (name, one)
            for name, one in wanted - set(surroundings.interfaces.all_addresses())
            if surroundings.can_route(name, one.version)
        }
        for device in (self.devices[name] for name in {name for name, _ in missing | gone} if name in self.devices):
            device.change_addresses(
                *([one for name, one in some if name == device.name] for some in (missing, gone))
            )

    def _forwarding(self, surroundings: Surroundings) -> tuple[set[str], bool]:
        """Returns the interfaces that must forward IPv4, and whether IPv6 must be forwarded."""
        own = {ip_network(one.ip) for _, one in surroundings.addresses}
        interfaces, ipv6 = set(), False
        if inheritance.shared.is_set():  # the other build may have tunnels that this one has not been given yet
            interfaces, ipv6 = set(self._machine_record.forwarding), self._machine_record.ipv6_forwarding
        for needed in self._needed.values() if self._forwards else ():
            behind = needed.local - own
            ipv6 |= any(one.version == 6 and (one.prefixlen or subnets.of_version(6, own)) for one in behind)
            if (ipv4 := subnets.of_version(4, behind)) and not forwarding.is_on(4):
                link, remote = needed.network.inside_interface, {one for _, one in needed.pairs if one.prefixlen}
                here = ipv4 - remote  # on a hub, the rest are behind other tunnels
                interfaces |= {
                    *needed.devices,
                    *([link] if link else forwarding.leading_to(here, surroundings.interfaces)),
                }
        return interfaces, ipv6

    def settle(self, tenants: Collection[str]) -> None:
        """The device of a route-based tunnel stays until `release`, so that its routes still drop their traffic."""
        with self._lock:
            self._needed = {name: needed for name, needed in self._needed.items() if name in tenants}
            self._drop_devices(kept=self._machine_record.route_based)
            self.take_over_earlier_guards()

    def take_back(self) -> None:
        """Its record says where it has turned forwarding on, and which devices it has made."""
        with self._lock:
            self._machine.read_record()
            self._drop_devices(kept=self._machine_record.route_based)

    def _drop_devices(self, kept: frozenset[str]) -> None:
        present, in_use = self._machine_record, {name for one in self._needed.values() for name in one.devices}
        for name in (present.devices | self.devices.keys()) - in_use:
            if device := self.devices.pop(name, None):
                device.close()
            if name not in kept:
                tun_device.delete(name)
        surroundings = Surroundings(Interfaces())
        self._update_machine(surroundings, kept=MachineRecord(devices=kept, route_based=kept))
        for guard in (one for one in self._guards.values() if one is not self._machine):
            self._set(guard, guard.record, surroundings)

    def take_over_earlier_guards(self) -> None:
        """The guard that the same site had in port mode, or with another device, would take its tunnels' traffic.
        Its pairs move to this one."""
        with self._lock:
            for needed in (one for one in self._needed.values() if not one.network.inside_interface):
                for path in (one for one in record.paths_in(self._folder) if one not in self._guards):
                    with suppress(Failure):
                        _take_over(path, needed)

    def reconcile(self) -> None:
        super().reconcile()
        sysctl.use_marks_in_filter(self._strict)  # the kernel announces no change of that setting

    def _update_interfaces(self, interfaces: Interfaces) -> None:
        if sum(device.set_up(self._mtu) for device in self.devices.values()):
            interfaces = Interfaces()
        self._update_machine(surroundings := Surroundings(interfaces))
        for guard in (one for one in self._guards.values() if one is not self._machine):
            self._set(guard, guard.record, surroundings)

    def _release(self, guard: Guard) -> None:
        if guard is self._machine:
            self._drop_devices(kept=frozenset())
        elif (needed := self._requirement_of(guard)) and isinstance(guard.record, KernelRecord):
            kept = guard.record
            empty = KernelRecord(ssh_ports=kept.ssh_ports, open_ports=kept.open_ports, logins=kept.logins)
            self._set(guard, _with_pairs(empty, needed), Surroundings(Interfaces()))
        else:
            guard.set(None)
