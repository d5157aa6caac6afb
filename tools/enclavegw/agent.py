"""A client of ikeagent's control socket."""

import json
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from enclavegw import Code, Failure


class AgentError(Failure):
    def __init__(self, reason: str, code: Code) -> None:
        super().__init__(f"the agent refused: {reason}", code)
        self.reason = reason


def tenants_in(document: dict[str, Any]) -> dict[str, Any]:
    """Returns the tenants in the agent's settings or status, by name. A gateway with no provisioning port has one
    tenant, whose name is empty and whose keys are at the top level."""
    tenants: dict[str, Any] = document.get("tenants", {"": document})
    return tenants


class AgentControl:
    """Connects for each command, so it keeps working when the agent restarts."""

    def __init__(self, path: Path, timeout: float = 60) -> None:
        self._path, self._timeout = path, timeout

    def request(self, command: str, **arguments: str) -> Any:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(self._timeout)
            connection.connect(str(self._path))
            with suppress(BrokenPipeError):  # the missing reply is reported below
                connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            with connection.makefile("rb") as stream:
                line = stream.readline()
        if not line.endswith(b"\n"):
            raise ConnectionResetError("the agent closed its control socket")
        reply = json.loads(line)
        if isinstance(reply.get("error"), str):
            raise AgentError(reply["error"], Code(reply.get("code", "")))
        return reply

    def status(self, tunnel: str | None = None) -> Any:
        """With a tunnel's name, the status has no other tunnels, and no clients."""
        return self.request("status") if tunnel is None else self.request("status", tunnel=tunnel)

    def to_enclave(self, message: bytes, settings: str | None = None, tenant: str = "") -> bytes:
        optional = {"settings": settings} if settings is not None else {}
        try:
            return bytes.fromhex(
                self.request("provision", message=message.hex(), tenant=tenant, **optional)["message"]
            )
        except AgentError as error:
            raise Failure(error.reason, error.code) from None
