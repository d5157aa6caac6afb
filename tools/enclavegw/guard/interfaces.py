"""The kernel's interfaces, and which of them have to do with a side of the gateway."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Interface, IPv4Network, ip_interface
from pathlib import Path

from enclavegw import Failure, devices, one_line
from enclavegw.devices import Side
from enclavegw.iproute import ip
from enclavegw.values import IPInterface

MAX_NAME_BYTES = 15
TUN_GROUP = 173  # of every TUN device of ours, so that one's guard lets another's tunnel pass


def is_safe_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.+-]*", name) is not None and len(name.encode()) <= MAX_NAME_BYTES


def checked_name(name: str) -> str:
    if not is_safe_name(name):
        raise ValueError(name)
    return name


def _checked(names: Iterable[str]) -> frozenset[str]:
    try:
        return frozenset(map(checked_name, names))
    except ValueError as error:
        raise Failure(f"the guard cannot name the interface {one_line(error)}; give it a plainer name") from None


def is_tap(side: Side) -> bool:
    """On a TAP device the kernel is the gateway's neighbour. On other devices it only gets copies of the frames."""
    return side.interface.startswith(("net_tap", "net_virtio_user")) and ",remote=" not in side.interface


def kernel_names(side: Side) -> frozenset[str]:
    """Returns the side's kernel interfaces, whether or not they exist now."""
    if devices.is_kernel_interface(side):
        return _checked([side.interface])
    if devices.is_pci(side):  # with a bifurcated driver, such as mlx5, the kernel keeps an interface
        return _checked(
            path.name for path in Path("/sys/bus/pci/devices", devices.port_name(side, "")).glob("net/*")
        )
    named = re.findall(r",(?:iface|[rt]x_iface|rx_iface_in|remote)=([^,)]+)", side.interface)
    return _checked(named or (["dtap0"] if side.interface.startswith("net_tap") else []))


class Interfaces:
    """A snapshot of the kernel's interfaces."""

    def __init__(self) -> None:
        self._links = {link["ifname"]: link for link in ip("-details", "-Numeric", "address", "show")}

    def _kind(self, name: str) -> object:
        return self._links[name].get("linkinfo", {}).get("info_kind")

    def _with_uppers(self, names: Iterable[str]) -> set[str]:
        """Adds the bridges, bonds, macvlan and ipvlan devices through which these interfaces' frames reach IP."""
        found = set(names)
        while True:
            more = {self._links[name].get("master") for name in found & self._links.keys()}
            more = {name for name in more & self._links.keys() if self._kind(name) != "vrf"}
            more |= {
                name
                for name, link in self._links.items()
                if found.intersection(link.get("altnames", ()))
                or (link.get("link") in found and self._kind(name) in ("macvlan", "ipvlan"))
            }
            if more <= found:
                return found
            found |= more

    def links(self, side: Side) -> frozenset[str]:
        """Returns the interfaces on which the kernel receives the side's frames. For a VLAN this includes its usual
        name, such as eth1.20, even if there is no such device."""
        names = self._with_uppers(kernel_names(side))
        if side.vlan:
            tagged = {
                name
                for name, link in self._links.items()
                if self._kind(name) == "vlan"
                and link.get("link") in names
                and link["linkinfo"]["info_data"]["id"] == side.vlan
            }
            names = self._with_uppers(tagged | set(filter(is_safe_name, (f"{name}.{side.vlan}" for name in names))))
        return _checked(names)

    def bridges(self) -> frozenset[str]:
        return frozenset(name for name in self._links if self._kind(name) == "bridge" and is_safe_name(name))

    def addresses(self) -> list[tuple[str, IPv4Interface]]:
        return [
            (name, IPv4Interface((one["local"], one["prefixlen"])))
            for name, link in self._links.items()
            for one in link.get("addr_info", ())
            if one.get("family") == "inet"
        ]

    def all_addresses(self) -> list[tuple[str, IPInterface]]:
        """Returns the addresses of both IP versions that can be a route's source, with the lasting ones first."""
        found = [
            (
                bool(one.get("temporary") or one.get("deprecated")),
                name,
                ip_interface((one["local"], one["prefixlen"])),
            )
            for name, link in self._links.items()
            for one in link.get("addr_info", ())
            if not one.get("tentative") and not one.get("dadfailed")
        ]
        return [(name, address) for _, name, address in sorted(found, key=lambda one: one[0])]

    def names(self) -> list[str]:
        return list(self._links)

    def on_network(self, network: IPv4Network) -> frozenset[str]:
        return frozenset(
            name
            for name, address in self.addresses()
            if address.ip in network and name != "lo" and is_safe_name(name)
        )

    def attached_networks(self) -> frozenset[IPv4Network]:
        """Returns the networks that this machine is on, apart from those of our TUN devices."""
        return frozenset(
            address.network for name, address in self.addresses() if name != "lo" and not self.is_tunnel(name)
        )

    def is_up(self, name: str) -> bool:
        return "UP" in self._links.get(name, {}).get("flags", ())

    def is_tunnel(self, name: str) -> bool:
        return self.is_up(name) and self._links[name].get("group") == str(TUN_GROUP)
