"""What the tenant remembers of the enclaves that it has provisioned, in a file beside the site file.

No enclave can show that an earlier one has ended. So the tenant is told whenever one takes another's place."""

import hashlib
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from enclavegw import Failure, expiry, files, warn
from enclavegw.site.model import Credentials, Site
from enclavegw.storing import folder_locked, store
from enclavegw.tenant.remote import HostRole
from enclavegw.tenant.targets import Target

VERSION, ENDING = 1, ".enclaves"
IF_NO_RESTART = {
    "EnclaveIKE": "the earlier one may still run, with its policy, credentials and SAs. Then change the pre-shared "
    "keys at the peers or have them revoke our certificate, delete this gateway's IKE SAs there, raise epoch under "
    "[policy], and restart the clients",
    "EnclaveESP": "the earlier one may still carry traffic, under SAs that your policy no longer allows. Then "
    "delete this gateway's IKE SAs at the peers, and restart the clients",
    "enclave": "the earlier one may still run. Then give the endpoint a new token, and provision again",
}


@dataclass(frozen=True)
class Known:
    enclave_id: int
    provisioned: int  # last, in seconds since 1970
    replacements: int = 0
    esp_replacements: int = 0  # as its EnclaveIKE last counted them
    epoch: int = 0
    successor: int = 0  # a new build's enclave, which has been provisioned while this one still runs


def _replaced(target: Target, enclave: str, known: Known, count: int) -> str:
    return (
        f"{target}: its {enclave} has been replaced since {expiry.spell(known.provisioned)} ({count} in all). "
        f"A restart does that. If there was none, {IF_NO_RESTART[enclave]}"
    )


def _succeeded(target: Target) -> str:
    return (
        f"{target}: its host says that a new build is taking over, so a second EnclaveIKE is provisioned. "
        f"An upgrade does that, and then ends one of the two. If there is none, {IF_NO_RESTART['EnclaveIKE']}"
    )


def _fingerprint(credentials: Credentials) -> Iterator[str]:
    key, form = (
        credentials.private_key,
        (serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo),
    )
    public_key = key.public_key().public_bytes(*form) if key else b""
    for one in filter(None, (credentials.shared_key, credentials.ppk, public_key)):
        yield hashlib.sha256(b"enclavegw exposed credential" + one).hexdigest()[:32]


class KnownEnclaves:
    """The file is read for each use, since a watch and a plain `provision` share it."""

    def __init__(self, site_file: Path, gateway: str) -> None:
        self._path, self._gateway = site_file.with_name(f".{site_file.name}{ENDING}"), gateway
        self._lock, self._warned = threading.Lock(), False
        self._enclaves: dict[str, Known] = {}
        self._exposed: set[str] = set()

    def _read(self) -> None:
        if self._warned or not self._path.exists():
            return
        try:
            content = json.loads(files.read_bytes(self._path))
            if content["version"] != VERSION:
                raise Failure(f"{self._path}: expected format {VERSION}; it is from a later release")
            self._enclaves = {
                name: Known(**{field: int(value) for field, value in its.items()})
                for name, its in content["enclaves"].items()
            }
            self._exposed = set(map(str, content["exposed"]))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise Failure(
                f"{self._path} is damaged; delete it, to forget which enclaves were provisioned"
            ) from None

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock, folder_locked(self._path.parent):
            self._read()
            yield
            enclaves = {name: asdict(one) for name, one in self._enclaves.items()}
            content = {"version": VERSION, "enclaves": enclaves, "exposed": sorted(self._exposed)}
            try:
                store(self._path, json.dumps(content, indent=1).encode() + b"\n", secret=True)
            except OSError as error:
                if not self._warned:
                    warn(f"cannot write {self._path}: {error.strerror}; a later run cannot notice a new enclave")
                self._warned = True

    def _name(self, target: Target) -> str:
        """Each machine of a pair has an enclave of its own. The name stays when a gateway gets another label,
        or gets a second machine."""
        return f"{self._gateway} {replace(target, label='', machine=target.machine if target.machine > 1 else 0)}"

    def _differences(self, target: Target, enclave_id: int, esp_replacements: int, taking_over: bool) -> list[str]:
        if (known := self._enclaves.get(self._name(target))) is None:
            return []
        if enclave_id == known.enclave_id:
            replaced = esp_replacements > known.esp_replacements
            return [_replaced(target, "EnclaveESP", known, esp_replacements)] if replaced else []
        if known.successor and enclave_id == known.successor:  # the tenant has been told of it
            return [_replaced(target, "EnclaveESP", known, esp_replacements)] if esp_replacements else []
        if taking_over and not target.endpoint:
            return [_succeeded(target)]
        return [_replaced(target, "enclave" if target.endpoint else "EnclaveIKE", known, known.replacements + 1)]

    def compare(self, target: Target, enclave_id: int, esp_replacements: int, role: HostRole) -> list[str]:
        """Returns a warning for what has been replaced since the last provisioning."""
        with self._lock:
            self._read()
            return self._differences(target, enclave_id, esp_replacements, role == HostRole.TAKING_OVER)

    def remember(self, target: Target, enclave_id: int, esp_replacements: int, role: HostRole) -> None:
        """Warns of what has been replaced. The host's role changes only the wording, so each further enclave
        causes one warning. An upgrade may end with either of its two enclaves, and the other is then forgotten."""
        name, taking_over = self._name(target), role == HostRole.TAKING_OVER and not target.endpoint
        with self._changing():
            warn(*self._differences(target, enclave_id, esp_replacements, taking_over))
            known = self._enclaves.get(name) or Known(enclave_id, 0)
            if known.enclave_id != enclave_id and taking_over:
                self._enclaves[name] = replace(known, successor=enclave_id)
                return
            if known.enclave_id != enclave_id:
                known = Known(enclave_id, 0, known.replacements + 1, 0, known.epoch)
            most = max(known.esp_replacements, esp_replacements)
            self._enclaves[name] = replace(known, provisioned=int(time.time()), esp_replacements=most, successor=0)

    def awaits_outcome(self, target: Target) -> bool:
        """Says whether an upgrade has begun there, and no run has yet seen which enclave stays."""
        with self._lock:
            self._read()
            known = self._enclaves.get(self._name(target))
            return bool(known and known.successor)

    def epoch(self, machines: list[Target]) -> int:
        """Returns the highest that has been provisioned to any of them. A fresh enclave knows of none."""
        with self._lock:
            self._read()
            found = (self._enclaves.get(self._name(one)) for one in machines)
            return max((known.epoch for known in found if known), default=0)

    def raise_epoch(self, target: Target, epoch: int) -> None:
        with self._changing():
            known = self._enclaves[self._name(target)]
            self._enclaves[self._name(target)] = replace(known, epoch=max(known.epoch, epoch))

    def expose(self, site: Site) -> None:
        """Notes that a host can read the site's credentials."""
        with self._changing():
            self._exposed.update(one for tunnel in site.tunnels for one in _fingerprint(tunnel.credentials))

    def exposed_tunnel(self, site: Site) -> str | None:
        """Returns a tunnel with a credential that a host could read, under any site file in this folder."""
        exposed: set[str] = set()
        for path in self._path.parent.glob(f".*{ENDING}"):
            (other := KnownEnclaves(path.with_name(path.name[1:].removesuffix(ENDING)), ""))._read()
            exposed |= other._exposed
        tunnels = site.tunnels if exposed else ()
        return next((one.name for one in tunnels if exposed.intersection(_fingerprint(one.credentials))), None)
