"""Gathers a gateway's status from its agent and its router. docs/operating.md gives the keys."""

import json
from collections.abc import Collection
from contextlib import suppress
from ipaddress import IPv4Address
from itertools import chain, takewhile
from typing import Any

from enclavegw import expiry, one_line
from enclavegw.agent import tenants_in
from enclavegw.control import HandlerError, RouterControl
from enclavegw.operating import display
from enclavegw.operating.gateway_client import GatewayClient, NotRunning
from enclavegw.run_folder import AGENT_SETTINGS, is_upgrading

VERSION = 1
IPSEC_ELEMENTS = ("EnclaveESPEncap", "EnclaveESPDecap", "EnclaveIKEBridge", "EnclaveEndpoint", "EnclaveClient")
WITH_DROP_REASONS = (
    *IPSEC_ELEMENTS,
    *("FromDPDKPort", "ToDPDKPort", "IPDefragmenter", "KernelUDP", "ARPResolver", "IPsecSockets", "TUNDevice"),
)
NO_TRAFFIC = {"packets": 0, "bytes": 0, "drops": 0}
UNKNOWN: dict[str, Any] = {
    "state": "unknown",
    "ike_sas": [],
    **dict.fromkeys(("action", "last_error", "last_error_time", "disconnected", "backup_for", "standby")),
    **dict.fromkeys(("connections", "ike_rekeys", "child_rekeys", "retransmissions", "errors"), 0),
}
COPIED_KEYS = tuple(UNKNOWN.keys() - {"state", "ike_sas", "disconnected"})
KINDS = {"hardware": "real", "debug": "simulated", "simulated": "simulated", "none": "simulated"}


def kind_of(*codes: str | None) -> str:
    """Returns real, simulated or unknown for enclaves with these protection codes. They are real only if each is
    known to be."""
    kinds = {KINDS.get(code or "", "unknown") for code in codes}
    return "simulated" if "simulated" in kinds else "real" if kinds == {"real"} else "unknown"


def _protection(router: RouterControl, element: str) -> str | None:
    with suppress(HandlerError):
        return router.read(f"{element}.protection_code")
    return None


def _tenants(gateway_client: GatewayClient, problems: list[str], only: str | None) -> dict[str, Any]:
    """Returns the tenants' status by name. While the agent is down, the tunnels come from its settings file."""
    try:
        with gateway_client.agent() as agent:
            return tenants_in(agent.status(only))
    except NotRunning:
        with suppress(OSError, ValueError, KeyError):
            settings = json.loads((gateway_client.folder / AGENT_SETTINGS).read_text())
            problems.append("the agent is not running; SAs that the router has go on carrying traffic")
            return {
                name: {
                    "bridge": one["bridge"],
                    "tunnels": {it["name"]: UNKNOWN | {"peer": it["peer"]} for it in one.get("tunnels", [])},
                }
                for name, one in tenants_in(settings).items()
            }
        return {}


def _is_function(element_class: str) -> bool:
    return element_class.startswith("Enclave") and element_class not in ("EnclaveESP", *IPSEC_ELEMENTS)


def _manual_sas(router: RouterControl, element: str) -> list[dict[str, Any]]:
    """An enclave has its SAs from one source, so the first that is not manual ends the search."""
    sas = chain.from_iterable(router.pages(f"{element}.sas"))
    return [sa | {"element": element} for sa in takewhile(lambda sa: "child" not in sa, sas)]


def _accounts(router: RouterControl, bridge: str, names: Collection[str] | None) -> dict[str, Any]:
    """Returns those with the names, or all."""
    handler = f"{bridge}.accounts"
    if names is None:
        return {name: account for page in router.pages(handler) for name, account in page.items()}
    pages = ((name, next(router.pages(handler, name.encode().hex()))) for name in names)
    return {name: page[name] for name, page in pages if name in page}


class _RouterStatus:
    def __init__(self, router: RouterControl | None = None, tunnels: Collection[str] | None = None) -> None:
        self.enclaves: list[dict[str, Any]] = []
        self.manual_sas: list[dict[str, Any]] = []
        self.functions: list[dict[str, Any]] = []
        self.drops: dict[str, dict[str, int]] = {}
        # Each bridge's protection code and accounts.
        self.bridges: dict[str, tuple[str | None, dict[str, Any]]] = {}
        self.ports_down: list[str] = []
        if router is not None:
            self._read(router, tunnels)

    def _read(self, router: RouterControl, tunnels: Collection[str] | None) -> None:
        classes, protections = router.classes(), {}

        def of_class(*wanted: str) -> list[str]:
            return [name for name, its in classes.items() if its in wanted]

        functions = set(filter(_is_function, classes.values()))
        for name in of_class("EnclaveESP"):
            protection = protections[name] = _protection(router, name)
            with suppress(HandlerError, ValueError):  # it is lost
                self.manual_sas += _manual_sas(router, name)
            self.enclaves.append(
                {"name": name, "backend": router.read(f"{name}.backend"), "enclave": kind_of(protection)}
            )
        for name in of_class("EnclaveIKEBridge"):
            with suppress(HandlerError, ValueError):
                self.bridges[name] = protections[router.read(f"{name}.enclave")], _accounts(router, name, tunnels)
        for name in of_class(*functions):
            row = {"name": name, "state": "lost", "title": None, "version": None, "enclave": "unknown"}
            packets = 0
            with suppress(HandlerError, ValueError):
                state = router.read_json(f"{name}.rules")
                row["state"] = "up" if state["ready"] else "waiting"
                row["title"], row["version"] = state["title"], state["version"]
                row["enclave"], packets = kind_of(_protection(router, name)), router.read_json(f"{name}.count")
            self.functions.append({**row, "packets": packets})
        for name in of_class("FromDPDKPort", "TUNDevice"):
            with suppress(HandlerError):
                self.ports_down += [] if router.read_json(f"{name}.link") else [name]
        for name in of_class(*functions, *WITH_DROP_REASONS):
            with suppress(HandlerError):  # a hot-swap has taken it away
                if reasons := router.read_json(f"{name}.drop_reasons"):
                    self.drops[name] = reasons


