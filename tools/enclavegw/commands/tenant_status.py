"""`enclavegw status SITE`: the gateways as their enclaves vouch for them, from the tenant's own machine."""

import argparse
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

from enclavegw import Code, Failure, expiry, one_line, values
from enclavegw.commands.tenant_view import TenantView, read_views
from enclavegw.operating.display import coloured_state
from enclavegw.site import peer_names, proposals
from enclavegw.site.model import Site, Stage
from enclavegw.site.reader import read_sites
from enclavegw.tenant import confirmation
from enclavegw.tenant.evidence import UNPROTECTED
from enclavegw.tenant.history import History
from enclavegw.tenant.parallel import in_background, on_each
from enclavegw.tenant.remote import HostRole
from enclavegw.tenant.signed_status import SignedStatus
from enclavegw.tenant.targets import Target
from enclavegw.terminal import coloured, table
from enclavegw.wire.address import Selector
from enclavegw.wire.gateway_status import TunnelStatus

VERSION = 1
MACHINE_KEYS = ("role", "policy_version", "epoch", "measurement", "enclave", "error")
TAKING_OVER = "a new build is taking over, and the old one still carries the traffic"

Row = dict[str, Any]


def _spell(selectors: Iterable[Selector]) -> str:
    subnets = (values.Subnet(one.network, one.protocol, one.first_port, one.last_port) for one in selectors)
    return " ".join(map(str, subnets))


def _tunnel(one: TunnelStatus, down: set[str]) -> dict[str, Any]:
    sas = [
        {
            "spi": child.spi,
            "suite": child.suite,
            "local": _spell(child.local),
            "remote": _spell(child.remote),
            "sending": child.sending,
        }
        for child in one.children
    ]
    return {
        "name": one.name,
        "state": "up" if sas and one.name not in down else "down",
        "action": one.action.name.lower(),
        "peer_certificate_expires": one.certificate_expires,
        "ike_suites": [proposals.spell(tuple(suite)) for suite in one.ike_suites],
        "sas": sas,
    }


def _unknown_tunnel(name: str, action: str) -> Row:
    """A tunnel of a gateway that gives no status."""
    return {
        "name": name,
        "state": "unknown",
        "action": action,
        "peer_certificate_expires": None,
        "ike_suites": [],
        "sas": [],
    }


def _stage(view: TenantView, machine: Target, status: SignedStatus, stage: Stage, instance: int) -> Row:
    named = status.stage(stage.name, instance)
    error = confirmation.Stages(machine, view.key, status).why_unconfirmed(stage, instance)
    return {
        "function": stage.name,
        "instance": instance + 1,
        "state": "down" if error else "up",
        "replacements": named.replacements if named else 0,
        "error": error,
    }


def _ask_endpoint(view: TenantView, target: Target) -> Row:
    status, warnings = view.fetch(target)
    return {"policy_version": status.claims.serial, "warnings": warnings, "error": None}


def _endpoint(name: str, answer: Row, version: int) -> Row:
    own, error = answer.get("policy_version"), answer["error"]
    if own is not None and own < version:
        error = "its policy is older than the gateway's"
    return {"name": name, "policy_version": own, "error": error, "state": "down" if error else "up"}


def _ask_machine(view: TenantView, machine: Target) -> Row:
    try:
        status, warnings = view.fetch(machine, with_tunnels=True)
    except Failure as failure:
        if failure.code != Code.NO_ANSWER and machine.is_taking_over():
            raise Failure(f"{TAKING_OVER}; {failure}") from None
        raise
    down, role = set(view.down_tunnels(machine)), status.host_role
    problems = [] if status.esp_confirms else ["EnclaveESP has not confirmed the policy, or its SAs"]
    chained = view.chained() if role != HostRole.STANDBY else []
    return {
        "role": role,
        "policy_version": status.claims.serial,
        "epoch": status.certificate.scope.epoch,
        "measurement": status.certificate.measurement.hex(),
        "enclave": "simulated"
        if status.claims.protection in UNPROTECTED or status.certificate.scope.simulated
        else "real",
        "tunnels": [_tunnel(one, down) for one in status.gateway.tunnels],
        "inherited_sas": status.gateway.inherited_sas,
        "stages": [
            _stage(view, machine, status, one, number) for one in chained for number in range(one.instances)
        ],
        "problems": problems + [TAKING_OVER] * (role == HostRole.TAKING_OVER),
        "warnings": warnings,
        "error": None,
    }


