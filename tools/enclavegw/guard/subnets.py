"""Arithmetic on sets of subnets, in time that grows little faster than their number."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Set
from ipaddress import IPv4Address, IPv4Network, collapse_addresses, summarize_address_range

EVERYTHING = IPv4Network("0.0.0.0/0")


def _span(subnet: IPv4Network) -> tuple[int, int]:
    """Returns the subnet's first address, and the one after its last."""
    first = int(subnet.network_address)
    return first, first + (1 << 32 - subnet.prefixlen)


def within(subnets: Iterable[IPv4Network], others: Iterable[IPv4Network]) -> set[IPv4Network]:
    """Returns the subnets that lie in one of the others, or equal it."""
    prefixes = defaultdict(set)
    for other in others:
        prefixes[other.prefixlen].add(int(other.network_address) >> 32 - other.prefixlen)
    return {
        subnet
        for subnet in subnets
        if any(
            length <= subnet.prefixlen and int(subnet.network_address) >> 32 - length in known
            for length, known in prefixes.items()
        )
    }


def local_parts(local: Set[IPv4Network], remote: Set[IPv4Network]) -> list[IPv4Network]:
    """Returns the parts of the remote subnets whose longest match is a local subnet. If a local and a remote subnet
    are equal, the remote one wins."""
    spans, parts = sorted(map(_span, remote)), list[IPv4Network]()
    for subnet in within(local - remote, remote):
        first, end = _span(subnet)
        nested = [
            span for span in spans[bisect_left(spans, (first, 0)) : bisect_left(spans, (end, 0))] if span[1] <= end
        ]
        for start, after in (*nested, (end, end)):
            if first < start:
                parts += summarize_address_range(IPv4Address(first), IPv4Address(start - 1))
            first = max(first, after)
    return list(collapse_addresses(parts))


def grouped(pairs: Iterable[tuple[IPv4Network, IPv4Network]]) -> dict[IPv4Network, set[IPv4Network]]:
    """Groups pairs by their first subnet."""
    groups = defaultdict(set)
    for first, second in pairs:
        groups[first].add(second)
    return groups


def widened(groups: dict[IPv4Network, set[IPv4Network]], limit: int) -> dict[IPv4Network, set[IPv4Network]]:
    """Returns at most `limit` groups, by shortening the keys' longest prefixes until enough keys coincide."""
    keys = [(int(key.network_address), key.prefixlen) for key in groups]

    def shortened(longest: int) -> list[tuple[int, int]]:
        return [(first >> 32 - longest << 32 - longest, min(length, longest)) for first, length in keys]

    longest = bisect_left(range(33), True, key=lambda length: len(set(shortened(length))) > limit) - 1
    merged: dict[tuple[int, int], set[IPv4Network]] = defaultdict(set)
    for key, values in zip(shortened(longest), groups.values(), strict=True):
        merged[key] |= values
    return {IPv4Network(key): values for key, values in merged.items()}
