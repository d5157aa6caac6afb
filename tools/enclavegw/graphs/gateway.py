"""What a gateway's graph has in both modes: its enclaves, its agent's sockets and its chains."""

import hashlib
from dataclasses import dataclass
from ipaddress import IPv4Network

from enclavegw import rules
from enclavegw.graphs import fill
from enclavegw.site import stages
from enclavegw.site.host import element_name
from enclavegw.site.model import Host, Site, Stage, Tenant
from enclavegw.values import ipv4_networks
from enclavegw.wire import limits

BRIDGE_SOCKET = "ike.sock"
SAS_PER_SUBNET_PAIR = 6  # two for each pair of subnets, and as many again twice over while rekeys collide
SAS_PER_CLIENT = 4  # while it renews its lease


@dataclass(frozen=True)
class GraphRequirements:
    """What a tenant's policy asks of the graph: its chains' stages, and in port mode routes for its subnets."""

    local: frozenset[IPv4Network] = frozenset()
    remote: frozenset[IPv4Network] = frozenset()
    stages: tuple[Stage, ...] = ()
    ports: bool = False  # whether a selector names ports, which only a packet's first fragment has


def bridge_socket(tenant: Tenant) -> str:
    """The name is a short hash, since a socket's path has a small limit."""
    return f"{hashlib.sha256(tenant.name.encode()).hexdigest()[:7]}.ike"


def rules_file(tenant: Tenant, stage: Stage) -> str:
    return f"{element_name(tenant.name)}.{stages.elements(stage)[0].removesuffix('_1')}.rules"


def chains(tenant: Tenant, wanted: tuple[Stage, ...]) -> str:
    routes, lines = [f"{stages.ENDS_ADDRESS}/32 1"], []
    for stage in wanted:
        capacity = "" if stage.capacity == limits.USUAL_ENTRIES else f", CAPACITY {stage.capacity}"
        declaration = f"{rules.KINDS[stage.kind][0]}(GATEWAY esp, RULES {rules_file(tenant, stage)}{capacity})"
        for instance, element in enumerate(stages.elements(stage)):
            routes.append(f"{stages.address(stage) + instance}/32 {len(routes) + 1}")
            lines.append(f"hops[{len(routes)}] -> {element} :: {declaration} -> hops;")
    if not lines:
        return "decap[2] -> onward;"
    return fill("stages", routes=",\n    ".join([*routes, "0.0.0.0/0 0"]), stages="\n".join(lines))


def sa_capacity(tenant: Tenant) -> int:
    """Returns how many SAs the tenant needs. The first thousand clients fit in the default enclave, so allowing
    them needs no restart."""
    least = SAS_PER_SUBNET_PAIR * tenant.max_tunnels + SAS_PER_CLIENT * tenant.max_clients
    return max(limits.USUAL_SAS // limits.USUAL_TUNNELS * tenant.max_tunnels, least)


def _poll_argument(host: Host) -> str:
    return ", POLL true" if host.poll else ""


def reading_arguments(host: Host) -> str:
    """For an element that reads a port, a device or sockets."""
    return (f", THREADS {host.threads}" if host.threads > 1 else "") + _poll_argument(host)


def esp_arguments(host: Host, sas: int) -> str:
    """There are two sizes of enclave. An exact CAPACITY would take a hot-swap for each tunnel that is added."""
    arguments = [f"CAPACITY {limits.SAS}"] if sas > limits.USUAL_SAS else []
    if host.workers:
        arguments.append(f"MODE exitless, WORKERS {host.workers}{_poll_argument(host)}")
    return f"({', '.join(arguments)})" if arguments else ""


def site_capacity(site: Site) -> int:
    return SAS_PER_SUBNET_PAIR * sum(len(one.local_subnets) * len(one.remote_subnets) for one in site.tunnels)


def requirements_of(site: Site) -> GraphRequirements:
    return GraphRequirements(
        ipv4_networks(subnet.network for tunnel in site.tunnels for subnet in tunnel.local_subnets),
        ipv4_networks(subnet.network for tunnel in site.tunnels for subnet in tunnel.remote_subnets),
        ports=any(one.has_ports for it in site.tunnels for one in (*it.local_subnets, *it.remote_subnets)),
    )
