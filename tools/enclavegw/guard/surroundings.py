"""What the guards of kernel mode need to know of the machine's present interfaces and routes."""

from dataclasses import replace
from functools import cached_property
from ipaddress import ip_network

from enclavegw import devices
from enclavegw.guard import subnets, sysctl
from enclavegw.guard.interfaces import Interfaces, is_safe_name
from enclavegw.guard.record import KernelRecord
from enclavegw.iproute import ip
from enclavegw.site.network import Kernel
from enclavegw.values import IPNetwork


class Surroundings:
    def __init__(self, interfaces: Interfaces) -> None:
        self.interfaces = interfaces
        self.addresses = [
            (name, one)
            for name, one in interfaces.all_addresses()
            if not one.ip.is_link_local and not one.ip.is_loopback
        ]
        self.default_routes: dict[int, tuple[str, str]] = {}  # by IP version: the interface, and the route
        for version in sysctl.versions():
            for route in ip(f"-{version}", "route", "show", "default"):
                hop = route.get("nexthops", [route])[0]
                name = hop.get("dev", "lo")
                if name != "lo" and is_safe_name(name) and not interfaces.is_tunnel(name):
                    via = f" via {hop['gateway']} onlink" if "gateway" in hop else ""
                    self.default_routes.setdefault(version, (name, f"default dev {name}{via}"))

    def can_route(self, interface: str, version: int) -> bool:
        return self.interfaces.is_up(interface) and (version == 4 or sysctl.read(6, interface, "disable_ipv6") == 0)

    def _link_routes(self, network: Kernel) -> tuple[tuple[int, str], ...]:
        """Without a gateway, every address counts as being on the link."""
        link, routes = network.inside_interface, []
        for version in (one for one in sysctl.versions() if self.can_route(link, one)):
            via = next((f" via {one} onlink" for one in network.inside_gateways if one.version == version), "")
            on_link = {
                one.network for name, one in self.addresses if name == link and one.version == version and via
            }
            routes += [(version, f"{one} dev {link}") for one in on_link] + [(version, f"default dev {link}{via}")]
        return tuple(sorted(routes))

    @cached_property
    def _static_routes(self) -> list[tuple[str, IPNetwork]]:
        """Leaves out those of routing daemons, which may be a million."""
        return [
            (route["dev"], ip_network(route["dst"]))
            for version in sysctl.versions()
            for protocol in ("boot", "static")
            for route in ip(f"-{version}", "route", "show", "protocol", protocol)
            if route["dst"] != "default" and "dev" in route and route.get("type", "unicast") == "unicast"
        ]

    def _inside_networks(self, record: KernelRecord, outside: frozenset[str]) -> frozenset[IPNetwork]:
        """A network stays inside when its route goes, until a route of its own leads to it on the outside."""
        attached = [(name, one.network) for name, one in self.addresses if one.network.num_addresses > 1]
        on_links, routed = (
            {one for name, one in some if name not in outside and not self.interfaces.is_tunnel(name)}
            for some in (attached, self._static_routes)
        )
        found = subnets.within(record.local, on_links | routed) | subnets.within(on_links, record.local)
        is_outside = subnets.overlap_test(one for name, one in attached + self._static_routes if name in outside)
        return frozenset(one for one in record.inside_networks | found if not is_outside(one))

    def applied_to(self, record: KernelRecord, network: Kernel | None) -> KernelRecord:
        """`network` is None for a record that no tenant needs any more."""
        is_ours = network is not None and self.interfaces.is_tunnel(record.device)
        usable = frozenset(one for one in sysctl.versions() if is_ours and self.can_route(record.device, one))
        record = replace(record, bridges=self.interfaces.bridges(), usable_versions=usable)
        if record.link:
            zone = devices.interface_index(record.link) % 65535 + 1 if network else 0
            attached = frozenset(one.network for name, one in self.addresses if name == record.link)
            routes = self._link_routes(network) if network else ()
            return replace(record, zone=zone, link_routes=routes, attached=attached or record.attached)
        attached = frozenset(one.network for name, one in self.addresses if not self.interfaces.is_tunnel(name))
        default = {version: name for version, (name, _) in self.default_routes.items()}
        addresses = tuple((one.ip, name == default.get(one.version)) for name, one in self.addresses)
        if outside := frozenset(default.values()):
            record = replace(record, outside_links=outside, inside_networks=self._inside_networks(record, outside))
        return replace(record, attached=attached or record.attached, addresses=addresses)
