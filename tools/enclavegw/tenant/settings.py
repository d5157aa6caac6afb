"""The settings that go with a policy for the host to read, such as timers and routes. They hold no secret."""

import base64
import json
from collections.abc import Mapping

from enclavegw.site import stages
from enclavegw.site.model import Site, Tunnel
from enclavegw.site.network import Network
from enclavegw.udp_ports import IKE_PORT

VERSION = 1


def tunnel_settings(tunnel: Tunnel) -> dict[str, object]:
    """A backup uses the hops and the chain of the tunnel that it backs up."""
    optional = {
        "backup_for": tunnel.backup_for,
        "peer_error": tunnel.peer_error,
        "encap": tunnel.encap if tunnel.encap != "never" else "",
        "peer_port": tunnel.peer_port if tunnel.peer_port != IKE_PORT else 0,
        "ppk": bool(tunnel.ppk_id),
        "any_subnets": tunnel.any_subnets,
        "chain": [] if tunnel.backup_for else list(tunnel.chain),
    }
    return {
        "name": tunnel.name,
        "peer": str(tunnel.peer or "any"),
        "start": "respond" if tunnel.peer_error else tunnel.start,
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
        "local_id_type": int(tunnel.local_id.kind),
        "remote_id_type": int(tunnel.remote_id.kind),
        "signs": tunnel.credentials.private_key is not None,
        "action": tunnel.action,
        "endpoints": [] if tunnel.backup_for else list(tunnel.endpoints),
    } | {key: value for key, value in (optional | tunnel.credentials.expiry).items() if value}


def inside_address(network: Network) -> str:
    return str(network.inside_address.ip) if network.inside_address else "none"


def _common(site: Site, record: str) -> dict[str, object]:
    return {"version": VERSION, "inside_address": inside_address(site.network)} | (
        {"record": record} if record else {}
    )


def for_gateway(site: Site, rule_sets: Mapping[str, bytes] | None = None, record: str = "") -> str:
    """The rule sets must be encrypted, since the host reads the result."""
    endpoints = [{"name": one.name, "address": str(one.address)} for one in site.endpoints]
    content = {**_common(site, record), "tunnels": list(map(tunnel_settings, site.tunnels)), "endpoints": endpoints}
    if applications := site.clients.applications:
        content["applications"] = [
            {"subnet": str(one.subnet), "reaches": " ".join(str(subnet.network) for subnet in one.reaches)}
            for one in applications
        ]
    if rule_sets:
        content["functions"] = [
            {
                "name": stage.name,
                "kind": stage.kind,
                "capacity": stage.capacity,
                "stages": stages.elements(stage),
                "rules": base64.b64encode(rule_sets[stage.name]).decode(),
            }
            for stage in (function.stage for function in site.functions)
        ]
    return json.dumps(content)


def for_endpoint(site: Site, name: str, record: str = "") -> str:
    tunnels = [tunnel for tunnel in site.tunnels if name in tunnel.endpoints]
    routes = [str(subnet.network) for tunnel in tunnels for subnet in tunnel.remote_subnets]
    return json.dumps({**_common(site, record), "routes": routes})
