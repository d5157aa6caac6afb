"""What a site file says, once it has been checked."""

import hmac
import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import NamedTuple

from cryptography import x509

from enclavegw.site.credentials import PrivateKey, expiry
from enclavegw.site.identities import Identity
from enclavegw.site.network import Network, OnNetwork
from enclavegw.site.proposals import Proposals
from enclavegw.site.revocation import RevocationList
from enclavegw.values import IPAddress, IPInterface, IPNetwork, Port, Subnet


@dataclass(frozen=True)
class Listening:
    """A provisioning port. Its two addresses differ behind a NAT."""

    address: Port  # to which the tenant connects
    listen: Port


@dataclass(frozen=True)
class Standby:
    """A standby pair: two machines that run one site file."""

    machines: tuple[IPv4Address, IPv4Address]
    addresses: tuple[IPAddress, ...]
    virtual_router_id: int
    advertisement_ms: int


@dataclass(frozen=True)
class Tenant(OnNetwork):
    """What the operator knows about a tenant."""

    name: str
    public_key: bytes
    network: Network  # with the tenant's own addresses
    max_tunnels: int
    max_functions: int
    max_clients: int = 0


@dataclass(frozen=True)
class Host(OnNetwork):
    """The operator's half of a site file. Without a provisioning port, the operator is also the only tenant."""

    network: Network
    provisioning_ports: tuple[Listening, ...]  # one for each machine, or none
    tenants: tuple[Tenant, ...]
    graph: Path | None = None  # the operator's own
    metrics: Port | None = None
    threads: int = 1
    workers: int = 0
    poll: bool = False
    standby: Standby | None = None

    @property
    def provisioning(self) -> Listening | None:
        """The first machine's."""
        return next(iter(self.provisioning_ports), None)


def _tagged(arguments: tuple[str, ...] | None) -> bytes:
    return b"" if arguments is None else b"\0" + json.dumps(arguments).encode()


@dataclass(frozen=True)
class Endpoint:
    name: str
    address: IPv4Address
    provisioning: Listening
    token: bytes = field(repr=False)
    program: str = ""  # that runs in its enclave, in place of a TUN device
    arguments: tuple[str, ...] | None = None  # the program's; with none, its host chooses them

    @property
    def tag(self) -> str:
        """The tag is in the endpoint's certificate, so a new address, token, program or arguments revoke the old
        certificate."""
        text = b"enclavegw endpoint tag" + self.address.packed + self.program.encode() + _tagged(self.arguments)
        return "/" + hmac.digest(self.token, text, "sha256")[:16].hex()


@dataclass(frozen=True)
class Stage:
    """What the operator knows of a function in a chain."""

    name: str
    kind: str
    instances: int
    capacity: int


@dataclass(frozen=True)
class Function:
    stage: Stage
    rule_count: int
    rules: bytes = field(repr=False)  # compiled


@dataclass(frozen=True)
class Application:
    name: str
    programs: tuple[str, ...]
    measurements: tuple[bytes, ...]  # in addition to the programs'
    subnet: IPv4Network
    reaches: tuple[Subnet, ...]
    tokens: dict[str, bytes] | None = field(repr=False)  # by name; none if it needs none
    admit_anyone: bool
    lease: int
    integrity_only: bool
    chain: tuple[str, ...]
    grace: float
    encrypt_rules: bool
    inspect_once: bool
    arguments: tuple[str, ...] | None = None  # as an Endpoint's

    def tag(self, token: str) -> str:
        """The tag is in a client's certificate, so removing the token revokes the certificate."""
        secret = b"" if self.tokens is None else self.tokens[token]
        text = b"enclavegw client tag" + self.name.encode() + _tagged(self.arguments)
        return hmac.digest(secret, text, "sha256")[:16].hex()


@dataclass(frozen=True)
class Clients:
    applications: tuple[Application, ...]
    admission: Port | None
    gateway: IPv4Address | None  # to which clients connect; there is one if there are applications
    revoked: tuple[bytes, ...]
    folder: Path  # holds the published configurations


