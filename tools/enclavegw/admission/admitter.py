"""What the admission service does for one client: it verifies the evidence and issues a certificate, hands out
configurations, and decrypts the reports of the client's functions."""

import hashlib
import hmac
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Code, Failure, admission_protocol, one_line, say, warn
from enclavegw.admission.config_cache import CachedConfig, ConfigCache
from enclavegw.port_protocol import binary
from enclavegw.site import schema, stages
from enclavegw.site.applications import read_clients
from enclavegw.site.model import Application, Clients, Stage
from enclavegw.site.reader import read_clients_part
from enclavegw.tenant import configuration, publishing, reports
from enclavegw.tenant.channel import Channel, Reply
from enclavegw.tenant.evidence import Evidence, Trust, VerifiedEnclave
from enclavegw.tenant.history import History
from enclavegw.tenant.keys import raw
from enclavegw.tenant.manifest import sign_manifest
from enclavegw.wire.channel import CertificateScope, Role
from enclavegw.wire.client import Admission
from enclavegw.wire.codec import encode

RELOAD_SECONDS = 1.0
MAX_REPORTERS = 200_000

CallClient = Callable[[dict[str, str]], dict[str, str]]  # sends a line to the client, and returns its answer


@dataclass(frozen=True)
class AdmissionPolicy:
    """Who may be admitted, according to the site file and the trusted measurements."""

    gateway: str
    clients: Clients
    trust: Trust
    measurements: dict[str, list[bytes]]  # by application
    scope: CertificateScope

    @classmethod
    def read(cls, path: Path, tenant_key: bytes, trust: Trust) -> "AdmissionPolicy":
        _, root, _, tenant = read_clients_part(path, tenant_key)
        clients = read_clients(root, tenant.network)
        for one in (one for one in clients.applications if one.tokens is None and not trust.accept_simulated):
            if "tun" in one.programs:
                raise Failure(f"application {one.name} has no token_file, and anyone can run tun")
            if not one.admit_anyone:
                raise Failure(
                    f"application {one.name} has no token_file, so whoever has its image could join your network; "
                    "`enclavegw keygen --psk FILE` makes a token, and admit_anyone = true does without"
                )
        named = {one.name: publishing.measurements_of(one, trust.accepted) for one in clients.applications}
        epoch = root.table("policy", required=False).declared(schema.POLICY)["epoch"]
        return cls(tenant.gateway_name, clients, trust, named, trust.scope(epoch))

    def named(self, application: str) -> Application:
        for one in self.clients.applications:
            if one.name == application:
                return one
        raise Failure("there is no such application")


class _Candidate:
    """A client during its handshake. The measurement in its report only selects the application, and its quote must
    then prove that measurement."""

    application: Application
    token_name: str

    def __init__(self, policy: AdmissionPolicy, call_client: CallClient) -> None:
        self._policy, self._call_client = policy, call_client
        self._answer: dict[str, str] = {}

    def exchange(self, message: bytes) -> Reply:
        answer = self._answer = self._call_client({"message": message.hex()})
        return Reply(binary(answer, "message"), binary(answer, "quote") if "quote" in answer else None)

    def verify(self, evidence: Evidence) -> VerifiedEnclave:
        policy, claimed = self._policy, evidence.report.measurement
        policy.trust.check_protection(evidence.protection)
        known = [one for one in policy.clients.applications if claimed in policy.measurements[one.name]]
        if not known:
            raise Failure(f"no application has this program: its measurement is {claimed.hex()}")
        self.application, self.token_name = self._by_token(known)
        return policy.trust.expecting(evidence.enclave, [claimed]).verify(evidence)

    def _by_token(self, known: list[Application]) -> tuple[Application, str]:
        given = binary(self._answer, "token", 32) if "token" in self._answer else b""
        answer = hashlib.sha256(binary(self._answer, "message")).digest()
        for one in known:
            for name, token in (one.tokens or {}).items():
                if hmac.compare_digest(given, admission_protocol.token_proof(token, answer)):
                    return one, name
        for one in known:
            if one.tokens is None:
                return one, ""
        raise Failure("the token is not one of this program's" if given else "this program needs --token FILE")


