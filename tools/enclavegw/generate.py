"""Writes a site's graph and the agent's settings. Neither holds a secret."""

import json
from collections.abc import Mapping
from pathlib import Path

from enclavegw import Failure, devices
from enclavegw.graphs import gateway
from enclavegw.run_folder import AGENT_SOCKET, ROUTER_SOCKET
from enclavegw.site import peer_names
from enclavegw.site.host import element_name, read_host, read_root
from enclavegw.site.model import Host, Site, Tenant
from enclavegw.site.reader import read_site
from enclavegw.storing import store
from enclavegw.tenant.settings import tunnel_settings

GRAPH, SETTINGS = "gateway.click", "agent.json"

Plan = Site | Host  # what `up` reads: a whole site, or the operator's half alone


def read_plan(path: Path, lookup_timeout: float = peer_names.LONG_TIMEOUT) -> Plan:
    """If the file has a provisioning port, this reads only the operator's half, and no credential."""
    root = read_root(path)
    if "provisioning" in root or "tenant" in root:
        return read_host(root)
    return read_site(path, lookup_timeout=lookup_timeout)


def host_of(plan: Plan) -> Host:
    return plan.host if isinstance(plan, Site) else plan


def warnings_of(plan: Plan) -> tuple[str, ...]:
    return plan.warnings if isinstance(plan, Site) else ()


def graph(plan: Plan, requirements: Mapping[str, gateway.GraphRequirements] | None = None) -> str:
    return gateway.single_graph(plan) if isinstance(plan, Site) else gateway.tenants_graph(plan, requirements or {})


def _tenant_settings(tenant: Tenant) -> dict[str, object]:
    return {
        "public_key": tenant.public_key.hex(),
        "bridge": f"{element_name(tenant.name)}/ike",
        "bridge_socket": gateway.bridge_socket(tenant),
        "address": str(tenant.outside.address.ip),
        "mtu": devices.mtu(tenant.outside),
        "inside_address": str(tenant.inside.address.ip),
        "inside_mtu": min(devices.mtu(tenant.inside), devices.DEFAULT_MTU),  # the most that an endpoint takes
        "max_tunnels": tenant.max_tunnels,
        "max_clients": tenant.max_clients,
    }


def settings(plan: Plan) -> str:
    content: dict[str, object] = {"version": 1, "router_socket": ROUTER_SOCKET, "control_socket": AGENT_SOCKET}
    if isinstance(plan, Host):
        content |= {"version": 2, "tenants": {tenant.name: _tenant_settings(tenant) for tenant in plan.tenants}}
    else:
        content |= {
            "bridge_socket": gateway.BRIDGE_SOCKET,
            "bridge": "ike",
            "address": str(plan.outside.address.ip),
            "mtu": devices.mtu(plan.outside),
            "tunnels": [tunnel_settings(tunnel) for tunnel in plan.tunnels],
        }
    return json.dumps(content, indent=2) + "\n"


def write(plan: Plan, folder: Path) -> list[Path]:
    """Each file is replaced whole, or not at all."""
    texts = {GRAPH: graph(plan), SETTINGS: settings(plan)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            store(folder / name, text.encode())
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise Failure(f"cannot write in {folder}: {cause}") from None
    return [folder / name for name in texts]
