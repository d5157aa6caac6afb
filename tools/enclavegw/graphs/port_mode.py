"""Generates a gateway's graph in port mode, either for a site file with no provisioning port or for any number of
tenants."""

import hashlib
import shlex
from collections.abc import Iterable, Mapping, Set
from ipaddress import IPv4Network, collapse_addresses

from enclavegw import devices
from enclavegw.devices import Side
from enclavegw.graphs import fill
from enclavegw.graphs.client import quoted
from enclavegw.graphs.gateway import (
    BRIDGE_SOCKET,
    GraphRequirements,
    bridge_socket,
    chains,
    esp_arguments,
    reading_arguments,
    requirements_of,
    sa_capacity,
    site_capacity,
)
from enclavegw.site.host import element_name
from enclavegw.site.model import Host, Site, Tenant
from enclavegw.site.network import Ports

TENANTS_MEGABYTES = 1536  # buffers for all 32 of DPDK's ports with jumbo frames; only those in use take memory
EVERYTHING = IPv4Network("0.0.0.0/0")


def sides(host: Host) -> dict[str, Side]:
    """In kernel mode there are none."""
    return {"outside": host.outside, "inside": host.inside} if isinstance(host.network, Ports) else {}


def tenant_sides(host: Host) -> dict[str, Side]:
    """Returns a side for each interface that only tenants use, by the name of its table in the site file."""
    if not sides(host):
        return {}
    first = {one.inside.interface: one for one in reversed(host.tenants)}
    return {
        f"tenant.{one.name}.inside": one.inside
        for one in host.tenants
        if one is first[one.inside.interface] and one.inside.interface != host.inside.interface
    }


def router_arguments(host: Host) -> list[str]:
    """A tenant's own port is not among these, since the graph that needs the port opens it."""
    named = [devices.device(side, name) for name, side in sides(host).items()]
    if not host.provisioning:
        return devices.dpdk_arguments(named, host.threads)
    own = tenant_sides(host).values()
    nics = [devices.hotplug_device(one) for one in own if devices.needs_huge_pages(one.interface)]
    return devices.dpdk_arguments(named, host.threads, TENANTS_MEGABYTES, nics)


def _defines(host: Host) -> str:
    lines = []
    for name, side in sides(host).items():
        prefix, mac = f"${name.upper()}", devices.known_mac(side)
        port = devices.port_name(side, name)
        settings = f"{prefix}_PORT {port}, {prefix}_IP {side.address.ip}, {prefix}_MTU {devices.mtu(side)}"
        unknown = f"// {prefix[1:]}_MAC=... must be given: the port's Ethernet address."
        lines += [f"define({settings});", f"define({prefix}_MAC {mac});" if mac else unknown]
    has_own_mac = any(side.mac for side in sides(host).values())
    lines.append(f"define($PROMISC {str(has_own_mac).lower()});    // needed if a MAC is not its port's own")
    return "\n".join(lines)


def _within(some: Iterable[IPv4Network], wider: Set[IPv4Network]) -> set[IPv4Network]:
    """Returns those that are one of the wider networks, or a part of one."""
    lengths = {one.prefixlen for one in wider}
    return {
        one
        for one in some
        for length in lengths
        if length <= one.prefixlen and one.supernet(new_prefix=length) in wider
    }


def plaintext_routes(inside: Side, subnets: GraphRequirements) -> dict[IPv4Network, str]:
    """Returns the routes for plaintext: output 0 is the inside, and output 1 is the tunnels. The longest prefix
    wins, so a remote subnet needs a route only if it lies within a local one."""
    remote = subnets.remote
    local = subnets.local - remote  # one tunnel's traffic for another
    routes = {EVERYTHING: "1"}
    if inside.gateway:
        beyond = local if _within(local, remote) else set(collapse_addresses(local))
        routes |= {
            network: f"{inside.gateway} 0" for network in beyond if not network.subnet_of(inside.address.network)
        }
    routes[inside.address.network] = "0"
    ours = {network for network, target in routes.items() if target != "1"}
    routes |= dict.fromkeys(_within(remote, ours), "1")
    return routes


def _plaintext_table(inside: Side, subnets: GraphRequirements) -> str:
    routes = plaintext_routes(inside, subnets)
    ordered = sorted(routes, key=lambda one: (-one.prefixlen, one))
    return (",\n" + " " * 22).join(f"{network} {routes[network]}" for network in ordered)


def _link_routes(side: Side) -> str:
    return f"{side.address.network} 0" + (f", 0.0.0.0/0 {side.gateway} 0" if side.gateway else "")


