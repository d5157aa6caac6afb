"""Writes a site's graph and the agent's settings. Neither holds a secret."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from enclavegw import Failure, devices, own_addresses
from enclavegw.graphs import gateway, kernel_mode, port_mode
from enclavegw.iproute import BYPASS
from enclavegw.run_folder import AGENT_SETTINGS, AGENT_SOCKET, ROUTER_SOCKET
from enclavegw.site import peer_names
from enclavegw.site.host import element_name, read_host, read_root
from enclavegw.site.model import Host, Site, Tenant
from enclavegw.site.network import Kernel, Network
from enclavegw.site.reader import read_whole_site
from enclavegw.storing import store
from enclavegw.tenant.settings import tunnel_settings

GRAPH = "gateway.click"

Settings = dict[str, Any]  # the content of agent.json
Plan = Site | Host  # what `up` reads: a whole site, or the operator's half alone


def read_plan(path: Path, lookup_timeout: float = peer_names.LONG_TIMEOUT) -> Plan:
    """If the file has a provisioning port, this reads only the operator's half, and no credential."""
    root = read_root(path)
    if "provisioning" in root or "tenant" in root:
        return read_host(root)
    return read_whole_site(root, lookup_timeout)


def host_of(plan: Plan) -> Host:
    return plan.host if isinstance(plan, Site) else plan


def warnings_of(plan: Plan) -> tuple[str, ...]:
    return plan.warnings if isinstance(plan, Site) else ()


def graph(plan: Plan, requirements: Mapping[str, gateway.GraphRequirements] | None = None) -> str:
    network = plan.network
    if isinstance(plan, Site):
        return (
            kernel_mode.single_graph(plan, network) if isinstance(network, Kernel) else port_mode.single_graph(plan)
        )
    mode = kernel_mode if isinstance(network, Kernel) else port_mode
    text: str = mode.tenants_graph(plan, requirements or {})
    return text


def router_arguments(host: Host) -> list[str]:
    return (kernel_mode.router_arguments if isinstance(host.network, Kernel) else port_mode.router_arguments)(host)


def _outside_settings(network: Network) -> dict[str, object]:
    if isinstance(network, Kernel):
        return {"listen": list(map(str, network.listen)), "mark": BYPASS, "mtu": network.mtu}
    return {"address": str(network.outside.address.ip), "mtu": devices.mtu(network.outside)}


def _inside_settings(network: Network) -> dict[str, object]:
    if network.inside_address is None:
        return {}
    mtu = (
        devices.mtu(network.inside)
        if not isinstance(network, Kernel)
        else own_addresses.mtu_at(network.inside_address.ip, network.inside_interface)
    )
    return {"inside_address": str(network.inside_address.ip), "inside_mtu": mtu}


def _pair_settings(host: Host) -> dict[str, object]:
    return {"standby_pair": True} if host.standby else {}


def _tenant_settings(tenant: Tenant) -> dict[str, object]:
    return {
        "public_key": tenant.public_key.hex(),
        "bridge": f"{element_name(tenant.name)}/ike",
        "bridge_socket": gateway.bridge_socket(tenant),
        **_outside_settings(tenant.network),
        **_inside_settings(tenant.network),
        "max_tunnels": tenant.max_tunnels,
        "max_clients": tenant.max_clients,
    }


def settings(plan: Plan) -> Settings:
    content: Settings = {"version": 1, "router_socket": ROUTER_SOCKET, "control_socket": AGENT_SOCKET}
    if isinstance(plan, Host):
        content |= {
            "version": 2,
            "tenants": {tenant.name: _tenant_settings(tenant) | _pair_settings(plan) for tenant in plan.tenants},
        }
    else:
        content |= {
            "bridge_socket": gateway.BRIDGE_SOCKET,
            "bridge": "ike",
            **_outside_settings(plan.network),
            **_pair_settings(plan.host),
            "tunnels": [tunnel_settings(tunnel) for tunnel in plan.tunnels],
        }
    return content


def settings_text(content: Settings) -> str:
    """Each tunnel takes one line. Python indents JSON several times more slowly than it writes it."""
    text = json.dumps({key: [] if key == "tunnels" else value for key, value in content.items()}, indent=2) + "\n"
    lines = ",".join(f"\n    {json.dumps(tunnel)}" for tunnel in content.get("tunnels", ()))
    return text.replace('\n  "tunnels": []', f'\n  "tunnels": [{lines}\n  ]')


def write(plan: Plan, folder: Path) -> list[Path]:
    """Each file is replaced whole, or not at all."""
    texts = {GRAPH: graph(plan), AGENT_SETTINGS: settings_text(settings(plan))}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            store(folder / name, text.encode())
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise Failure(f"cannot write in {folder}: {cause}") from None
    return [folder / name for name in texts]
