"""The IDS's compiled rules. An enum that the C++ nests in a struct has the struct's name in front here.

C++: function/inspection/ids_rules.hh, function/inspection/matcher.hh, function/inspection/flow_bits.hh,
function/alerts.hh"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from enclavegw.wire.codec import I64, U8, U32, U64
from enclavegw.wire.rules import RuleScope, ScopeSets


class Area(IntEnum):
    RAW, METHOD, URI, RAW_URI, HEADER, RAW_HEADER, COOKIE = range(7)
    STATUS_CODE, STATUS_MESSAGE, CLIENT_BODY, FILE_DATA, FORM, COUNT = range(7, 13)


class Operand(NamedTuple):
    value: I64 = 0
    variable: U8 = 0


class TestKind(IntEnum):
    CONTENT, PCRE, BYTE_TEST, BYTE_JUMP, BYTE_EXTRACT, DATA_AT, LENGTH = range(7)


class TestRelation(IntEnum):
    EQUAL, LESS, GREATER, SHARES_BITS, DIFFERS = range(5)


class TestOrigin(IntEnum):
    NUMBER, START, END = range(3)


@dataclass
class Test:
    """It is mutable, because the options that follow a content in a rule modify its test."""

    kind: TestKind
    area: Area = Area.RAW
    field: str = ""
    negated: bool = False
    relative: bool = False
    retry: bool = False
    final: bool = False
    offset: Operand = Operand()  # noqa: RUF009 (a tuple is immutable)
    extent: Operand = Operand()  # noqa: RUF009 (a tuple is immutable)
    pattern: bytes = b""
    options: U32 = 0
    size: U8 = 0
    base: U8 = 0
    little_endian: bool = False
    alignment: U8 = 1
    mask: U32 = 0
    factor: U32 = 1
    relation: TestRelation = TestRelation.EQUAL
    origin: TestOrigin = TestOrigin.NUMBER
    variable: U8 = 0


class CheckField(IntEnum):
    PAYLOAD_SIZE, HOP_LIMIT, TRAFFIC_CLASS, IDENTIFICATION, PROTOCOL, TCP_FLAGS, SEQUENCE = range(7)
    ACKNOWLEDGEMENT, WINDOW, ICMP_TYPE, ICMP_CODE, ICMP_ID, ICMP_SEQUENCE = range(7, 13)


class Check(NamedTuple):
    field: CheckField
    mask: U32
    least: U32
    most: U32
    negated: bool


class FlowBitsVerb(IntEnum):
    ANY_SET, ALL_SET, ANY_CLEAR, ALL_CLEAR, SET, UNSET, TOGGLE = range(7)


class FlowBits(NamedTuple):
    verb: FlowBitsVerb
    bits: Sequence[U64]


class ThresholdKind(IntEnum):
    DETECTION_FILTER, LIMIT, EACH, BOTH = range(4)


@dataclass(frozen=True)
class Threshold:  # a tuple cannot have a field named `count`
    kind: ThresholdKind
    by_source: bool
    count: U32
    seconds: U32


class Signature(NamedTuple):
    generator: U32
    id: U32
    revision: U32
    severity: U32
    message: str
    category: str


class IdsRuleAction(IntEnum):
    PASS, ALERT, DROP = range(3)


class IdsRuleChoice(IntEnum):
    EITHER, YES, NO = range(3)


class IdsRuleSubject(IntEnum):
    PACKETS, DATA, STREAM_ONLY, HTTP = range(4)


class IdsRule(NamedTuple):
    signature: Signature
    action: IdsRuleAction
    silent: bool
    scope: RuleScope
    both_ways: bool
    any_http_port: bool
    from_server: IdsRuleChoice
    established: IdsRuleChoice
    subject: IdsRuleSubject
    anchored: bool
    body_anchored: bool
    reads_on: bool
    waits: bool
    checks: Sequence[Check]
    flow_bits: Sequence[FlowBits]
    thresholds: Sequence[Threshold]
    tests: Sequence[Test]
    fast_pattern: U8 | None


class RuleGroupIndexedBy(IntEnum):
    NOTHING, DESTINATION_PORT, SOURCE_PORT, HTTP = range(4)


class RuleGroupInput(IntEnum):
    PACKETS, DATA, HTTP = range(3)


class RuleGroup(NamedTuple):
    keys: Sequence[U64]
    rules: Sequence[U32]

    @staticmethod
    def key(subject: RuleGroupInput, area: Area, protocol: int, by: RuleGroupIndexedBy, port: int) -> int:
        return 1 << 63 | subject << 48 | area << 40 | by << 32 | protocol << 16 | port


class IdsRules(NamedTuple):
    checksums: bool
    sets: ScopeSets
    rules: Sequence[IdsRule]
    groups: Sequence[RuleGroup]
