"""Provisioning a tenant's gateway and its endpoints."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Code, Failure, as_failure, say, warn
from enclavegw.site import peer_names
from enclavegw.site.model import Site
from enclavegw.site.reader import read_site
from enclavegw.tenant import channel, confirmation, exposure, settings, signed_status
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.history import History
from enclavegw.tenant.keys import raw
from enclavegw.tenant.known_enclaves import KnownEnclaves
from enclavegw.tenant.manifest import new_version
from enclavegw.tenant.policy import Policy, sign_policy
from enclavegw.tenant.quote_retry import retry_while_quoting
from enclavegw.tenant.remote import Remote, logged_in
from enclavegw.tenant.signed_status import SignedStatus
from enclavegw.tenant.targets import Target, on_each
from enclavegw.wire.channel import Role
from enclavegw.wire.codec import encode

GATEWAY_HEAD_START, CONFIRMATION_SECONDS = 3.0, 5.0  # seconds
SEAL_WARNING = (
    "with seal = true, the host can restart an enclave from any state that it has kept, and so bring back an "
    "older policy and its credentials; to withdraw a credential, change it on the peer too"
)


def _report(target: Target, policy: Policy, opened: channel.Channel) -> None:
    sealed = ", sealed" if policy.seal else ""
    line = f"{target}: provisioned with policy version {policy.version}{sealed}; {opened.enclave.summary}\n"
    with suppress(BlockingIOError):  # the reader of a watch's output has stalled
        print(line, end="", flush=True)


class Provisioner:
    """Delivers `site`, which holds the files as they were when the Provisioner was made."""

    def __init__(
        self,
        path: Path,
        key: Ed25519PrivateKey,
        read_trust: Callable[[], Trust],
        accept_weak_keys: bool,
        lookup_timeout: float = peer_names.LONG_TIMEOUT,
    ) -> None:
        self._path, self._key, self._read_trust, self._accept_weak_keys = path, key, read_trust, accept_weak_keys
        self._tenant = raw(key.public_key())
        self._warned: set[str] = set()
        site = self.read(lookup_timeout)
        self._known = KnownEnclaves(path, site.gateway_name)
        self.site = self.accept(site)
        self.history = History(path, key, self.site.gateway_name)
        self.in_force: tuple[Site, Policy] | None = None  # at the gateway
        self.unconfirmed: channel.Channel | None = None  # by which that policy went, until `confirm` succeeds

    def once(self) -> None:
        """Provisions the gateway first, since an endpoint refuses a gateway whose policy is older than its own."""
        for last_try in (False, True):
            with as_failure(Failure, "gateway: "):
                policy = self.provision_gateway()
            try:
                try:
                    with as_failure(Failure, "gateway: "):
                        self.confirm()
                finally:  # EnclaveIKE has the policy, and may have dropped the endpoints' certificates
                    on_each(self.endpoints(), self.provision_endpoint)
                return
            except Failure:
                if last_try or self.site.policy_version or self.history.version <= policy.version:
                    raise
                say("an endpoint has a later version, so all are provisioned again above that")

    def check_gateway(self) -> None:
        """Checks that the gateway answers, and that the options accept its protection."""
        with as_failure(Failure, "gateway: "):
            with self.gateway().connect() as remote:
                statement = channel.attest(partial(remote.exchange, quote=False), Role.IKE)
            self._read_trust().check_protection(statement.evidence.protection)

    def version_at(self, target: Target) -> int:
        """Returns the policy version that the target's host reports, unverified. It is 0 if there is no policy."""
        with target.connect() as remote:
            self.history.learn(remote.log_in(self._key))
            return channel.attest(partial(remote.exchange, quote=False), target.role).version

    def down_tunnels(self) -> list[str]:
        with logged_in(self.gateway().port, self._key) as remote:
            return remote.down_tunnels()

    def read(self, lookup_timeout: float = peer_names.SHORT_TIMEOUT) -> Site:
        return read_site(self._path, self._tenant, lookup_timeout)

    def accept(self, site: Site) -> Site:
        """Raises Failure for a risk in the site that the options do not accept, and warns of the others."""
        trust = self._read_trust()
        if site.guessable_keys and not self._accept_weak_keys:
            raise Failure(
                f"{site.guessable_keys[0]}: the key could be guessed, and the host can try guesses offline; "
                "`enclavegw keygen --psk FILE` makes a good one, and --accept-weak-keys accepts this"
            )
        tokenless = [
            f"endpoint {one.name} has no token_file, so whoever answers at its address, the host too, could take "
            "its place and read its traffic; `enclavegw keygen --psk FILE` "
            "makes a token, for this machine and the VM"
            for one in site.endpoints
            if not one.token
        ][:1]
        if tokenless and not trust.accept_simulated:
            raise Failure(tokenless[0])
        if not (trust.accept_simulated or self._accept_weak_keys) and (name := self._known.exposed_tunnel(site)):
            raise Failure(
                f"tunnel {name}: its key has been given to a simulated enclave, whose host could read it; "
                "make a new one, or give --accept-weak-keys"
            )
        for warning in (*site.warnings, *tokenless, *([SEAL_WARNING] if site.seal else [])):
            if warning not in self._warned:
                self._warned.add(warning)
                warn(warning)
        actions = {one.name: one.action for one in site.tunnels}
        for line in exposure.describe(actions, site.endpoints, site.clients.applications):
            if line not in self._warned:
                self._warned.add(line)
                say(line)
        return site

    def gateway(self) -> Target:
        assert self.site.host.provisioning is not None
        return Target(self.site.host.provisioning.address, self._tenant)

    def endpoints(self) -> list[Target]:
        return [
            Target.of_endpoint(self._tenant, one) for one in (self.in_force[0].endpoints if self.in_force else ())
        ]

    def sign(self, site: Site, version: int) -> Policy:
        return sign_policy(replace(site, policy_version=version), self._key, self._read_trust())

    def provision_gateway(self) -> Policy:
        site = self.site
        if (epoch := self._known.epoch(self.gateway())) > site.epoch:
            raise Failure(f"it has had epoch {epoch}, and this file has {site.epoch}; an epoch only rises")
        self.version_at(self.gateway())
        policy = self.sign(site, site.policy_version or new_version(self.history.version))
        for name in policy.unpublished:
            warn(f"application {name} has changes that its clients get only by `enclavegw publish`")
        record = self.history.sign(policy.version, site)
        its_settings = settings.for_gateway(site, policy.rule_sets, record)
        try:
            self.unconfirmed = retry_while_quoting(lambda: self._deliver(self.gateway(), policy, its_settings))
        except Failure as failure:
            if failure.code == Code.UNFINISHED:
                self.history.keep(record)
            raise
        self.history.keep(record)
        self.in_force = site, policy
        self._known.raise_epoch(self.gateway(), site.epoch)
        return policy

    def provision_endpoint(self, target: Target) -> None:
        assert self.in_force is not None
        site, policy = self.in_force

        # An endpoint drops its SAs if it gets a new policy from us before it hears of it from the gateway.
        deadline = time.monotonic() + GATEWAY_HEAD_START
        while 0 < self.version_at(target) < policy.version and time.monotonic() < deadline:
            time.sleep(0.05)
        its_settings = settings.for_endpoint(site, target.endpoint, self.history.sign(policy.version, site))
        _report(target, policy, retry_while_quoting(lambda: self._deliver(target, policy, its_settings)))

    def _status(self) -> SignedStatus:
        site = self.site
        return signed_status.fetch(self.gateway(), self._key, site.gateway_name, self._read_trust(), site.epoch)

    def look_for_replacements(self) -> None:
        status = self._status()
        found = self.gateway(), status.claims.enclave, status.gateway.esp_replacements
        if self._known.compare(*found):
            self._known.remember(*found)

    def _why_unconfirmed(self, policy: Policy, enclave_id: int) -> str | None:
        try:
            status = self._status()
        except Failure as failure:
            return f"the other enclaves have not confirmed it: {failure}"
        if status.claims.enclave != enclave_id or status.claims.serial < policy.version:
            return "the other enclaves have not confirmed it: another EnclaveIKE answers for it"
        self._known.remember(self.gateway(), enclave_id, status.gateway.esp_replacements)
        chained = [one.stage for one in self.site.functions]
        return confirmation.why_unconfirmed(self.gateway(), self._key, status, chained)

    def confirm(self) -> None:
        """The receipt is EnclaveIKE's word alone, and the host could keep the policy from the other enclaves."""
        assert self.in_force is not None and self.unconfirmed is not None
        policy, deadline = self.in_force[1], time.monotonic() + CONFIRMATION_SECONDS
        while reason := self._why_unconfirmed(policy, self.unconfirmed.enclave_id):
            if time.monotonic() > deadline:
                raise Failure(f"EnclaveIKE has policy version {policy.version}, but {reason}", Code.UNFINISHED)
            time.sleep(0.25)
        _report(self.gateway(), policy, self.unconfirmed)
        self.unconfirmed = None

    def _send(self, remote: Remote, target: Target, policy: Policy, trust: Trust) -> channel.Channel:
        """The enclave is remembered first, since its host could keep the receipt to itself."""
        opened = channel.Channel(
            remote.exchange, self._key, target.role, policy.gateway, policy.signed_manifest, trust
        )
        self._known.remember(target, opened.enclave_id)
        if target.endpoint:
            provisions = b"" if target.arguments is None else encode(target.arguments, Sequence[str])
        else:
            provisions = policy.provisions
            if not opened.enclave.protected:
                self._known.expose(self.site)
        opened.deliver(target.endpoint + target.tag, policy.seal, provisions, policy.version, policy.scope)
        return opened

    def _deliver(self, target: Target, policy: Policy, its_settings: str) -> channel.Channel:
        trust = target.trust(self._read_trust())
        with target.connect() as remote:
            remote.log_in(self._key, its_settings)

            # Only for clearer refusals: the enclave checks the version, and the handshake has its own evidence.
            statement = channel.attest(partial(remote.exchange, quote=False), target.role)
            trust.check_protection(statement.evidence.protection)
            if statement.evidence.report.measurement not in trust.accepted(target.role.enclave):
                trust.verify(channel.attest(remote.exchange, target.role).evidence)
            try:
                return self._send(remote, target, policy, trust)
            except Failure as failure:
                if failure.code == Code.OLD_CONFIGURATION:
                    raise Failure(
                        f"{failure} than `published` has; `enclavegw publish --force` mends that"
                    ) from None
                if failure.code != Code.OLD_VERSION or policy.version > statement.version:
                    raise
                raise Failure(
                    f"{failure} (it has version {statement.version}, and this is {policy.version}; "
                    "set a higher version under [policy])"
                ) from None
