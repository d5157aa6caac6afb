"""The steps of provisioning one gateway's machines and endpoints. A plain run or a watch decides their order."""

import random
import time
from collections.abc import Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from enclavegw import Code, Failure, as_failure, warn
from enclavegw.site.model import Site
from enclavegw.tenant import channel, confirmation, settings, signed_status
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.history import History
from enclavegw.tenant.known_enclaves import KnownEnclaves
from enclavegw.tenant.manifest import new_version
from enclavegw.tenant.parallel import in_background
from enclavegw.tenant.policy import Policy, sign_policy
from enclavegw.tenant.remote import HostRole, Remote, logged_in
from enclavegw.tenant.retry import retry_while
from enclavegw.tenant.signed_status import SignedStatus
from enclavegw.tenant.targets import Target
from enclavegw.tenant.tenant_files import TenantFiles
from enclavegw.wire.codec import encode

GATEWAY_HEAD_START, CONFIRMATION_SECONDS, TURN_SECONDS, TAKEOVER_SECONDS = 3.0, 5.0, 5.0, 120.0  # seconds


@dataclass(frozen=True, eq=False)
class Revision:
    """One version of a gateway's policy. Both machines of a pair get the same, since an endpoint or a client
    that has seen one version refuses a gateway with a lower one."""

    site: Site
    policy: Policy
    trust: Trust  # with the measurements that the policy names


class HostReport(NamedTuple):
    """What a host says of its enclave, unverified."""

    role: HostRole
    enclave_id: int
    version: int  # 0 if it has no policy


class Delivery(NamedTuple):
    revision: Revision
    enclave_id: int
    summary: str  # of the enclave's evidence
    role: HostRole


def endless_upgrade() -> Failure:
    return Failure(
        f"the upgrade has not ended after {TAKEOVER_SECONDS:.0f} seconds, so the old build may still "
        "carry traffic under the old policy",
        Code.UNFINISHED,
    )


def _report(target: Target, delivery: Delivery) -> None:
    policy = delivery.revision.policy
    sealed = ", sealed" if policy.seal else ""
    line = f"{target}: provisioned with policy version {policy.version}{sealed}; {delivery.summary}\n"
    with suppress(BlockingIOError):  # the reader of a watch's output has stalled
        print(line, end="", flush=True)


