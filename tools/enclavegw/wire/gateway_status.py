"""What EnclaveIKE tells its tenant of the gateway.

C++: wire/gateway_status.hh, wire/sa.hh, features/chains/messages.hh"""

from collections.abc import Sequence
from typing import NamedTuple

from enclavegw.wire.address import Selector
from enclavegw.wire.algorithms import Transform
from enclavegw.wire.codec import U32, U64
from enclavegw.wire.policy import Action


class ChildStatus(NamedTuple):
    spi: U32
    suite: str
    local: Sequence[Selector]
    remote: Sequence[Selector]
    sending: bool


class TunnelStatus(NamedTuple):
    name: str
    action: Action
    sessions: U32
    certificate_expires: U64 | None
    children: Sequence[ChildStatus]
    ike_suites: Sequence[Sequence[Transform]]


class GatewayStatus(NamedTuple):
    esp_serial: U64 | None
    esp_replacements: U32
    inherited_sas: U32
    tunnels: Sequence[TunnelStatus]


class StageStatus(NamedTuple):
    function: str
    instance: U32
    enclave: U64
    replacements: U32
    sole: bool
