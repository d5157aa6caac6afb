"""What passes between a tenant and a network function's enclave, whatever the function's kind.

C++: wire/function_ecalls.hh, function/reports.cc"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from enclavegw.wire.channel import Digest, PublicKey, Signed
from enclavegw.wire.codec import U32, U64

RULE_SET_LABEL = b"enclavegw rule set\n"
RULE_SET_FORMAT = 1


class RuleSet(NamedTuple):
    tenant: PublicKey
    manifest: Signed
    encrypted: bool
    body: bytes


class Provisions(NamedTuple):
    secret: bytes
    body: bytes


class QueryType(IntEnum):
    STATUS, ALERTS, COUNTERS, FLUSH, REPORT = range(5)


class Query(NamedTuple):
    type: QueryType
    next_alert: U64
    nonce: Digest
    request: bytes


class ReportRequest(NamedTuple):
    next_alert: U64
    size: U32
    with_counters: bool


class ReportContent(NamedTuple):
    instance: U32
    random_id: U64
    policy_version: U64
    ready: bool
    first_alert: U64
    alert_total: U64
    alerts: Sequence[str]
    counters: str