class Provisioner:
    """A thread for each machine and each endpoint may use it at once."""

    def __init__(self, files: TenantFiles, site: Site) -> None:
        self._files, self._key, self._name = files, files.key, site.gateway_name
        self._known = KnownEnclaves(files.path, site.gateway_name)
        self.machines = Target.machines_of(files.tenant, self._name, site.host, site.label)
        self.history = History(files.path, files.key, site.gateway_name)

    def endpoints(self, revision: Revision) -> list[Target]:
        return [Target.of_endpoint(self._files.tenant, self._name, one) for one in revision.site.endpoints]

    def check_gateway(self) -> None:
        """Checks that one of the machines answers, and that the options accept its protection."""

        def attest(machine: Target) -> channel.Attestation:
            with machine.connect() as remote:
                return channel.attest(partial(remote.exchange, quote=False), machine.role)

        def check(machine: Target) -> None:
            with as_failure(Failure, f"{machine}: "):
                statement = retry_while(Code.NOT_READY, machine, lambda: attest(machine))
                self._files.read_trust().check_protection(statement.evidence.protection)

        checks = [in_background(check, one) for one in self.machines]
        if all(one.exception() for one in as_completed(checks)):
            checks[0].result()

    def ask_host(self, target: Target) -> HostReport:
        """It also learns of the last provisioning there. That of a new build counts only once it has taken over."""
        with target.connect() as remote:
            record = remote.log_in(self._key)
            if remote.role != HostRole.TAKING_OVER:
                self.history.learn(record)
            statement = channel.attest(partial(remote.exchange, quote=False), target.role)
        return HostReport(remote.role, statement.enclave_id, statement.version)

    def down_tunnels(self, machine: Target) -> list[str]:
        with logged_in(machine.port, machine.gateway, self._key) as remote:
            return remote.down_tunnels()

    def sign(self, site: Site, version: int) -> Revision:
        trust = self._files.read_trust()
        return Revision(site, sign_policy(replace(site, policy_version=version), self._key, trust), trust)

    def sign_next(self, site: Site, after: int = 0) -> Revision:
        revision = self.sign(site, site.policy_version or new_version(max(self.history.version, after)))
        for name in revision.policy.unpublished:
            warn(f"application {name} has changes that its clients get only by `enclavegw publish`")
        return revision

    def record(self, revision: Revision, by_watch: bool = False) -> bool:
        """Keeps the provisioning record, from which clients get the lowest version that they accept. Only a
        plain run may lower it. Returns false if a later record stays."""
        record = self.history.sign(revision.policy.version, revision.site)
        return self.history.keep(record, bool(revision.site.policy_version) and not by_watch, by_watch)

    def provision_machine(self, machine: Target, revision: Revision) -> Delivery:
        site, policy = revision.site, revision.policy
        if (epoch := self._known.epoch(self.machines)) > site.epoch:
            raise Failure(f"it has had epoch {epoch}, and this file has {site.epoch}; an epoch only rises")
        its_settings = settings.for_gateway(site, policy.rule_sets, self.history.sign(policy.version, site))
        delivery = self._deliver_in_turn(machine, revision, its_settings)
        self._known.raise_epoch(machine, site.epoch)
        return delivery

    def provision_endpoint(self, target: Target, revision: Revision) -> None:
        site, version = revision.site, revision.policy.version

        # An endpoint drops its SAs if it gets a new policy from us before it hears of it from the gateway.
        deadline = time.monotonic() + GATEWAY_HEAD_START
        while 0 < self.ask_host(target).version < version and time.monotonic() < deadline:
            time.sleep(0.05)
        its_settings = settings.for_endpoint(site, target.endpoint, self.history.sign(version, site))
        _report(target, self._deliver_in_turn(target, revision, its_settings))

    def _status(self, machine: Target, revision: Revision) -> SignedStatus:
        return signed_status.fetch(machine, self._key, self._name, revision.trust, revision.site.epoch)

    def look_for_replacements(self, machine: Target, revision: Revision) -> SignedStatus:
        status = self._status(machine, revision)
        found = machine, status.claims.enclave, status.gateway.esp_replacements, status.host_role
        if self._known.compare(*found) or self._known.awaits_outcome(machine):
            self._known.remember(*found)
        return status

    def _why_unconfirmed(self, machine: Target, delivery: Delivery) -> str | None:
        revision = delivery.revision
        try:
            status = self._status(machine, revision)
        except Failure as failure:
            return f"the other enclaves have not confirmed it: {failure}"
        if status.host_role == HostRole.TAKING_OVER:
            return "a new build is taking over, and the old one still carries the traffic"
        if status.claims.enclave != delivery.enclave_id or status.claims.serial < revision.policy.version:
            return "the other enclaves have not confirmed it: another EnclaveIKE answers for it"
        if status.claims.serial > revision.policy.version:
            return f"another run has since given it version {status.claims.serial}"
        self._known.remember(machine, delivery.enclave_id, status.gateway.esp_replacements, status.host_role)
        chained = [one.stage for one in revision.site.functions]
        return confirmation.why_unconfirmed(machine, self._key, status, chained)

    def confirm(self, machine: Target, delivery: Delivery) -> bool:
        """The receipt is EnclaveIKE's word alone, and the host could keep the policy from the other enclaves.
        Returns false if a new build has begun to take over meanwhile."""
        version, deadline = delivery.revision.policy.version, time.monotonic() + CONFIRMATION_SECONDS
        while reason := self._why_unconfirmed(machine, delivery):
            if machine.is_taking_over():
                return False
            if time.monotonic() > deadline:
                raise Failure(f"EnclaveIKE has policy version {version}, but {reason}", Code.UNFINISHED)
            time.sleep(0.25)
        _report(machine, delivery)
        return True

    def _send(self, remote: Remote, target: Target, revision: Revision, trust: Trust) -> Delivery:
        """The enclave is remembered first, since its host could keep the receipt to itself."""
        policy = revision.policy
        opened = channel.Channel(
            remote.exchange, self._key, target.role, policy.gateway, policy.signed_manifest, trust
        )
        self._known.remember(target, opened.enclave_id, 0, remote.role)
        if target.endpoint:
            provisions = b"" if target.arguments is None else encode(target.arguments, Sequence[str])
        else:
            provisions = policy.provisions
            if not opened.enclave.protected:
                self._known.expose(revision.site)
        opened.deliver(target.endpoint + target.tag, policy.seal, provisions, policy.version, policy.scope)
        return Delivery(revision, opened.enclave_id, opened.enclave.summary, remote.role)

    def _deliver_in_turn(self, target: Target, revision: Revision, its_settings: str) -> Delivery:
        """A plain run and a watch may come to one enclave at once, and it has one channel."""
        deadline = time.monotonic() + TURN_SECONDS
        while True:
            try:
                return retry_while(Code.QUOTING, target, lambda: self._deliver(target, revision, its_settings))
            except Failure as failure:
                if failure.code != Code.INTERRUPTED or time.monotonic() > deadline:
                    raise
            time.sleep(random.uniform(0.05, 0.5))

    def _deliver(self, target: Target, revision: Revision, its_settings: str) -> Delivery:
        policy, trust = revision.policy, target.trust(self._files.read_trust())
        with target.connect() as remote:
            remote.log_in(self._key, its_settings)

            # Only for clearer refusals: the enclave checks the version, and the handshake has its own evidence.
            statement = channel.attest(partial(remote.exchange, quote=False), target.role)
            trust.check_protection(statement.evidence.protection)
            if statement.evidence.report.measurement not in trust.accepted(target.role.enclave):
                trust.verify(channel.attest(remote.exchange, target.role).evidence)
            try:
                return self._send(remote, target, revision, trust)
            except Failure as failure:
                if failure.code == Code.OLD_CONFIGURATION:
                    raise Failure(
                        f"{failure} than `published` has; `enclavegw publish --force` mends that"
                    ) from None
                if failure.code != Code.OLD_VERSION or policy.version > statement.version:
                    raise
                raise Failure(
                    f"{failure} (it has version {statement.version}, and this is {policy.version}; "
                    "set a higher version under [policy])",
                    Code.OLD_VERSION,
                ) from None
