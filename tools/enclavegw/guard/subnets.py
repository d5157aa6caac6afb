"""Arithmetic on sets of subnets, in time that grows little faster than their number."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from ipaddress import (
    IPv4Address,
    IPv4Network,
    IPv6Address,
    IPv6Network,
    collapse_addresses,
    summarize_address_range,
)

from enclavegw.values import IPNetwork

EVERYTHING = IPv4Network("0.0.0.0/0")
Pair = tuple[IPNetwork, IPNetwork]  # local, remote


def of_version(version: int, subnets: Iterable[IPNetwork]) -> set[IPNetwork]:
    return {one for one in subnets if one.version == version}


def collapsed(subnets: Iterable[IPNetwork]) -> list[IPNetwork]:
    """Returns the fewest subnets with the same addresses."""
    listed = list(subnets)
    return [
        *collapse_addresses(one for one in listed if isinstance(one, IPv4Network)),
        *collapse_addresses(one for one in listed if isinstance(one, IPv6Network)),
    ]


def _span(subnet: IPNetwork) -> tuple[int, int]:
    """Returns the subnet's first address, and the one after its last."""
    first = int(subnet.network_address)
    return first, first + (1 << subnet.max_prefixlen - subnet.prefixlen)


def within(subnets: Iterable[IPNetwork], others: Iterable[IPNetwork]) -> set[IPNetwork]:
    """Returns the subnets that lie in one of the others, or equal it."""
    prefixes = defaultdict(set)
    for other in others:
        bits = other.max_prefixlen
        prefixes[bits, other.prefixlen].add(int(other.network_address) >> bits - other.prefixlen)
    return {
        subnet
        for subnet in subnets
        if any(
            bits == subnet.max_prefixlen
            and length <= subnet.prefixlen
            and int(subnet.network_address) >> bits - length in known
            for (bits, length), known in prefixes.items()
        )
    }


def overlap_test(subnets: Iterable[IPNetwork]) -> Callable[[IPNetwork], bool]:
    """Returns a function that says whether a subnet has an address in common with these."""
    spans = [(one.version, *_span(one)) for one in collapsed(subnets)]

    def overlaps(subnet: IPNetwork) -> bool:
        first, end = _span(subnet)
        before = bisect_left(spans, (subnet.version, end))
        return before > 0 and spans[before - 1][0] == subnet.version and spans[before - 1][2] > first

    return overlaps


def local_parts(local: Set[IPNetwork], remote: Set[IPNetwork]) -> list[IPNetwork]:
    """Returns the parts of the remote subnets whose longest match is a local subnet. If a local and a remote subnet
    are equal, the remote one wins."""
    spans_of = {version: sorted(map(_span, of_version(version, remote))) for version in (4, 6)}
    parts = list[IPNetwork]()
    for subnet in within(local - remote, remote):
        (first, end), spans = _span(subnet), spans_of[subnet.version]
        address = IPv4Address if subnet.version == 4 else IPv6Address
        nested = [
            span for span in spans[bisect_left(spans, (first, 0)) : bisect_left(spans, (end, 0))] if span[1] <= end
        ]
        for start, after in (*nested, (end, end)):
            if first < start:
                parts += summarize_address_range(address(first), address(start - 1))
            first = max(first, after)
    return collapsed(parts)


def grouped(pairs: Iterable[Pair]) -> dict[IPNetwork, set[IPNetwork]]:
    """Groups pairs by their first subnet."""
    groups = defaultdict(set)
    for first, second in pairs:
        groups[first].add(second)
    return groups


def widened(groups: dict[IPNetwork, set[IPNetwork]], limit: int) -> dict[IPNetwork, set[IPNetwork]]:
    """Returns at most `limit` groups, by shortening the keys' longest prefixes until enough keys coincide. The keys
    must have one IP version."""
    keys = [(int(key.network_address), key.prefixlen) for key in groups]
    example = next(iter(groups), EVERYTHING)
    bits = example.max_prefixlen

    def shortened(longest: int) -> list[tuple[int, int]]:
        return [(first >> bits - longest << bits - longest, min(length, longest)) for first, length in keys]

    longest = bisect_left(range(bits + 1), True, key=lambda length: len(set(shortened(length))) > limit) - 1
    merged: dict[tuple[int, int], set[IPNetwork]] = defaultdict(set)
    for key, values in zip(shortened(longest), groups.values(), strict=True):
        merged[key] |= values
    return {type(example)(key): values for key, values in merged.items()}
