"""The enclaves that a tenant provisions: its gateways', and each endpoint's."""

from contextlib import closing, suppress
from dataclasses import dataclass

from enclavegw import Failure
from enclavegw.site.model import Endpoint, Host
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.publishing import program_measurements
from enclavegw.tenant.remote import HostRole, Remote
from enclavegw.values import Port
from enclavegw.wire.channel import Role


@dataclass(frozen=True)
class Target:
    """One machine of a gateway, or one endpoint."""

    port: Port
    tenant: bytes
    gateway: str  # the name of the gateway, or of the endpoint's gateway
    endpoint: str = ""
    token: bytes = b""
    tag: str = ""
    program: str = ""
    arguments: tuple[str, ...] | None = None
    label: str = ""  # a gateway's, as a Site has it
    machine: int = 0  # 1 or 2 in a standby pair

    @classmethod
    def machines_of(cls, tenant: bytes, gateway: str, host: Host, label: str) -> list["Target"]:
        ports = enumerate(host.provisioning_ports, 1 if host.standby else 0)
        return [cls(port.address, tenant, gateway, label=label, machine=number) for number, port in ports]

    @classmethod
    def of_endpoint(cls, tenant: bytes, gateway: str, endpoint: Endpoint) -> "Target":
        return cls(
            endpoint.provisioning.address,
            tenant,
            gateway,
            endpoint.name,
            endpoint.token,
            endpoint.tag,
            endpoint.program,
            endpoint.arguments,
        )

    @property
    def role(self) -> Role:
        return Role.ENDPOINT if self.endpoint else Role.IKE

    @property
    def is_sole_gateway(self) -> bool:
        return not (self.endpoint or self.label or self.machine)

    def trust(self, general: Trust) -> Trust:
        """An endpoint with a program must run that program, and no other enclave is accepted."""
        if not self.program:
            return general
        return general.expecting(
            self.role.enclave, program_measurements(general.accepted, self.program, "its program")
        )

    def connect(self) -> closing[Remote]:
        return closing(Remote(self.port, self.tenant, self.gateway, self.endpoint, self.token))

    def is_taking_over(self) -> bool:
        with suppress(Failure), self.connect() as remote:
            return remote.role == HostRole.TAKING_OVER
        return False

    def __str__(self) -> str:
        if self.endpoint:
            return f"endpoint {self.endpoint}"
        return " ".join(filter(None, ["gateway", self.label, f"machine {self.machine}" if self.machine else ""]))