@dataclass(frozen=True)
class Credentials:
    """We sign if there is a private key. The peer must sign if there are authorities. An end that does not sign
    uses the shared key."""

    shared_key: bytes = field(repr=False)
    private_key: PrivateKey | None
    chain: tuple[x509.Certificate, ...]
    authorities: tuple[x509.Certificate, ...]
    revocation_lists: tuple[RevocationList, ...] = ()
    ppk: bytes = field(default=b"", repr=False)  # RFC 8784

    @property
    def expiry(self) -> dict[str, int]:
        """The earliest end among each kind that it has, by the keys of enclavegw.expiry."""
        if not (self.chain or self.authorities):
            return {}
        ends = {
            "certificate_expires": list(map(expiry, self.chain)),
            "ca_expires": list(map(expiry, self.authorities)),
            "crl_expires": [when for one in self.revocation_lists if (when := one.next_update)],
        }
        return {key: max(int(min(some).timestamp()), 0) for key, some in ends.items() if some}


class TunnelSubnets(NamedTuple):
    """What the host's kernel must know of a tunnel."""

    local: frozenset[IPNetwork]
    remote: frozenset[IPNetwork]
    device: str = ""  # of a route-based tunnel
    device_address: tuple[IPInterface, ...] = ()

    @classmethod
    def of(cls, local: Iterable[Subnet], remote: Iterable[Subnet]) -> "TunnelSubnets":
        return cls(frozenset(one.network for one in local), frozenset(one.network for one in remote))


def interface_id(device: str) -> int:
    """Returns the number by which the policy and the graph know a route-based tunnel's device."""
    return zlib.crc32(device.encode()) or 1


@dataclass(frozen=True)
class Tunnel:
    name: str
    peer: IPAddress | None  # none for any
    local_subnets: tuple[Subnet, ...]
    remote_subnets: tuple[Subnet, ...]
    local_id: Identity
    remote_id: Identity
    credentials: Credentials
    ike: Proposals
    esp: Proposals
    start: str
    ike_lifetime: float
    esp_lifetime: float
    esp_bytes: int | None
    esp_packets: int | None
    liveness: float
    timeout: float
    keepalive: float
    action: str
    endpoints: tuple[str, ...]
    peer_endpoints: tuple[IPv4Address, ...]
    chain: tuple[str, ...]
    peer_port: int
    sha1_signatures: bool
    ppk_id: Identity | None
    backup_for: str = ""
    peer_name: str = ""  # if `peer` is a host name's address
    peer_error: str = ""  # why the host name has no usable address
    id_follows_peer: bool = False  # `remote_id` is that address
    encap: str = "never"  # when ESP goes in UDP although there is no NAT: never, ipv4 or always
    device: str = ""  # if it is route-based
    device_address: tuple[IPInterface, ...] = ()
    any_subnets: bool = False  # its subnets are everything by default, and the peer may take any part

    @property
    def subnets(self) -> TunnelSubnets:
        local, remote, *_ = TunnelSubnets.of(self.local_subnets, self.remote_subnets)
        return TunnelSubnets(local, remote, self.device, self.device_address)


@dataclass(frozen=True)
class Site(OnNetwork):
    """One tenant's gateway, with its tunnels and their credentials."""

    host: Host
    tenant: Tenant | None
    network: Network  # the tenant's, or else the host's
    tunnels: tuple[Tunnel, ...]
    endpoints: tuple[Endpoint, ...]
    functions: tuple[Function, ...]  # those that are in a tunnel's chain
    clients: Clients
    client_functions: dict[str, Function]
    policy_version: int | None
    seal: bool
    epoch: int
    guessable_keys: tuple[str, ...]  # the file and line that names each
    warnings: tuple[str, ...]
    label: str = ""  # the name of its [gateway.NAME], if the file has such tables
    # It covers every file that was read, so it is secret.
    files_digest: bytes = field(default=b"", repr=False, compare=False)
