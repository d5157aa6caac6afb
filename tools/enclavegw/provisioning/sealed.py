"""The file in which an enclave's sealed state outlasts a restart. The host can read none of its secrets."""

import hashlib
import itertools
import json
import os
from dataclasses import dataclass
from pathlib import Path

from enclavegw import Failure, as_failure, inheritance
from enclavegw.transaction import Transaction

KIND, VERSION = "enclavegw sealed state", 1
MAX_FILE_BYTES = 100 << 20


@dataclass(frozen=True)
class SealedState:
    tenant: bytes
    gateway: str
    settings: str
    state: bytes  # sealed by the enclave
    record: bytes  # the tenant's encrypted record, whose key is in `state`

    def checksum(self) -> str:
        """Detects damage to the fields that the enclave does not check. It checks `state` and `record` itself."""
        parts = (self.tenant, self.gateway.encode(), self.settings.encode(), self.state, self.record)
        return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


class SealedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._refused = False
        self._deferred: list[SealedState | None] = []  # the last one counts

    def read(self, tenant: bytes, gateway: str) -> SealedState | None:
        try:
            if self.path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError
            content = json.loads(self.path.read_bytes())
            if content["kind"] == KIND and content["version"] != VERSION:
                raise Failure(f"expected format {VERSION}; it is from a later release")
            tenants, state, record = (bytes.fromhex(content[key]) for key in ("tenant", "state", "record"))
            sealed = SealedState(tenants, content["gateway"], content["settings"], state, record)
            if content["kind"] != KIND or content["sha256"] != sealed.checksum():
                raise ValueError
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Failure(f"it cannot be read: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise Failure("it is damaged") from None
        if sealed.tenant != tenant:
            raise Failure("it is another tenant's")
        if sealed.gateway != gateway:
            raise Failure(f"it is for gateway {sealed.gateway}")
        return sealed

    def refuse(self) -> None:
        """Marks the file as refused. It is then renamed instead of being replaced or deleted."""
        self._refused = True

    def _set_aside(self) -> None:
        if self._refused and self.path.exists():
            names = (self.path.with_name(f"{self.path.name}.refused-{number}") for number in itertools.count(1))
            self.path.rename(next(name for name in names if not name.exists()))
        self._refused = False

    def prepare(self, change: Transaction, sealed: SealedState | None) -> None:
        """Has the commit write the file, or remove it if `sealed` is None. During an upgrade the old build may
        still need its own file, so this one waits for `store_deferred`."""
        if inheritance.shared.is_set():
            change.on_commit(lambda: self._deferred.append(sealed))
        else:
            change.on_commit(self._deferred.clear)
            self._prepare(change, sealed)

    def store_deferred(self) -> None:
        if self._deferred:
            with Transaction() as change:
                self.prepare(change, self._deferred[-1])
                change.commit()

    def _prepare(self, change: Transaction, sealed: SealedState | None) -> None:
        change.on_commit(self._set_aside)
        if sealed is None:
            if self.path.exists():
                if not os.access(self.path.parent, os.W_OK):
                    raise Failure(f"cannot remove {self.path}, which would bring back the policy before")
                change.on_commit(lambda: None if self._refused else self.path.unlink(missing_ok=True))
            return
        content = {
            "kind": KIND,
            "version": VERSION,
            "tenant": sealed.tenant.hex(),
            "gateway": sealed.gateway,
            "settings": sealed.settings,
            "state": sealed.state.hex(),
            "record": sealed.record.hex(),
            "sha256": sealed.checksum(),
        }
        with as_failure(OSError, f"cannot write {self.path}: "):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        change.store(self.path, json.dumps(content).encode() + b"\n", secret=True)
