"""The enclaves that a tenant provisions: its gateway's, and each endpoint's."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from enclavegw import Failure, say
from enclavegw.site.model import Endpoint
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.publishing import program_measurements
from enclavegw.tenant.remote import Remote
from enclavegw.values import Port
from enclavegw.wire.channel import Role


@dataclass(frozen=True)
class Target:
    """The gateway, or one endpoint."""

    port: Port
    tenant: bytes
    endpoint: str = ""
    token: bytes = b""
    tag: str = ""
    program: str = ""
    arguments: tuple[str, ...] | None = None

    @classmethod
    def of_endpoint(cls, tenant: bytes, endpoint: Endpoint) -> "Target":
        return cls(
            endpoint.provisioning.address,
            tenant,
            endpoint.name,
            endpoint.token,
            endpoint.tag,
            endpoint.program,
            endpoint.arguments,
        )

    @property
    def role(self) -> Role:
        return Role.ENDPOINT if self.endpoint else Role.IKE

    def trust(self, general: Trust) -> Trust:
        """An endpoint with a program must run that program, and no other enclave is accepted."""
        if not self.program:
            return general
        return general.expecting(
            self.role.enclave, program_measurements(general.accepted, self.program, "its program")
        )

    def connect(self) -> closing[Remote]:
        return closing(Remote(self.port, self.tenant, self.endpoint, self.token))

    def __str__(self) -> str:
        return f"endpoint {self.endpoint}" if self.endpoint else "gateway"


def on_each(targets: list[Target], work: Callable[[Target], None]) -> None:
    """Works on all targets in parallel, so that a slow one delays no other. Prints each failure, and then raises
    Failure if there was any."""

    def succeeds(target: Target) -> bool:
        try:
            work(target)
        except Failure as failure:
            say(f"{target}: {failure}")
            return False
        return True

    with ThreadPoolExecutor(max(len(targets), 1)) as threads:
        failed = [
            str(target) for target, good in zip(targets, threads.map(succeeds, targets), strict=True) if not good
        ]
    if failed:
        raise Failure(f"not done: {', '.join(failed)}")