def _tunnel(tunnel: dict[str, Any], account: dict[str, Any]) -> dict[str, Any]:
    sas = sorted(tunnel["ike_sas"], key=lambda sa: (not sa["children"], sa["age"]))
    children = [child for sa in sas for child in sa["children"] if child["sending"]]
    newest = sas[0] if sas else {}
    inherited = "sending_to" in account and not sas  # from an agent that has gone
    return {
        "state": "disconnected" if tunnel["disconnected"] else "unknown" if inherited else tunnel["state"],
        "peer": newest.get("peer", account.get("sending_to", tunnel["peer"])),
        "ike_suite": newest.get("suite"),
        "ppk": tunnel.get("ppk", False),
        "esp_suite": children[-1]["suite"] if children else None,
        "age": newest.get("age"),
        "next_rekey": min((max(one["rekey_in"], 0) for one in (*sas, *children)), default=None),
        "mtu": account.get("inner_mtu") if children else None,
        "subnets": [{"local": child["local"], "remote": child["remote"]} for child in children],
        "missing_subnets": tunnel.get("missing_subnets", []),
        **{key: newest.get(key, tunnel.get(key)) for key in expiry.KEYS},
        **{direction: account.get(direction, NO_TRAFFIC) for direction in ("in", "out")},
        **{key: tunnel[key] for key in COPIED_KEYS},
    }


def _warnings(tunnel: dict[str, Any]) -> list[str]:
    texts = [text for _, text in expiry.warnings(tunnel)]
    if missing := [f"{one['local']} to {one['remote']}" for one in tunnel["missing_subnets"]]:
        texts.append(one_line(f"it does not carry {', '.join(missing)}"))
    return texts


def gather(gateway_client: GatewayClient, only: str | None = None) -> dict[str, Any]:
    """With `only`, it may leave out the clients, and the tunnels that do not have that name in either case."""
    problems: list[str] = []
    tenants = _tenants(gateway_client, problems, only)
    names = {name for tenant in tenants.values() for name in tenant["tunnels"]} if only else None
    try:
        with gateway_client.router() as control:
            router = _RouterStatus(control, names)
    except NotRunning:
        if not any("protection" in tenant for tenant in tenants.values()):
            raise
        router = _RouterStatus()
        problems.append("the router is not running, so no tunnel carries traffic")

    problems += [f"the link of {port} is down" for port in router.ports_down]
    tunnels, endpoints, clients = [], [], []
    for name, tenant in tenants.items():
        protection, accounts = router.bridges.get(tenant["bridge"], (None, {}))
        enclave = kind_of(protection, tenant.get("protection_code"))
        who = f"tenant {name}" if name else "the agent"
        if tenant.get("provisioned") is False:
            problems.append(f"{who} is waiting to be provisioned")
        elif tenant.get("attached") is False and router.enclaves:
            problems.append(f"{who} has not reached the router: {tenant['router_error']}")
        problems += [
            f"{who}: the chain of tunnel {title} passes nothing: {its['last_error']}"
            for title, its in tenant.get("chains", {}).items()
            if its["last_error"]
        ]
        carrying = [title for title, one in accounts.items() if "sending_to" in one]
        unlisted = {title: UNKNOWN | {"peer": None} for title in carrying if title not in tenant["tunnels"]}
        for title, tunnel in (tenant["tunnels"] | unlisted).items():
            row = _tunnel(tunnel, accounts.get(title, {}))
            if row["state"] == "up" and tenant["bridge"] not in router.bridges:
                row["state"] = "down"
            tunnels.append({"name": title, "tenant": name or None, "enclave": enclave} | row)
        endpoints += [
            {"name": title, "tenant": name or None} | one for title, one in tenant.get("endpoints", {}).items()
        ]
        clients += [one | {"tenant": name or None} for one in tenant.get("clients", [])]
    upgrading = ["an upgrade is under way, and this is only one build's status"] * is_upgrading(
        gateway_client.folder
    )
    return {
        "version": VERSION,
        "role": next((one["role"] for one in tenants.values() if "role" in one), None),
        "problems": problems,
        "warnings": upgrading + [f"{display.title(one)}: {text}" for one in tunnels for text in _warnings(one)],
        "tunnels": tunnels,
        "endpoints": endpoints,
        "clients": sorted(clients, key=lambda one: (one["tenant"], IPv4Address(one["address"]))),
        "enclaves": router.enclaves,
        "functions": router.functions,
        "manual_sas": router.manual_sas,
        "drops": router.drops,
    }
