"""The client's side of the admission protocol. Nothing that it receives is trusted until the enclave checks it."""

import base64
import hashlib
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import IPv4Address

from enclavegw import Code, Failure, admission_protocol, as_failure, one_line, values
from enclavegw.port_protocol import Lines, binary
from enclavegw.provisioning.quoting import Quoter, exchange_quoted, reply_line
from enclavegw.site.model import Stage
from enclavegw.tenant import configuration
from enclavegw.tenant.channel import owner_in
from enclavegw.wire.channel import MessageType

CONNECT_SECONDS = 5.0


class Unreachable(Failure):
    """The admission service cannot be reached now, and a later try may succeed."""


class Busy(Unreachable):
    """The admission service has reached its limit of connections."""


@dataclass(frozen=True)
class Admission:
    application: str
    title: str
    client: str


class AdmissionClient:
    gateway: IPv4Address  # once it has been reached

    def __init__(self, port: values.Port, tenant: bytes) -> None:
        self._port, self._tenant = port, tenant

    @contextmanager
    def _connect(self, seconds: float = admission_protocol.ADMIT_SECONDS) -> Iterator[Lines]:
        try:
            with socket.create_connection((self._port.host, self._port.number), CONNECT_SECONDS) as connection:
                lines = Lines(connection, 2 * configuration.MAX_BYTES)
                lines.allow(seconds)
                self._read_greeting(lines)
                yield lines
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            kind = Busy if isinstance(error, ConnectionResetError | BrokenPipeError) else Unreachable
            raise kind(f"no answer from the admission service at {self._port}: {cause}") from None

    def _read_greeting(self, lines: Lines) -> None:
        try:
            greeting = lines.receive()
        except Failure:
            greeting = {}
        if not admission_protocol.GREETING.items() <= self._checked(greeting).items():
            raise Failure(f"{self._port} is not an admission service of this release")
        if (tenant := binary(greeting, "tenant", 32)) != self._tenant:
            raise Failure(
                f"the admission service is another tenant's, with the key {values.spell_public_key(tenant)}"
            )
        try:
            self.gateway = values.address(greeting.get("gateway"))
        except ValueError as error:
            raise Failure(f"the admission service names no gateway: {one_line(error)}") from None

    @staticmethod
    def _checked(line: dict[str, str]) -> dict[str, str]:
        if "error" in line:
            kind = Unreachable if line.get("code") == Code.NOT_READY else Failure
            raise kind(f"the admission service refuses: {one_line(line['error'])}")
        return line

    def _relay(self, request: dict[str, str], answer: Callable[[bytes], dict[str, str]]) -> dict[str, str]:
        """Sends the request, relays the service's messages to an enclave, and returns the service's last line."""
        with self._connect() as lines:
            lines.send(request)
            for _ in range(admission_protocol.MAX_MESSAGES + 1):
                if "message" not in (line := self._checked(lines.receive())):
                    return line
                try:
                    lines.send(answer(binary(line, "message")))
                except Failure as failure:
                    with suppress(OSError):
                        lines.send({"error": str(failure)})
                    raise
        raise Failure(f"{self._port} is not an admission service of this release")

    def read_greeting(self) -> None:
        with self._connect():
            pass

    def admit(self, to_enclave: Callable[[bytes], bytes], token: bytes, quoting: Quoter | None) -> Admission:
        def answer(message: bytes) -> dict[str, str]:
            if message.startswith((MessageType.PROOF, MessageType.RECORD)):
                return {"message": to_enclave(message).hex()}
            # The enclave would pin any tenant.
            if not message.startswith(MessageType.HELLO) or owner_in(message)[0] != self._tenant:
                raise Failure("the admission service's hello is not the tenant's")
            reply = exchange_quoted(to_enclave, message, quoting)
            proof = admission_protocol.token_proof(token, hashlib.sha256(reply.message).digest())
            return reply_line(reply) | ({"token": proof.hex()} if token else {})

        last = self._relay({"request": "admit"}, answer)
        words = [last.get(key, "") for key in ("application", "title", "client")]
        if not all(re.fullmatch(r"[\w.@-]{1,100}", word, re.ASCII) for word in words):
            raise Failure(f"{self._port} is not an admission service of this release")
        return Admission(*words)

    def fetch(self, admission: Admission) -> configuration.PublishedConfiguration | None:
        """Returns the application's configuration, or None if none has been published."""
        with self._connect(admission_protocol.FETCH_SECONDS) as lines:
            lines.send({"request": "configuration", "application": admission.application})
            text = self._checked(lines.receive()).get("configuration")
        if text is None:
            return None
        with as_failure(ValueError, "the configuration is refused: "):
            return configuration.read(base64.b64decode(text), self._tenant, admission.title)

    def report(
        self, admission: Admission, stage: Stage, query_stage: Callable[[bytes], bytes], whole: bool
    ) -> None:
        request = {"request": "report", "application": admission.application, "function": stage.name}
        request |= {"kind": stage.kind, "alerts": "all" if whole else "next"}
        self._relay(request, lambda query: {"message": query_stage(query).hex()})
