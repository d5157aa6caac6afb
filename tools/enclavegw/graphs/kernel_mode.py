"""Generates a gateway's graph in kernel mode, either for a site file with no provisioning port or for any number of
tenants."""

from collections.abc import Iterable, Mapping

from enclavegw.graphs import fill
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
from enclavegw.iproute import BYPASS
from enclavegw.site.host import element_name
from enclavegw.site.model import Host, Site, Tenant, Tunnel, interface_id
from enclavegw.site.network import Kernel
from enclavegw.udp_ports import ENDPOINT_PORT, IKE_PORT, NAT_TRAVERSAL_PORT
from enclavegw.values import IPAddress


def router_arguments(host: Host) -> list[str]:
    return [f"--threads={host.threads}"] if host.threads > 1 else []


def _head(host: Host) -> str:
    return fill("kernel_head", arguments="".join(f"{word} " for word in router_arguments(host)))


def _sockets(host: Host, addresses: Iterable[IPAddress], *keywords: str) -> str:
    arguments = (" ".join(map(str, addresses)), *keywords, f"MARK {BYPASS:#x}")
    return ", ".join(filter(None, arguments)) + reading_arguments(host)


def _reassembly(requirements: GraphRequirements) -> str:
    return "IPDefragmenter -> " if requirements.ports else ""


def _route_based(site: Site, tunnel: Tunnel, number: int, reassembly: str) -> str:
    """An element's name cannot have a dash, and a device's cannot have the at sign."""
    name = tunnel.device.replace("-", "@")
    carrier = "" if tunnel.start == "traffic" else ", CARRIER false"
    return fill(
        "kernel_route_based",
        tunnel=tunnel.name,
        output=3 + number,
        name=name,
        device=tunnel.device + carrier + reading_arguments(site.host),
        interface_id=interface_id(tunnel.device),
        reassembly=reassembly,
    )


def single_graph(site: Site, network: Kernel) -> str:
    route_based = [one for one in site.tunnels if one.device and not one.backup_for]
    ids = " ".join(str(interface_id(one.device)) for one in route_based)
    reassembly = _reassembly(requirements_of(site))
    ipsec = fill(
        "kernel_ipsec",
        arguments=esp_arguments(site.host, site_capacity(site)),
        interface_ids=ids and f", INTERFACE_IDS {ids}",
        bridge=BRIDGE_SOCKET,
        sockets=_sockets(site.host, network.listen),
        device=network.device + reading_arguments(site.host),
        reassembly=reassembly,
    )
    pieces = (_route_based(site, one, number, reassembly) for number, one in enumerate(route_based))
    return "\n".join([_head(site.host), ipsec + "decap[2] -> Discard;\nike -> wire;\n", *pieces])


def _has_inside_sockets(network: Kernel) -> bool:
    return bool(network.inside_address and network.listen and network.inside_address.ip not in network.listen)


def _onward(host: Host, network: Kernel) -> str:
    if not network.inside_address or not _has_inside_sockets(network):
        return "onward :: Counter -> wire;    // what the agent sends, and what stays ESP"
    interface = network.inside_interface and f"INTERFACE {network.inside_interface}"
    patterns = ["0/60%f0", *(f"12/{one.packed.hex()}" for one in network.listen if one.version == 4)]
    return fill(
        "kernel_inside",
        sockets=_sockets(
            host, [network.inside_address.ip], f"PORTS {NAT_TRAVERSAL_PORT} {ENDPOINT_PORT}", interface
        ),
        patterns=", ".join(patterns),
        to_wire="\n".join(f"onward[{number}] -> wire;" for number in range(len(patterns))),
        others=len(patterns),
    )


def _tenant(host: Host, tenant: Tenant, requirements: GraphRequirements) -> str:
    network = tenant.network
    assert isinstance(network, Kernel)
    shares_sockets = network.inside_address and not _has_inside_sockets(network)
    ports = f"PORTS {NAT_TRAVERSAL_PORT} {IKE_PORT} {ENDPOINT_PORT}" if shares_sockets else ""
    ipsec = fill(
        "kernel_ipsec",
        arguments=esp_arguments(host, sa_capacity(tenant)),
        interface_ids="",
        bridge=f"{bridge_socket(tenant)}, ENDPOINTS true",
        sockets=_sockets(host, network.listen, ports),
        device=network.device + reading_arguments(host),
        reassembly=_reassembly(requirements),
    )
    onward = _onward(host, network)
    return fill(
        "kernel_tenant",
        name=element_name(tenant.name),
        ipsec=ipsec,
        onward=onward,
        chains=chains(tenant, requirements.stages),
    )


def tenants_graph(host: Host, requirements: Mapping[str, GraphRequirements]) -> str:
    pieces = [_tenant(host, one, requirements.get(one.name, GraphRequirements())) for one in host.tenants]
    return "\n".join([_head(host), *(pieces or ["Idle -> Discard;    // until there is a tenant\n"])])