def _ask(view: TenantView, target: Target) -> Row:
    try:
        return (_ask_endpoint if target.endpoint else _ask_machine)(view, target)
    except Failure as failure:
        return {"error": str(failure)}


def _carrying(answers: list[Row]) -> Row | None:
    """Returns the answer of the machine that has the traffic, or else of any machine that has answered."""
    return max(
        (one for one in answers if not one["error"]),
        key=lambda one: (one["role"] != HostRole.STANDBY, sum(its["state"] == "up" for its in one["tunnels"])),
        default=None,
    )


def _problems(view: TenantView, answers: dict[Target, Row]) -> list[str]:
    machines = {one: answers[one] for one in view.machines if not answers[one]["error"]}
    problems = [
        text if machine.is_sole_gateway else f"{machine}: {text}"
        for machine, answer in machines.items()
        for text in answer["problems"]
    ]
    gateway = f"gateway {view.label}".strip()
    if len({one["policy_version"] for one in machines.values()}) > 1:
        problems.append(
            f"{gateway}: its machines have different policies, and endpoints and clients refuse the older one; "
            "run `enclavegw provision`"
        )
    if [one["role"] for one in machines.values()] == [HostRole.STANDBY] * len(view.machines):
        problems.append(f"{gateway}: no machine is active")
    return problems


class TenantStatus:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._path, self._watching, self._views = arguments.site, arguments.watch, read_views(arguments)
        self._failed: dict[Target, Row] = {}
        self._retries: dict[Target, Future[Row]] = {}

    def _answer(self, view: TenantView, target: Target) -> Row:
        """With --watch, one that has failed is asked again in the background, so that it delays no other."""
        if target not in self._failed:
            answer = _ask(view, target)
        elif self._retries[target].done():
            answer = self._retries[target].result()
        else:
            return self._failed[target]
        self._failed.pop(target, None)
        if answer["error"] and self._watching:
            self._failed[target], self._retries[target] = answer, in_background(_ask, view, target)
        return answer

    def _read_sites(self) -> tuple[dict[str, Site], list[str]]:
        """Returns the whole file, or a warning. A machine that has never provisioned may lack the credentials."""
        try:
            tenant = self._views[0].machines[0].tenant
            return {site.label: site for site in read_sites(self._path, tenant, peer_names.SHORT_TIMEOUT)}, []
        except Failure as failure:
            provisions = any(History(self._path, view.key, view.name).version for view in self._views)
            return {}, [f"`provision` would refuse the files as they are now: {one_line(failure)}"] * provisions

    def _warnings_of_files(self, view: TenantView, site: Site, version: int) -> list[str]:
        history = History(self._path, view.key, view.name)
        if history.version == version and not history.is_from(site):
            return [
                f"gateway {view.label}: " * bool(view.label)
                + "the files have changed since they were provisioned; run `enclavegw provision`"
            ]
        own = ((one.name, expiry.warnings(one.credentials.expiry)) for one in site.tunnels)
        return [f"{name}: {text}" for name, found in own for _, text in found]

    def _gateway(self, sites: dict[str, Site], view: TenantView) -> Row:
        targets = [*view.machines, *sorted(view.endpoints(), key=str)]
        answers = dict(zip(targets, on_each(targets, partial(self._answer, view)), strict=True))
        carrying = _carrying([answers[one] for one in view.machines])
        if carrying is None and targets[0].is_sole_gateway:
            raise Failure(f"gateway: {answers[targets[0]]['error']}")
        version = carrying["policy_version"] if carrying else 0
        tunnels = carrying["tunnels"] if carrying else [_unknown_tunnel(*one) for one in view.actions().items()]
        warnings = [text for one in answers.values() for text in one.get("warnings", ())]
        if carrying and view.label in sites:
            warnings += self._warnings_of_files(view, sites[view.label], version)
        warnings += [f"{one_line(one['name'])}: {text}" for one in tunnels for _, text in expiry.warnings(one)]
        rows = {
            "machines": [
                {"name": str(one), "address": str(one.port)} | {key: answers[one].get(key) for key in MACHINE_KEYS}
                for one in view.machines
            ],
            "tunnels": tunnels,
            "stages": carrying["stages"] if carrying else [],
            "endpoints": [_endpoint(one.endpoint, answers[one], version) for one in targets if one.endpoint],
        }
        label = {"gateway": view.label} if view.label else {}
        return {key: [label | row for row in its] for key, its in rows.items()} | {
            "inherited_sas": carrying["inherited_sas"] if carrying else 0,
            "problems": _problems(view, answers),
            "warnings": warnings,
        }

    def gather(self) -> Row:
        """Raises Failure if the file has one gateway on one machine, and that gives no status."""
        sites, warnings = self._read_sites()
        status, *others = on_each(self._views, partial(self._gateway, sites))
        status["warnings"] += warnings
        for other in others:
            status = {key: value + other[key] for key, value in status.items()}
        if self._views[0].machines[0].is_sole_gateway:
            status |= {
                key: status["machines"][0][key] for key in ("policy_version", "epoch", "measurement", "enclave")
            }
        return status | {"version": VERSION}