def _head(host: Host, addresses: Iterable[object]) -> list[str]:
    link = fill("link", addresses=" ".join(map(str, addresses)), keywords="", to_send="fast_out[1]")
    return [
        fill("head", arguments=shlex.join(router_arguments(host)), defines=_defines(host)),
        fill("interface", link=link, reading=reading_arguments(host), wire_routes=_link_routes(host.outside)),
    ]


def _plaintext_side(inside: Side, requirements: GraphRequirements) -> dict[str, str]:
    """The kernel also gets the frames of its own interface, unless they have another MAC address or a VLAN tag."""
    shared = devices.is_kernel_interface(inside) and not inside.mac and not inside.vlan
    return {
        "clear_routes": _plaintext_table(inside, requirements),
        "kernel": f", KERNEL_INTERFACE {quoted(inside.interface)}" if shared else "",
        "reassembly": "IPDefragmenter -> " if requirements.ports else "",
    }


def discarding_port(side: Side) -> str:
    """Returns a piece of graph that opens a port and drops all that arrives."""
    settings = f"MTU {devices.mtu(side)}, PROMISC false, THREADS {side.threads}"
    return f'FromDPDKPort("{devices.hotplug_device(side)}", {settings}) -> Discard;\n'


def single_graph(site: Site) -> str:
    ipsec = fill(
        "ipsec",
        arguments=esp_arguments(site.host, site_capacity(site)),
        inside_ip="$INSIDE_IP",
        inside_mtu="$INSIDE_MTU",
        bridge=BRIDGE_SOCKET,
        wire="wire",
        **_plaintext_side(site.inside, requirements_of(site)),
    )
    return "\n".join([*_head(site.host, ["$ip"]), fill("single", ipsec=ipsec)])


def _port(host: Host, sharing: list[Tenant]) -> tuple[str, str, str]:
    """Returns the prefix of the port's element names, its MAC address, and its piece of the graph."""
    side = sharing[0].inside
    if side.interface == host.inside.interface:
        name, port, mac, mtu, promiscuous = "inside", "$INSIDE_PORT", "$INSIDE_MAC", "$INSIDE_MTU", "$PROMISC"
    else:
        name = f"inside_{hashlib.sha256(side.interface.encode()).hexdigest()[:8]}"
        port, mac = f'"{devices.hotplug_device(side)}"', devices.known_mac(side) or "$" + name.upper() + "_MAC"
        mtu, promiscuous = str(devices.mtu(side)), str(side.mac is not None).lower()
    patterns = ",\n        ".join(
        f"12/8100 14/{one.inside.vlan:04x}%0fff" if one.inside.vlan else "!12/8100" for one in sharing
    )
    device = {"port": port, "mac": mac, "mtu": mtu, "promiscuous": promiscuous, "reading": reading_arguments(host)}
    return name, mac, fill("port", name=name, patterns=patterns, others=len(sharing), **device)


def tenants_graph(host: Host, requirements: Mapping[str, GraphRequirements]) -> str:
    numbers = {tenant.name: number for number, tenant in enumerate(host.tenants, 1)}
    addresses = [tenant.outside.address.ip for tenant in host.tenants]
    owners = [f"{address}/32 {number}" for number, address in enumerate(addresses, 1)]
    pieces = _head(host, ["$ip", *(one for one in addresses if one != host.outside.address.ip)])
    link = fill("link", addresses="$ip", keywords=", LINK $vlan", to_send="input")
    pieces.append(fill("tenants", link=link, owners=",\n    ".join([*owners, "0.0.0.0/0 0"])))
    for interface in dict.fromkeys(tenant.inside.interface for tenant in host.tenants):
        sharing = [tenant for tenant in host.tenants if tenant.inside.interface == interface]
        port, mac, piece = _port(host, sharing)
        pieces.append(piece)
        for share, tenant in enumerate(sharing):
            inside = {"inside_ip": tenant.inside.address.ip, "inside_mtu": devices.mtu(tenant.inside)}
            ipsec = fill(
                "ipsec",
                arguments=esp_arguments(host, sa_capacity(tenant)),
                bridge=f"{bridge_socket(tenant)}, ENDPOINTS true",
                wire="output",
                **_plaintext_side(tenant.inside, requirements.get(tenant.name, GraphRequirements())),
                **inside,
            )
            pieces.append(
                fill(
                    "tenant",
                    name=element_name(tenant.name),
                    number=numbers[tenant.name],
                    port=port,
                    share=share,
                    mac=mac,
                    vlan=tenant.inside.vlan or 0,
                    outside_hex=tenant.outside.address.ip.packed.hex(),
                    inside_routes=_link_routes(tenant.inside),
                    ipsec=ipsec,
                    chains=chains(tenant, requirements.get(tenant.name, GraphRequirements()).stages),
                    **inside,
                )
            )
    return "\n".join(pieces)
