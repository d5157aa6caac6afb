"""The IDS's compiled rules. An enum that the C++ nests in a struct has the struct's name in front here.

C++: function/inspection/ids_rules.hh, function/inspection/matcher.hh, function/inspection/flow_bits.hh,
function/inspection/areas.hh, function/inspection/transform.hh, function/alerts.hh,
function/inspection/application.hh"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from enclavegw.wire.codec import I64, U8, U32, U64
from enclavegw.wire.rules import RuleScope, ScopeSets

APPLICATIONS = {"http": 1, "tls": 2, "dns": 4, "ssh": 8, "ftp": 16, "smtp": 32, "smb": 64}


class Area(IntEnum):
    RAW, METHOD, URI, RAW_URI, HEADER, RAW_HEADER, COOKIE = range(7)
    STATUS_CODE, STATUS_MESSAGE, CLIENT_BODY, FILE_DATA, FORM = range(7, 12)
    SURICATA_URI, SURICATA_HEADER, SURICATA_COOKIE, HEADER_NAMES, START_LINE, VERSION, HEAD = range(12, 19)
    HOST, RAW_HOST, USER_AGENT, DNS_QUERY, SERVER_NAME, TRANSFORMED, COUNT = range(19, 26)


class Transform(IntEnum):
    EACH_LINE, BASE64_DECODE, DOT_PREFIX, TO_LOWERCASE, HEADER_LOWERCASE = range(5)
    STRIP_WHITESPACE, COMPRESS_WHITESPACE, URL_DECODE, COUNT = range(5, 9)


class Operand(NamedTuple):
    value: I64 = 0
    variable: U8 = 0


class TestKind(IntEnum):
    CONTENT, PCRE, BYTE_TEST, BYTE_JUMP, BYTE_EXTRACT, DATA_AT, LENGTH, TRANSFORM = range(8)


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
    ACKNOWLEDGEMENT, WINDOW, ICMP_TYPE, ICMP_CODE, ICMP_ID, ICMP_SEQUENCE, APPLICATIONS = range(7, 14)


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


class ThresholdTrack(IntEnum):
    DESTINATION, SOURCE, BOTH, RULE, FLOW = range(5)


@dataclass(frozen=True)
class Threshold:  # a tuple cannot have a field named `count`
    kind: ThresholdKind
    track: ThresholdTrack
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
    PASS, ALERT, DROP, PASS_FLOW = range(4)


class IdsRuleChoice(IntEnum):
    EITHER, YES, NO = range(3)


class IdsRuleSubject(IntEnum):
    PACKETS, DATA, STREAM_ONLY, HTTP, NAME = range(5)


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
    reserved: tuple[bool, bool, bool]
    checks: Sequence[Check]
    flow_bits: Sequence[FlowBits]
    thresholds: Sequence[Threshold]
    tests: Sequence[Test]
    fast_pattern: U8 | None


class RuleGroupIndexedBy(IntEnum):
    NOTHING, DESTINATION_PORT, SOURCE_PORT, HTTP, DIRECTION, APPLICATION = range(6)


class RuleGroupInput(IntEnum):
    PACKETS, DATA, HTTP, NAME = range(4)


class RuleGroup(NamedTuple):
    keys: Sequence[U64]
    rules: Sequence[U32]

    @staticmethod
    def key(subject: RuleGroupInput, area: Area, protocol: int, by: RuleGroupIndexedBy, port: int) -> int:
        return 1 << 63 | subject << 48 | area << 40 | by << 32 | protocol << 16 | port


class UnreadableTls(IntEnum):
    NOT_DECRYPTED, PASS, BLOCK = range(3)


class IdsRules(NamedTuple):
    """An UnreadableTls follows it, if TLS is to be decrypted."""

    checksums: bool
    sets: ScopeSets
    rules: Sequence[IdsRule]
    groups: Sequence[RuleGroup]
