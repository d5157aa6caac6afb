"""Sets of addresses and of ports, for enclaves/function/rule_scope.hh."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass

from enclavegw.wire.address import Address
from enclavegw.wire.rules import ANY_PROTOCOL, RuleScope, ScopeSets, Span

Spans = tuple[tuple[int, int], ...]  # in order, and apart

IPV6 = 1 << 128  # is added to an IPv6 address, so that one line of numbers holds both versions
ANY_ADDRESS: Spans = ((0, 2**32 - 1), (IPV6, 2 * IPV6 - 1))
ANY_PORT: Spans = ((0, 65535),)
TCP, UDP = 6, 17
PROTOCOLS = {
    "icmp": 1,
    "igmp": 2,
    "tcp": TCP,
    "udp": UDP,
    "gre": 47,
    "esp": 50,
    "ah": 51,
    "icmpv6": 58,
    "ospf": 89,
    "sctp": 132,
}


def union(spans: Iterable[tuple[int, int]]) -> Spans:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(merged[-1][1], last)
        else:
            merged.append((first, last))
    return tuple(merged)


def without(spans: Spans, others: Spans) -> Spans:
    left, at = [], 0
    for first, last in spans:
        while at < len(others) and others[at][1] < first:
            at += 1
        for index in range(at, len(others)):
            if others[index][0] > last:
                break
            if others[index][0] > first:
                left.append((first, others[index][0] - 1))
            first = others[index][1] + 1
        if first <= last:
            left.append((first, last))
    return tuple(left)


def address(text: str) -> int:
    try:
        if ":" in text:
            return IPV6 + int.from_bytes(socket.inet_pton(socket.AF_INET6, text))
        return int.from_bytes(socket.inet_pton(socket.AF_INET, text))
    except (OSError, ValueError):
        raise ValueError(f"expected an IPv4 or IPv6 address, not {text[:50]!r}") from None


def network(text: str) -> tuple[int, int]:
    """An address, a prefix, an address with its mask, or a range."""
    start, slash, length = text.partition("/")
    if "-" in start and not slash:
        first, last = map(address, start.split("-", 1))
        if first > last or first < IPV6 <= last:
            raise ValueError("expected a range from a lower address to a higher one of the same version")
        return first, last
    first = address(start)
    bits = 128 if first >= IPV6 else 32
    if "." in length and bits == 32:
        hosts = address(length) ^ 0xFFFFFFFF
        length = "" if hosts & (hosts + 1) else str(32 - hosts.bit_length())
    if slash and not (length.isascii() and length.isdigit() and len(length) < 4 and int(length) <= bits):
        raise ValueError(f"expected a prefix length of 0 to {bits}")
    hosts = (1 << bits - int(length or bits)) - 1
    return first & ~hosts, first | hosts


def wire_address(number: int | None) -> Address:
    return Address.ipv4(number) if number is None or number < IPV6 else Address.ipv6(number - IPV6)


@dataclass(frozen=True)
class Scope:
    protocol: int = ANY_PROTOCOL
    sources: Spans = ANY_ADDRESS
    destinations: Spans = ANY_ADDRESS
    source_ports: Spans = ANY_PORT
    destination_ports: Spans = ANY_PORT


class SetTable:
    """Numbers the sets of addresses and of ports, so that each is sent once however many rules use it."""

    def __init__(self) -> None:
        self._addresses, self._ports = {ANY_ADDRESS: 0}, {ANY_PORT: 0}

    def add(self, scope: Scope) -> RuleScope:
        return RuleScope(
            protocol=scope.protocol,
            sources=self._addresses.setdefault(scope.sources, len(self._addresses)),
            destinations=self._addresses.setdefault(scope.destinations, len(self._addresses)),
            source_ports=self._ports.setdefault(scope.source_ports, len(self._ports)),
            destination_ports=self._ports.setdefault(scope.destination_ports, len(self._ports)),
        )

    def record(self) -> ScopeSets:
        return ScopeSets(
            addresses=[[Span(*map(wire_address, span)) for span in spans] for spans in self._addresses],
            ports=[[Span(*span) for span in spans] for spans in self._ports],
        )