def _gateway_column(row: Row) -> dict[str, str]:
    return {"GATEWAY": row["gateway"]} if "gateway" in row else {}


def _machine_row(machine: Row) -> dict[str, str]:
    columns = {"ROLE": "role", "POLICY": "policy_version", "EPOCH": "epoch", "ERROR": "error"}
    shown = {heading: "-" if machine[key] is None else one_line(machine[key]) for heading, key in columns.items()}
    return {"MACHINE": machine["name"], "ADDRESS": machine["address"]} | shown


def _sa_rows(tunnel: dict[str, Any]) -> list[dict[str, str]]:
    start = {
        "TUNNEL": one_line(tunnel["name"]),
        **_gateway_column(tunnel),
        "STATE": coloured_state(tunnel["state"]),
        "ACTION": tunnel["action"],
        "KEY EXCHANGE": ", ".join(map(proposals.key_exchanges_in, tunnel["ike_suites"])) or "-",
    }
    rows = [
        {"SPI": f"{sa['spi']:#010x}", "SUITE": one_line(sa["suite"]), "LOCAL": sa["local"], "REMOTE": sa["remote"]}
        | {"SENDING": "yes" if sa["sending"] else "no"}
        for sa in tunnel["sas"]
    ]
    return [start | row for row in rows or [dict.fromkeys(("SPI", "SUITE", "LOCAL", "REMOTE", "SENDING"), "-")]]


def to_text(status: dict[str, Any]) -> str:
    def state(one: dict[str, Any], **more: object) -> dict[str, str]:
        shown = {name: str(value) for name, value in more.items()}
        return {
            **_gateway_column(one),
            "STATE": coloured_state(one["state"]),
            **shown,
            "ERROR": one_line(one["error"] or "-"),
        }

    tables = (
        [row for one in status["tunnels"] for row in _sa_rows(one)],
        [
            {"FUNCTION": f"{one['function']} {one['instance']}"} | state(one, REPLACED=one["replacements"])
            for one in status["stages"]
        ],
        [
            {"ENDPOINT": one["name"]} | state(one, POLICY=one["policy_version"] or "-")
            for one in status["endpoints"]
        ],
    )
    notes = [coloured(text, "red") for text in status["problems"]]
    notes += [coloured(f"warning: {text}", "yellow") for text in status["warnings"]]
    if count := status["inherited_sas"]:
        notes.append(
            f"EnclaveESP also has {count} pairs of SAs that are being retired, or are from before a restart"
        )
    if any(one["enclave"] == "simulated" for one in status["machines"]):
        notes.append("the enclaves are simulated, so their host could have written all of this")
    if "policy_version" in status:
        head = f"gateway: policy version {status['policy_version']}, epoch {status['epoch']}, signed by its enclave"
    else:
        head = table("keys", list(map(_machine_row, status["machines"])))
    return "\n\n".join(filter(None, [head, *(table("keys", rows) for rows in tables if rows), "\n".join(notes)]))
