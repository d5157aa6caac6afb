"""`enclavegw status SITE`: the gateway as its enclaves vouch for it, from the tenant's own machine."""

import argparse
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from enclavegw import Failure, as_failure, expiry, one_line, values
from enclavegw.commands.tenant import read_key, trust_reader
from enclavegw.commands.verify_quote import quote_rules
from enclavegw.operating.display import coloured_state
from enclavegw.site import endpoints, functions, peer_names, proposals, schema
from enclavegw.site.model import Site, Stage
from enclavegw.site.reader import read_site, read_tenant
from enclavegw.tenant import channel, confirmation, signed_status
from enclavegw.tenant.evidence import UNPROTECTED, Trust
from enclavegw.tenant.history import History
from enclavegw.tenant.keys import raw
from enclavegw.tenant.known_enclaves import KnownEnclaves
from enclavegw.tenant.quote_retry import retry_while_quoting
from enclavegw.tenant.remote import logged_in
from enclavegw.tenant.signed_status import SignedStatus
from enclavegw.tenant.targets import Target, on_each
from enclavegw.terminal import coloured, table
from enclavegw.wire.address import Selector
from enclavegw.wire.gateway_status import TunnelStatus

VERSION = 1


class TenantView:
    """It needs no credential but the tenant key and the endpoints' tokens."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        if not arguments.key and not arguments.site.with_name("tenant.key").exists() and arguments.site.exists():
            raise Failure(
                f"there is no tenant.key beside {arguments.site}; give --key. "
                "On the gateway itself, `enclavegw status` takes no site file"
            )
        self._path, self.key = arguments.site, read_key(arguments)
        self._root, host, self._tenant = read_tenant(arguments.site, raw(self.key.public_key()))
        assert host.provisioning is not None
        self.gateway = Target(host.provisioning.address, self._tenant.public_key)
        self._epoch = self._root.table("policy", required=False).declared(schema.POLICY)["epoch"]
        self._known = KnownEnclaves(arguments.site, self._tenant.gateway_name)
        self._attests = bool(arguments.measurements or arguments.collateral or arguments.pccs)
        self._trust = (
            trust_reader(arguments)()
            if self._attests
            else Trust({}, quote_rules(arguments), arguments.accept_simulated)
        )
        self._attested: set[int] = set()

    def _read_site(self) -> Site | None:
        """The whole file, if its credentials are on this machine."""
        with suppress(Failure):
            return read_site(self._path, self._tenant.public_key, peer_names.SHORT_TIMEOUT)
        return None

    def warnings_of_files(self, status: SignedStatus) -> list[str]:
        if (site := self._read_site()) is None:
            return []
        history = History(self._path, self.key, self._tenant.gateway_name)
        if history.version == status.claims.serial and not history.is_from(site):
            return ["the files have changed since they were provisioned"]
        own = ((one.name, expiry.warnings(one.credentials.expiry)) for one in site.tunnels)
        return [f"{name}: {text}" for name, found in own for _, text in found]

    def down_tunnels(self) -> list[str]:
        """The host's word, which is good enough for bad news."""
        with logged_in(self.gateway.port, self.key) as remote:
            return remote.down_tunnels()

    def chained(self) -> list[Stage]:
        names = functions.chained_names(self._root)
        return [stage for stage, _ in functions.read_stages(self._root).values() if stage.name in names]

    def endpoints(self) -> list[Target]:
        known = endpoints.read_endpoints(self._root, self._tenant.network).values()
        return [Target.of_endpoint(self._tenant.public_key, one) for one in known]

    def _attest(self, target: Target) -> channel.Attestation:
        with target.connect() as remote:
            remote.log_in(self.key)
            return channel.attest(remote.exchange, target.role)

    def fetch(self, target: Target, with_tunnels: bool = False) -> tuple[SignedStatus, list[str]]:
        """Returns the status, and a warning if the enclave is not the one that was last provisioned."""
        status = signed_status.fetch(
            target, self.key, self._tenant.gateway_name, self._trust, self._epoch, with_tunnels
        )
        if self._attests and status.claims.enclave not in self._attested:
            statement = retry_while_quoting(lambda: self._attest(target))
            target.trust(self._trust).verify(statement.evidence)
            if statement.enclave_id != status.claims.enclave:
                raise Failure("the evidence is from another enclave than the status")
            self._attested.add(statement.enclave_id)
        return status, self._known.compare(target, status.claims.enclave, status.gateway.esp_replacements)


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


def _stage(view: TenantView, status: SignedStatus, stage: Stage, instance: int) -> dict[str, Any]:
    named = status.stage(stage.name, instance)
    error = confirmation.Stages(view.gateway, view.key, status).why_unconfirmed(stage, instance)
    return {
        "function": stage.name,
        "instance": instance + 1,
        "state": "down" if error else "up",
        "replacements": named.replacements if named else 0,
        "error": error,
    }


def _endpoints(view: TenantView, version: int, warnings: list[str]) -> list[dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {}

    def ask(target: Target) -> None:
        row = rows[target.endpoint] = {"name": target.endpoint, "policy_version": None, "error": None}
        try:
            status, replaced = view.fetch(target)
            warnings.extend(replaced)
            row["policy_version"] = status.claims.serial
            if status.claims.serial < version:
                row["error"] = "its policy is older than the gateway's"
        except Failure as failure:
            row["error"] = str(failure)

    on_each(view.endpoints(), ask)
    return [one | {"state": "down" if one["error"] else "up"} for _, one in sorted(rows.items())]


def gather(view: TenantView) -> dict[str, Any]:
    with as_failure(Failure, "gateway: "):
        status, warnings = view.fetch(view.gateway, with_tunnels=True)
        down = set(view.down_tunnels())
    tunnels = [_tunnel(one, down) for one in status.gateway.tunnels]
    warnings += view.warnings_of_files(status)
    warnings += [f"{one_line(one['name'])}: {text}" for one in tunnels for _, text in expiry.warnings(one)]
    return {
        "version": VERSION,
        "policy_version": status.claims.serial,
        "epoch": status.certificate.scope.epoch,
        "measurement": status.certificate.measurement.hex(),
        "enclave": "simulated"
        if status.claims.protection in UNPROTECTED or status.certificate.scope.simulated
        else "real",
        "tunnels": tunnels,
        "inherited_sas": status.gateway.inherited_sas,
        "stages": [_stage(view, status, one, number) for one in view.chained() for number in range(one.instances)],
        "endpoints": _endpoints(view, status.claims.serial, warnings),
        "problems": [] if status.esp_confirms else ["EnclaveESP has not confirmed the policy, or its SAs"],
        "warnings": warnings,
    }


def _sa_rows(tunnel: dict[str, Any]) -> list[dict[str, str]]:
    start = {
        "TUNNEL": one_line(tunnel["name"]),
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
        return {"STATE": coloured_state(one["state"]), **shown, "ERROR": one_line(one["error"] or "-")}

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
    if status["enclave"] == "simulated":
        notes.append("the enclaves are simulated, so their host could have written all of this")
    head = f"gateway: policy version {status['policy_version']}, epoch {status['epoch']}, signed by its enclave"
    return "\n\n".join(filter(None, [head, *(table("keys", rows) for rows in tables if rows), "\n".join(notes)]))