class Admitter:
    """The site file is read again when it is a second old, so a withdrawn token works for at most that long."""

    def __init__(self, path: Path, key: Ed25519PrivateKey, read_trust: Callable[[], Trust]) -> None:
        self._path, self._key, self._read_trust = path, key, read_trust
        self.tenant = raw(key.public_key())
        self._lock, self._configs = threading.Lock(), ConfigCache(self.tenant)
        self._policy, self._read_at = self._read(), time.monotonic()
        self._last_error = ""
        self._next_alerts: dict[int, int] = {}  # by Report.random_id

    def _read(self) -> AdmissionPolicy:
        return AdmissionPolicy.read(self._path, self.tenant, self._read_trust())

    def policy(self) -> AdmissionPolicy:
        with self._lock:
            if time.monotonic() - self._read_at > RELOAD_SECONDS:
                last_error = ""
                try:
                    self._policy = self._read()
                except Failure as failure:
                    if (last_error := str(failure)) != self._last_error:
                        warn(f"nobody is admitted until this is mended: {last_error}")
                self._last_error, self._read_at = last_error, time.monotonic()
            if self._last_error:
                raise Failure("not ready: its site file has a mistake", Code.NOT_READY)
            return self._policy

    def admit(self, call_client: CallClient) -> tuple[dict[str, str], str]:
        """Attests and certifies one client. Returns the last line for the client, and a line for the log."""
        policy = self.policy()
        candidate = _Candidate(policy, call_client)
        manifest = sign_manifest(
            self._key, 0, policy.gateway, (policy.trust.accepted("ike"), [], [], []), bytes(32), policy.scope
        )
        channel = Channel(candidate.exchange, self._key, Role.CLIENT, policy.gateway, manifest, candidate)
        application, token_name = candidate.application, candidate.token_name
        title = configuration.title_of(application.name, policy.gateway)
        secret = publishing.application_secret(self._key, title, policy.scope)
        if (newest := self._config(policy, application.name).version) is None:
            raise Failure("not ready: its configuration is damaged", Code.NOT_READY)
        least_policy = History(self._path, self._key, policy.gateway).version
        if not least_policy:
            warn(f"{self._path} has no provisioning record, so this client accepts a gateway with any policy")
        admission = encode(Admission(title, secret, newest, least_policy, application.arguments))
        channel.deliver(application.tag(token_name), False, admission, 0, policy.scope)
        client = channel.enclave_key[:8].hex()
        holder = f", with token {one_line(token_name)}" if token_name else ""
        return (
            {"application": application.name, "title": title, "client": client},
            f"client {client} is admitted as {application.name}{holder}; {channel.enclave.summary}",
        )

    def _config(self, policy: AdmissionPolicy, application: str) -> CachedConfig:
        title = configuration.title_of(application, policy.gateway)
        return self._configs.get(publishing.path_of(policy.clients, application), title)

    def configuration(self, request: dict[str, str]) -> bytes:
        policy = self.policy()
        return self._config(policy, policy.named(request.get("application", "")).name).line

    def take_report(self, request: dict[str, str], call_client: CallClient) -> None:
        """Fetches a function's report and prints the new alerts. Only that function's enclave can make the
        report."""
        policy = self.policy()
        application, name = policy.named(request.get("application", "")).name, request.get("function", "")
        title = configuration.title_of(application, policy.gateway)
        stage = Stage(name, request.get("kind", ""), 1, 1)
        secret = publishing.stage_secret(self._key, title, one_line(stages.title(stage, title)), policy.scope)
        reporter = reports.Reporter(lambda it: binary(call_client({"message": it.hex()}), "message"), secret)
        first = self._next_alerts.get(reporter.state().random_id, 0)
        for report in (
            reporter.all_alerts(first) if request.get("alerts") == "all" else [reporter.next_alerts(first)]
        ):
            self._print(report, {"application": application, "function": name})

    def _print(self, report: reports.FunctionReport, origin: dict[str, str]) -> None:
        with self._lock:
            if len(self._next_alerts) > MAX_REPORTERS:
                del self._next_alerts[next(iter(self._next_alerts))]
            seen = self._next_alerts.pop(report.random_id, 0)
            self._next_alerts[report.random_id] = max(seen, report.next)
            if seen and report.first > seen:
                say(f"{origin['application']}: a client has lost {report.first - seen:,} alerts to newer ones")
            fresh = report.alerts[max(seen - report.first, 0) :]
            print("".join(json.dumps(alert | origin) + "\n" for alert in fresh), end="", flush=True)
