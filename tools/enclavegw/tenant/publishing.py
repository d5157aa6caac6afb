"""Signing an application's configuration, and keeping it where the admission service finds it."""

import hashlib
import hmac
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure, files
from enclavegw.site import stages
from enclavegw.site.applications import MAX_APPLICATION_MEASUREMENTS
from enclavegw.site.model import Application, Clients, Site
from enclavegw.tenant import configuration
from enclavegw.tenant.configuration import PublishedConfiguration, PublishedPlan, title_of
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.keys import raw
from enclavegw.tenant.manifest import encode_measurements, new_version, sign_manifest
from enclavegw.tenant.measurement import PROGRAMS
from enclavegw.tenant.rule_set import Rules, derive
from enclavegw.wire import client as wire
from enclavegw.wire.address import Address
from enclavegw.wire.channel import CertificateScope
from enclavegw.wire.codec import U16, encode
from enclavegw.wire.policy import ConfigurationDeadline

AcceptedMeasurements = Callable[[str], Sequence[bytes]]  # gives an enclave's measurements


def path_of(clients: Clients, application: str) -> Path:
    return clients.folder / f"{application}.config"


def application_secret(key: Ed25519PrivateKey, title: str, scope: CertificateScope) -> bytes:
    return derive(key, "application", title, scope)


def stage_secret(key: Ed25519PrivateKey, title: str, stage_title: str, scope: CertificateScope) -> bytes:
    return hmac.digest(application_secret(key, title, scope), stage_title.encode(), "sha256")


def program_measurements(accepted: AcceptedMeasurements, program: str, user: str) -> Sequence[bytes]:
    if found := accepted(PROGRAMS + program):
        return found
    raise Failure(
        f"{user}: the measurements that are trusted name no program {program}; `enclavegw measure` lists a "
        "build's, of which the simulated ones count only with --accept-simulated"
    )


def measurements_of(application: Application, accepted: AcceptedMeasurements) -> list[bytes]:
    user = f"application {application.name}"
    built = (one for program in application.programs for one in program_measurements(accepted, program, user))
    if len(found := sorted({*built, *application.measurements})) > MAX_APPLICATION_MEASUREMENTS:
        raise Failure(f"{user}: expected at most {MAX_APPLICATION_MEASUREMENTS} measurements")
    return found


class ConfigurationDraft:
    """One application's configuration as the site file now has it, beside the one that was last published."""

    def __init__(self, site: Site, application: Application, key: Ed25519PrivateKey, trust: Trust) -> None:
        accepted, scope = trust.accepted, trust.scope(site.epoch)
        self.path, self._key = path_of(site.clients, application.name), key
        self._application, self._title = application, title_of(application.name, site.gateway_name)
        programs = measurements_of(application, accepted)
        self._measurements: list[Sequence[bytes]] = [programs, [], accepted("function")]
        self._rules, planned = [], []
        for function in (site.client_functions[name] for name in application.chain):
            stage, title = function.stage, stages.title(function.stage, self._title)
            self._rules.append(
                Rules.of(key, title, function.rules, scope, stage_secret(key, self._title, title, scope))
            )
            planned.append(
                wire.PlannedStage(stage.name, title, stage.capacity, Address.ipv4(stages.address(stage)))
            )
        self._plan = wire.Plan(planned, application.inspect_once)
        parts = [encode(self._plan), *(one.digest for one in self._rules), encode_measurements(self._measurements)]
        self._content_digest = hashlib.sha256(b"".join(parts) + encode(application.encrypt_rules)).digest()
        self.published = self._read()

    def _read(self) -> PublishedConfiguration | None:
        if not self.path.exists():
            return None
        try:
            content = files.read_bytes(self.path, configuration.MAX_BYTES)
            return configuration.read(content, raw(self._key.public_key()), self._title)
        except ValueError as error:
            raise Failure(f"{self.path}: {error}; move it away, and run `enclavegw publish`") from None

    @property
    def changed(self) -> bool:
        return self.published.content_digest != self._content_digest if self.published else bool(self._rules)

    def _deadlines(self, version: int, grace: float) -> list[ConfigurationDeadline]:
        """Adds this version's deadline. A later grace period never extends an earlier one. Redundant deadlines are
        dropped."""
        now = time.time()
        every = [*(self.published.deadlines if self.published else ())]
        every.append(ConfigurationDeadline(version, math.ceil(now + grace) if grace else int(now)))
        return [
            one
            for index, one in enumerate(every)
            if all(later > max(one.time, now) for _, later in every[index + 1 :])
        ]

    def sign(self, grace: float | None) -> tuple[bytes, int, float]:
        """Returns the file's content, its version and its grace period. The first configuration gets no grace
        period by default."""
        if self._rules and not self._measurements[-1]:
            raise Failure("the measurements name no function's enclave; `enclavegw measure` writes them anew")
        grace = grace if grace is not None else self._application.grace if self.published else 0
        version = new_version(self.published.version if self.published else 0)
        rule_sets = [
            one.stored(self._key, version, self._measurements[-1], self._application.encrypt_rules)
            for one in self._rules
        ]
        plan = encode(PublishedPlan(self._plan, self._deadlines(version, grace), self._content_digest))
        plan += b"".join(hashlib.sha256(one).digest() for one in rule_sets)
        signed = sign_manifest(self._key, version, self._title, self._measurements, hashlib.sha256(plan).digest())
        header = configuration.LABEL + encode(configuration.FORMAT, U16) + raw(self._key.public_key())
        content = header + encode(wire.Configuration(signed, plan)) + b"".join(map(encode, rule_sets))
        if len(content) > configuration.MAX_BYTES:
            raise Failure(f"application {self._application.name}: its rules come to over 48 MB once compiled")
        return content, version, grace
