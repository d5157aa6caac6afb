"""Writes a site's graph and the agent's settings. Neither holds a secret."""

import json
import os
import shlex
from ipaddress import IPv4Network, collapse_addresses
from pathlib import Path
from string import Template

from enclavegw import Failure, devices
from enclavegw.site.model import Side, Site, Tunnel

GRAPH, SETTINGS = "gateway.click", "agent.json"
ROUTER_SOCKET, BRIDGE_SOCKET, AGENT_SOCKET = "router.sock", "ike.sock", "agent.sock"
SETTINGS_VERSION = 1
USUAL_SAS, MOST_SAS = 10_000, 200_000
EVERYTHING = IPv4Network("0.0.0.0/0")


class _GraphTemplate(Template):
    delimiter = "%"


def sides(site: Site) -> dict[str, Side]:
    return {"outside": site.outside, "inside": site.inside}


def router_arguments(site: Site) -> list[str]:
    return devices.dpdk_arguments([devices.device(side, name) for name, side in sides(site).items()])


def _defines(site: Site) -> str:
    lines = []
    for name, side in sides(site).items():
        prefix, mac = f"${name.upper()}", devices.known_mac(side)
        port = devices.port_name(side, name)
        lines.append(
            f"define({prefix}_PORT {port}, {prefix}_IP {side.address.ip}, {prefix}_MTU {devices.mtu(side)});"
        )
        lines.append(
            f"define({prefix}_MAC {mac});"
            if mac
            else f"// {prefix[1:]}_MAC=... must be given: the port's Ethernet address."
        )
    borrowed = any(side.mac for side in sides(site).values())
    lines.append(f"define($PROMISC {str(borrowed).lower()});    // needed if a MAC is not its port's own")
    return "\n".join(lines)


def _clear_routes(site: Site) -> list[str]:
    """The longest prefix wins. A remote subnet needs a route only where it lies within a local one."""
    inside = site.inside
    local = {subnet.network for tunnel in site.tunnels for subnet in tunnel.local_subnets}
    remote = {subnet.network for tunnel in site.tunnels for subnet in tunnel.remote_subnets}
    local -= remote  # one tunnel's traffic for another
    routes = {EVERYTHING: "1"}
    if inside.gateway:
        nested = any(around in remote for network in local for around in _around(network))
        beyond = local if nested else set(collapse_addresses(local))
        routes |= {
            network: f"{inside.gateway} 0" for network in beyond if not network.subnet_of(inside.address.network)
        }
    routes[inside.address.network] = "0"
    ours = {network for network, target in routes.items() if target != "1"}
    routes |= {network: "1" for network in remote if network in ours or not ours.isdisjoint(_around(network))}
    return [f"{network} {routes[network]}" for network in sorted(routes, key=lambda one: (-one.prefixlen, one))]


def _around(network: IPv4Network) -> list[IPv4Network]:
    return [network.supernet(new_prefix=length) for length in range(network.prefixlen)]


def graph(site: Site) -> str:
    """All that goes in has been parsed, or matched against a strict pattern."""
    outside = site.outside
    # Two SAs for each pair of subnets, and as many again twice over while rekeys collide.
    sas = 6 * sum(len(tunnel.local_subnets) * len(tunnel.remote_subnets) for tunnel in site.tunnels)
    return _GraphTemplate(Path(__file__).with_name("gateway.click.in").read_text()).substitute(
        arguments=shlex.join(router_arguments(site)),
        defines=_defines(site),
        capacity=f"(CAPACITY {min(sas, MOST_SAS)})" if sas > USUAL_SAS else "",
        clear_routes=",\n                        ".join(_clear_routes(site)),
        wire_routes=f"{outside.address.network} 0"
        + (f", 0.0.0.0/0 {outside.gateway} 0" if outside.gateway else ""),
    )


def _tunnel_settings(tunnel: Tunnel) -> dict[str, object]:
    return {
        "name": tunnel.name,
        "peer": str(tunnel.peer or "any"),
        "start": tunnel.start,
        "local_subnets": " ".join(map(str, tunnel.local_subnets)),
        "remote_subnets": " ".join(map(str, tunnel.remote_subnets)),
        "ike_lifetime": tunnel.ike_lifetime,
        "esp_lifetime": tunnel.esp_lifetime,
        "liveness": tunnel.liveness,
        "timeout": tunnel.timeout,
        "keepalive": tunnel.keepalive,
        "ike": tunnel.ike.spelling,
        "esp": tunnel.esp.spelling,
        "local_id": tunnel.local_id.spelling,
        "remote_id": tunnel.remote_id.spelling,
        "signs": tunnel.credentials.private_key is not None,
    }


def settings(site: Site) -> str:
    content = {
        "version": SETTINGS_VERSION,
        "router_socket": ROUTER_SOCKET,
        "bridge_socket": BRIDGE_SOCKET,
        "bridge": "ike",
        "control_socket": AGENT_SOCKET,
        "address": str(site.outside.address.ip),
        "mtu": devices.mtu(site.outside),
        "tunnels": [_tunnel_settings(tunnel) for tunnel in site.tunnels],
    }
    return json.dumps(content, indent=2) + "\n"


def write(site: Site, folder: Path) -> list[Path]:
    """Each file is replaced whole, or not at all."""
    texts = {folder / GRAPH: graph(site), folder / SETTINGS: settings(site)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            try:
                draft.write_text(text)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise Failure(f"cannot write in {folder}: {cause}") from None
    return list(texts)
