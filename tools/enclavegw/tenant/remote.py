"""A connection to the provisioning port of a gateway or an endpoint. Nothing that comes over it is trusted."""

import hmac
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Code, Failure, one_line, port_protocol
from enclavegw.port_protocol import binary
from enclavegw.tenant.channel import Reply
from enclavegw.tenant.keys import raw
from enclavegw.values import Port
from enclavegw.wire.channel import MessageType

CONNECT_SECONDS, ANSWER_SECONDS, RECORD_SECONDS = 5.0, 10.0, 120.0
MAX_LINE_SIZE, MAX_STATUS_LINE_SIZE = 2 << 20, 65 << 20


class HostRole(StrEnum):
    """What a gateway's host says that it is doing. It decides when the tenant acts, and never what it trusts."""

    ACTIVE = "active"
    STANDBY = "standby"  # the other machine of its pair carries the traffic
    TAKING_OVER = "taking_over"  # a new build has the port, and the old build still carries the traffic

    @classmethod
    def _missing_(cls, _value: object) -> "HostRole":
        return cls.ACTIVE


class Remote:
    """`gateway` is the gateway's name, or empty for a standalone function. `endpoint` is the endpoint's name, or
    empty for a gateway."""

    def __init__(self, port: Port, tenant: bytes, gateway: str, endpoint: str = "", token: bytes = b"") -> None:
        self._port, self._tenant, self._endpoint, self._token = port, tenant, endpoint, token
        self._gateway, self._settings = gateway, ""
        try:
            self._socket = socket.create_connection((port.host, port.number), CONNECT_SECONDS)
        except (OSError, UnicodeError) as error:
            raise self._unreachable(error) from None
        self._lines = port_protocol.Lines(self._socket, MAX_LINE_SIZE)
        try:
            greeting = self._round_trip(None, ANSWER_SECONDS)
            if not port_protocol.GREETING.items() <= greeting.items():
                raise Failure(f"{port} is not a provisioning port of this release")
            self._challenge = binary(greeting, "challenge", 32)
            self.role = HostRole(greeting.get("role", ""))
        except Failure:
            self.close()
            raise

    def close(self) -> None:
        self._socket.close()

    def log_in(self, key: Ed25519PrivateKey, settings: str = "") -> str:
        """Returns the record of the last provisioning, if the host has one."""
        self._settings = settings
        digest = port_protocol.digest_of(settings)
        signature = key.sign(port_protocol.login_text(self._challenge, self._gateway, self._endpoint, digest))
        answer = self._request(
            "login", gateway=self._gateway, settings_digest=digest.hex(), signature=signature.hex()
        )
        return answer.get("record", "")

    def exchange(self, message: bytes, quote: bool = True) -> Reply:
        step = message[:1]
        if step == MessageType.ATTEST:
            answer = self._request("evidence", nonce=message[1:].hex(), quote="yes" if quote else "no")
        elif step == MessageType.RECORD:
            answer = self._request("provision", RECORD_SECONDS, message=message.hex(), settings=self._settings)
        else:
            answer = self._request("provision", message=message.hex())
        reply = Reply(binary(answer, "message"), binary(answer, "quote") if "quote" in answer else None)
        if self._token and step == MessageType.HELLO:
            expected = hmac.digest(self._token, port_protocol.TOKEN_LABEL + reply.message, "sha256")
            if "token" not in answer or not hmac.compare_digest(binary(answer, "token"), expected):
                raise Failure(
                    "what answers does not have the token in token_file, so it may be another machine; "
                    "the gateway accepts only one that has"
                )
        return reply

    def report(self, stage: str, question: bytes) -> bytes:
        return binary(self._request("report", stage=stage, message=question.hex()), "message")

    def signed_status(self, nonce: bytes, with_tunnels: bool) -> bytes:
        if with_tunnels:
            self._lines.longest = MAX_STATUS_LINE_SIZE
        return binary(
            self._request("status", nonce=nonce.hex(), tunnels="yes" if with_tunnels else "no"), "message"
        )

    def down_tunnels(self) -> list[str]:
        """A host that carries no traffic has all its tunnels down, which says nothing of their peers."""
        return self._request("down").get("tunnels", "").split() if self.role == HostRole.ACTIVE else []

    def _request(self, kind: str, seconds: float = ANSWER_SECONDS, **more: str) -> dict[str, str]:
        named = {"request": kind, **more, "tenant": self._tenant.hex(), "endpoint": self._endpoint}
        return self._round_trip(named, seconds)

    def _round_trip(self, request: dict[str, str] | None, seconds: float) -> dict[str, str]:
        self._lines.allow(seconds)
        try:
            if request:
                self._lines.send(request)
            answer = self._lines.receive()
        except OSError as error:
            raise self._unreachable(error) from None
        except Failure:
            raise Failure(f"{self._port} is not a provisioning port of this release") from None
        if "error" in answer:
            code = Code(answer.get("code", ""))
            raise Failure(("" if code == Code.UNFINISHED else "it refuses: ") + one_line(answer["error"]), code)
        return answer

    def _unreachable(self, error: Exception) -> Failure:
        return Failure(f"no answer from {self._port}: {getattr(error, 'strerror', None) or error}", Code.NO_ANSWER)


@contextmanager
def logged_in(port: Port, gateway: str, key: Ed25519PrivateKey) -> Iterator[Remote]:
    with closing(Remote(port, raw(key.public_key()), gateway)) as remote:
        remote.log_in(key)
        yield remote
