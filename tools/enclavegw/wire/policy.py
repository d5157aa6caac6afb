"""The policy and credentials that a tenant gives to EnclaveIKE.

C++: wire/policy.hh, wire/sa.hh, ike/identity.cc, features/endpoints/messages.hh, features/chains/messages.hh,
features/clients/messages.hh"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from enclavegw.wire.address import Address, Selector
from enclavegw.wire.algorithms import Transform
from enclavegw.wire.channel import Digest
from enclavegw.wire.codec import U32, U64

CHAIN_ENDS_ADDRESS = Address.ipv4(0x7F000001)


class IdentityType(IntEnum):
    IPV4_ADDRESS, FQDN, EMAIL, IPV6_ADDRESS, DISTINGUISHED_NAME, KEY_ID = 1, 2, 3, 5, 9, 11


class Action(IntEnum):
    TERMINATE, FORWARD, RELAY = range(3)


class Identity(NamedTuple):
    type: IdentityType
    data: bytes


class TunnelRules(NamedTuple):
    name: str
    peer: Address
    local_id: Identity
    remote_id: Identity
    ike: U32
    esp: U32
    local: Sequence[Selector]
    remote: Sequence[Selector]
    credential: U32
    authorities: U32 | None
    rekey_bytes: U64
    rekey_packets: U64
    byte_limit: U64


class TunnelSection(NamedTuple):
    proposals: Sequence[Sequence[Sequence[Transform]]]
    authorities: Sequence[Sequence[bytes]]
    tunnels: Sequence[TunnelRules]


class RouteBasedRules(NamedTuple):
    tunnel: U32
    interface_id: U32


class AuthenticationRules(NamedTuple):
    tunnel: U32
    sha1_signatures: bool
    ppk: U32 | None
    ppk_id: bytes


class CredentialBytes(NamedTuple):
    shared_key: bytes
    private_key: bytes
    certificates: Sequence[bytes]


class Provisions(NamedTuple):
    rules: bytes
    credentials: Sequence[CredentialBytes]


class EndpointRules(NamedTuple):
    name: str
    address: Address
    tag: str


class TunnelEndpointRules(NamedTuple):
    tunnel: U32
    action: Action
    endpoints: Sequence[U32]
    peer_endpoints: Sequence[Address]


class EndpointSection(NamedTuple):
    endpoints: Sequence[EndpointRules]
    tunnels: Sequence[TunnelEndpointRules]


class FlowSplit(NamedTuple):
    first: Address
    instances: U32
    seed: U64


class FunctionRules(NamedTuple):
    name: str
    title: str
    capacity: U32
    split: FlowSplit
    rules: Digest
    secret: bytes


class ChainRules(NamedTuple):
    tunnel: U32
    stages: Sequence[U32]


class ChainSection(NamedTuple):
    functions: Sequence[FunctionRules]
    tunnels: Sequence[ChainRules]


class ConfigurationDeadline(NamedTuple):
    version: U64
    time: U64


class TokenHolder(NamedTuple):
    tag: str
    name: str


class ApplicationRules(NamedTuple):
    name: str
    subnet: Selector
    reaches: Sequence[Selector]
    measurements: Sequence[Digest]
    members: Sequence[TokenHolder]
    integrity_only: bool
    lease: U32
    deadlines: Sequence[ConfigurationDeadline]


class ClientSection(NamedTuple):
    applications: Sequence[ApplicationRules]
    revoked: Sequence[U64]
