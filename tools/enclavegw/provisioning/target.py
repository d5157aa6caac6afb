"""The host's side of an enclave that one tenant may provision: a gateway's EnclaveIKE, or an endpoint's enclave."""

import json
import threading
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from enclavegw import Code, Failure, one_line, say, warn
from enclavegw.provisioning.sealed import SealedFile, SealedState
from enclavegw.site.model import Tenant
from enclavegw.tenant.channel import owner_in
from enclavegw.tenant.settings import inside_address
from enclavegw.transaction import Transaction
from enclavegw.wire.channel import MessageType, Receipt
from enclavegw.wire.codec import Reader, encode

MAX_RECORD_LENGTH = 1000

Settings = TypeVar("Settings")


class NotStarted(ConnectionError):
    """The router runs, and its enclave does not yet. The message says why."""


class ProvisioningTarget(ABC, Generic[Settings]):
    """Each policy comes with settings for the host, such as routes. `Settings` is their parsed form."""

    def __init__(
        self, title: str, tenant: Tenant, file: SealedFile, endpoint: str = "", token: bytes = b""
    ) -> None:
        self.title, self.tenant, self.endpoint, self.token = title, tenant.public_key, endpoint, token
        self.record = ""  # the tenant's signed record of the provisioning that is in force
        self.gateway, self._inside = tenant.gateway_name, inside_address(tenant.network)
        self._file = file
        self._receive_lock, self._lock = threading.Lock(), threading.Lock()
        self._awaiting_tenant = False

    @abstractmethod
    def _to_enclave(self, message: bytes, settings: str | None = None) -> bytes:
        """Raises Failure for a refusal, and OSError while the enclave's process is not there."""

    @abstractmethod
    def _parse_settings(self, settings: str) -> Settings: ...

    @abstractmethod
    def _begin_change(self, parsed: Settings) -> AbstractContextManager[Transaction]: ...

    @abstractmethod
    def _prepare(self, change: Transaction, parsed: Settings) -> None:
        """Prepares the host for the settings. The commit's steps run before the enclave takes the policy."""

    def _finish(self, parsed: Settings) -> None:
        """Runs after the enclave has taken the policy."""

    def _confirm(self, parsed: Settings) -> None:
        """Runs before the tenant is told that its policy is in force."""

    def check_hello(self, hello: bytes) -> None:
        """Checks the tenant and the gateway, which an enclave pins for life. The login alone is not enough, since a
        connection can be hijacked after it."""
        tenant, gateway = owner_in(hello)
        if tenant != self.tenant:
            raise Failure("the hello is from another tenant")
        if gateway != self.gateway:
            raise Failure(f"expected a policy for gateway {self.gateway}; compare outside_address in the two files")

    def report(self, stage: str, query: bytes) -> bytes:
        raise Failure("it has no functions")

    def signed_status(self, nonce: bytes, with_tunnels: bool) -> bytes:
        return self._to_enclave(MessageType.STATUS + nonce)

    def down_tunnels(self) -> list[str]:
        return []

    def exchange(self, message: bytes, settings: str = "") -> bytes:
        if not message.startswith((MessageType.PROOF, MessageType.RECORD)):
            return self._to_enclave(message)
        # A proof would end the channel of a policy in mid-change, and a tenant must not fill the port's threads.
        if not self._receive_lock.acquire(blocking=False):
            raise Failure("not ready: it is taking another policy", Code.INTERRUPTED)
        try:
            if message.startswith(MessageType.RECORD):
                return self._take_record(message, settings)
            return self._to_enclave(message)
        finally:
            self._receive_lock.release()

    def _take_record(self, message: bytes, settings: str) -> bytes:
        with self._lock:
            parsed = self._parse_settings(settings)
            if json.loads(settings).get("inside_address") != self._inside:
                raise Failure(
                    f"its site file has {self._inside} as the gateway's inside address, and yours has not"
                )
            with self._begin_change(parsed) as change:
                state = self._to_enclave(MessageType.DRY_RUN + message, settings)
                sealed = SealedState(self.tenant, self.gateway, settings, state, message) if state else None
                self._file.prepare(change, sealed)
                self._prepare(change, parsed)
                change.commit()
                receipt = Reader(self._to_enclave(message, settings)).get(Receipt)
                self._on_provisioned(settings, parsed, "has been provisioned")
            self._confirm(parsed)
            return encode(Receipt(receipt.reply, sealed_state=b""))

    def _on_provisioned(self, settings: str, parsed: Settings, message: str) -> None:
        self._awaiting_tenant, self.record = False, str(json.loads(settings).get("record", ""))[:MAX_RECORD_LENGTH]
        say(f"{self.title} {message}")
        self._finish(parsed)

    def restore(self) -> None:
        """Gives the sealed state to an enclave that has no policy. A refused file is kept, and not tried again."""
        if self._awaiting_tenant or self._receive_lock.locked():
            return
        with self._lock:
            try:
                if sealed := self._file.read(self.tenant, self.gateway):
                    parsed = self._parse_settings(sealed.settings)
                    with self._begin_change(parsed) as change:
                        self._prepare(change, parsed)
                        self._to_enclave(
                            MessageType.RESTORE + encode(sealed.state) + sealed.record, sealed.settings
                        )
                        change.commit()
                        self._on_provisioned(sealed.settings, parsed, f"is restored from {self._file.path}")
                    return
            except Failure as failure:
                if failure.code == Code.HAS_POLICY:  # the tenant is just now provisioning it
                    return
                if failure.code in (Code.NOT_READY, Code.IO_ERROR, Code.UNFINISHED):  # the file is not the cause
                    raise
                self._file.refuse()
                warn(f"{self._file.path} is refused, and kept: {one_line(failure)}")
            self._awaiting_tenant = True
            say(f"{self.title} is waiting for `enclavegw provision`")
