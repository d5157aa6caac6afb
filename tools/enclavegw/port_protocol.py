"""What both ends of a provisioning port agree on. docs/tenants.md gives the protocol: a line of JSON each way."""

import hashlib
import json
import socket
import time
from typing import Any

from enclavegw import Failure
from enclavegw.wire.codec import encode

GREETING = {"protocol": "enclavegw provisioning", "version": "1"}
LOGIN_LABEL = b"enclavegw provisioning login"
TOKEN_LABEL = b"enclavegw endpoint token"


def login_text(challenge: bytes, gateway: str, endpoint: str, settings_digest: bytes) -> bytes:
    """Returns what the tenant signs to log in. It covers the settings, so that the network cannot change them.
    It covers the gateway's name, so that one operator cannot pass on the challenge of another's gateway."""
    return LOGIN_LABEL + encode(challenge) + encode(gateway) + encode(endpoint) + settings_digest


def digest_of(settings: str) -> bytes:
    return hashlib.sha256(settings.encode(errors="replace")).digest()


def to_line(content: dict[str, str]) -> bytes:
    return json.dumps(content).encode() + b"\n"


def error_line(failure: Failure) -> dict[str, str]:
    return {"error": str(failure)} | ({"code": failure.code} if failure.code else {})


def from_line(line: bytes) -> dict[str, str]:
    try:
        content: Any = json.loads(line)
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict) or not all(isinstance(value, str) for value in content.values()):
        raise Failure("expected a line with a JSON object of strings")
    return content


class Lines:
    """The JSON lines of one connection. Its methods raise OSError if the connection ends or the deadline passes."""

    def __init__(self, connection: socket.socket, longest: int) -> None:
        self._socket, self.longest = connection, longest
        self._received, self._deadline = bytearray(), 0.0

    def allow(self, seconds: float) -> None:
        """Sets the deadline for all that follows."""
        self._deadline = time.monotonic() + seconds

    def _apply_deadline(self) -> None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(left)

    def send(self, content: dict[str, str] | bytes) -> None:
        """Sends an object, or a line that is already encoded."""
        self._apply_deadline()
        self._socket.sendall(content if isinstance(content, bytes) else to_line(content))

    def receive(self) -> dict[str, str]:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            if (searched := len(self._received)) >= self.longest:
                raise Failure(f"expected a line of at most {self.longest} bytes")
            self._apply_deadline()
            if not (more := self._socket.recv(min(self.longest - searched, 65536))):
                raise ConnectionResetError("it closed the connection")
            self._received += more
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        return from_line(line)


def binary(content: dict[str, str], key: str, size: int | None = None) -> bytes:
    try:
        value = bytes.fromhex(content[key])
    except (KeyError, ValueError):
        value = b""
    if not value or size not in (None, len(value)):
        raise Failure(f"{key}: expected {size or 'some'} bytes, in hex")
    return value
