"""What a client's enclave is given: its admission, and its application's configuration.

C++: features/clients/enclave_messages.hh, client/chain.hh"""

from collections.abc import Sequence
from typing import NamedTuple

from enclavegw.wire.address import Address
from enclavegw.wire.channel import Signed
from enclavegw.wire.codec import U32, U64


class Admission(NamedTuple):
    title: str
    secret: bytes
    least_version: U64
    least_policy: U64
    arguments: Sequence[str] | None


class Configuration(NamedTuple):
    manifest: Signed
    plan: bytes


class PlannedStage(NamedTuple):
    name: str
    title: str
    capacity: U32
    address: Address


class Plan(NamedTuple):
    stages: Sequence[PlannedStage]
    inspect_once: bool
