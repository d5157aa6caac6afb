"""The compiled rules of each kind of function but the IDS.

C++: function/rule_scope.hh, function/kinds/firewall.cc, function/kinds/rate_limit.cc, function/kinds/ip_lookup.cc,
function/kinds/bridge.hh, function/kinds/macsec.cc, function/kinds/load_balancer.cc, function/kinds/analyzer.cc,
function/inspection/detectors.hh"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, Generic, NamedTuple, TypeVar

from enclavegw.wire.address import Address
from enclavegw.wire.codec import U8, U16, U32, U64, Array

ANY_PROTOCOL, ANY_ICMP = 256, 257
FRACTION_BITS = 24  # of a RateRule's cost
END_STATION_BIT, SCI_BIT, ENCRYPTED_BIT, CHANGED_BIT = 0x40, 0x20, 0x08, 0x04  # in a MACsec TCI
SSH, HTML, ZIP, EXE, IRC = 1, 2, 4, 8, 16  # the events in a TrojanSequenceRules' steps

Value = TypeVar("Value")


class Span(NamedTuple, Generic[Value]):
    first: Value
    last: Value


class RuleScope(NamedTuple):
    protocol: U16
    sources: U32
    destinations: U32
    source_ports: U32
    destination_ports: U32


class ScopeSets(NamedTuple):
    addresses: Sequence[Sequence[Span[Address]]]
    ports: Sequence[Sequence[Span[U16]]]


class FirewallRule(NamedTuple):
    line: U32
    allow: bool
    stateless: bool
    log: bool
    scope: RuleScope


class FirewallRules(NamedTuple):
    sets: ScopeSets
    rules: Sequence[FirewallRule]


class Per(IntEnum):
    TOTAL, SOURCE, REPEATED = range(3)


class RateRule(NamedTuple):
    line: U32
    per: Per
    bytes: bool
    cost: U64
    burst: U64
    ipv4_prefix: U8
    ipv6_prefix: U8


class NextHop(NamedTuple):
    gateway: U32
    output: U8


class Range(NamedTuple, Generic[Value]):
    start: Value
    next_hop: U32


class Routes(NamedTuple):
    next_hops: Sequence[NextHop]
    ipv4: Sequence[Range[U32]]
    ipv6: Sequence[Range[tuple[U64, U64]]]


class Station(NamedTuple):
    key: U64
    output: U8
    new_destination: U64
    new_source: U64


class BridgeRules(NamedTuple):
    age: U64
    learning: bool
    flooding: bool
    stations: Sequence[Station]


class SaRules(NamedTuple):
    sci: U64
    tci: U8
    key: bytes
    extended: bool
    salt: Annotated[bytes, Array(12)]
    first_number: U64
    window: U32


class PortRules(NamedTuple):
    plain: bool
    transmit: SaRules | None
    receive: Sequence[SaRules]


class MacsecRules(NamedTuple):
    bridge: BridgeRules
    ports: Sequence[PortRules]


class Backend(NamedTuple):
    id: U64
    address: Address
    port: U16
    output: U8


class Point(NamedTuple):
    place: U32
    backend: U32


class Service(NamedTuple):
    address: Address
    protocol: U8
    port: U16
    round_robin: bool
    reply_output: U8
    backends: Sequence[Backend]
    points: Sequence[Point]


class BalancerRules(NamedTuple):
    others: U8 | None
    services: Sequence[Service]


class Response(IntEnum):
    OFF, ALERT, DROP = range(3)


class CookieHijackingRules(NamedTuple):
    response: Response
    differences: U8
    memory: U64
    names: Sequence[str]


class DnsTunnellingRules(NamedTuple):
    response: Response
    bytes: U32
    period: U64
    spared: Sequence[str]


class TrojanSequenceRules(NamedTuple):
    response: Response
    period: U64
    steps: bytes


class AnalyzerRules(NamedTuple):
    cookies: CookieHijackingRules
    dns: DnsTunnellingRules
    trojan: TrojanSequenceRules
    log_http: bool
    log_dns: bool
    log_ftp: bool
    log_ssh: bool
    checksums: bool
