"""What goes with a policy for the host to read: when to act, and what to route. It holds no secret."""

import json

from enclavegw.site.model import Site, Tunnel

VERSION = 1


def tunnel_settings(tunnel: Tunnel) -> dict[str, object]:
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
        "action": tunnel.action,
        "endpoints": list(tunnel.endpoints),
    }


def _heading(site: Site) -> dict[str, object]:
    return {"version": VERSION, "inside_address": str(site.inside.address.ip)}


def for_gateway(site: Site) -> str:
    endpoints = [{"name": one.name, "address": str(one.address)} for one in site.endpoints]
    return json.dumps(
        {**_heading(site), "tunnels": list(map(tunnel_settings, site.tunnels)), "endpoints": endpoints}
    )


def for_endpoint(site: Site, name: str) -> str:
    routes = [
        str(subnet.network)
        for tunnel in site.tunnels
        if name in tunnel.endpoints
        for subnet in tunnel.remote_subnets
    ]
    return json.dumps({**_heading(site), "routes": routes})
