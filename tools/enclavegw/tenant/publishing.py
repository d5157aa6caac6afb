"""Signing an application's configuration, and keeping it where the admission service finds it."""

import hashlib
import hmac
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure
from enclavegw.site import files, stages
from enclavegw.site.applications import MOST_MEASUREMENTS
from enclavegw.site.model import Application, Clients, Site
from enclavegw.tenant import configuration
from enclavegw.tenant.configuration import Configuration, Deadline, title_of
from enclavegw.tenant.keys import raw
from enclavegw.tenant.manifest import new_version, sign_manifest
from enclavegw.tenant.measurement import PROGRAMS
from enclavegw.tenant.record import address, counted, integer, listed
from enclavegw.tenant.rule_set import Rules, derive

Named = Callable[[str], Sequence[bytes]]  # gives an enclave's measurements


def path_of(clients: Clients, application: str) -> Path:
    return clients.folder / f"{application}.config"


def application_secret(key: Ed25519PrivateKey, title: str) -> bytes:
    return derive(key, "application", title)


def stage_secret(key: Ed25519PrivateKey, title: str, stage_title: str) -> bytes:
    return hmac.digest(application_secret(key, title), stage_title.encode(), "sha256")


def program_measurements(named: Named, program: str, user: str) -> Sequence[bytes]:
    if found := named(PROGRAMS + program):
        return found
    raise Failure(
        f"{user}: the measurements that are trusted name no program {program}; `enclavegw measure` lists a "
        "build's, of which the simulated ones count only with --accept-simulated"
    )


def measurements_of(application: Application, named: Named) -> list[bytes]:
    user = f"application {application.name}"
    built = (one for program in application.programs for one in program_measurements(named, program, user))
    if len(found := sorted({*built, *application.measurements})) > MOST_MEASUREMENTS:
        raise Failure(f"{user}: expected at most {MOST_MEASUREMENTS} measurements")
    return found


class Draft:
    """What the site file now says of one application, beside what was last published."""

    def __init__(self, site: Site, application: Application, key: Ed25519PrivateKey, named: Named) -> None:
        self.path, self._key = path_of(site.clients, application.name), key
        self._application, self._title = application, title_of(application.name, site.outside.address.ip)
        self._measurements: list[Sequence[bytes]] = [measurements_of(application, named), [], named("function")]
        self._rules, planned = [], []
        for function in (site.client_functions[name] for name in application.chain):
            stage, title = function.stage, stages.title(function.stage, self._title)
            self._rules.append(Rules.of(key, title, function.rules, stage_secret(key, self._title, title)))
            names = counted(stage.name.encode()) + counted(title.encode())
            planned.append(names + integer(stage.capacity, 4) + address(stages.address(stage)))
        self._plan = listed(planned) + bytes([application.inspect_once])
        parts = [self._plan, *(one.digest for one in self._rules), *map(listed, self._measurements)]
        self._essence = hashlib.sha256(b"".join(parts) + bytes([application.encrypt_rules])).digest()
        self.published = self._read()

    def _read(self) -> Configuration | None:
        if not self.path.exists():
            return None
        try:
            content = files.read_bytes(self.path, configuration.MOST_BYTES)
            return configuration.read(content, raw(self._key.public_key()), self._title)
        except ValueError as error:
            raise Failure(f"{self.path}: {error}; move it away, and run `enclavegw publish`") from None

    @property
    def changed(self) -> bool:
        return self.published.essence != self._essence if self.published else bool(self._rules)

    def _deadlines(self, version: int, grace: float) -> list[Deadline]:
        """No later grace lengthens an earlier one. Those that another makes needless are left out."""
        now = time.time()
        every = [*(self.published.deadlines if self.published else ())]
        every.append((version, math.ceil(now + grace) if grace else int(now)))
        return [
            one
            for index, one in enumerate(every)
            if all(later > max(one[1], now) for _, later in every[index + 1 :])
        ]

    def sign(self, grace: float | None) -> tuple[bytes, int, float]:
        """The file, its version and its grace. Unless one is given, having had no chain at all earns none."""
        if self._rules and not self._measurements[-1]:
            raise Failure("the measurements name no function's enclave; `enclavegw measure` writes them anew")
        grace = grace if grace is not None else self._application.grace if self.published else 0
        version = new_version(self.published.version if self.published else 0)
        rule_sets = [
            one.stored(self._key, version, self._measurements[-1], self._application.encrypt_rules)
            for one in self._rules
        ]
        plan = self._plan + configuration.encode_deadlines(self._deadlines(version, grace)) + self._essence
        plan += b"".join(hashlib.sha256(one).digest() for one in rule_sets)
        signed = sign_manifest(self._key, version, self._title, self._measurements, hashlib.sha256(plan).digest())
        heading = configuration.LABEL + integer(configuration.FORMAT, 2) + raw(self._key.public_key())
        content = heading + signed + counted(plan) + b"".join(map(counted, rule_sets))
        if len(content) > configuration.MOST_BYTES:
            raise Failure(f"application {self._application.name}: its rules come to over 48 MB once compiled")
        return content, version, grace
