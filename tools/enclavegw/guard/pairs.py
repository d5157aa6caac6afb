"""A gateway's pairs of a local and a remote subnet, as nftables sets and as the sources of routing rules."""

from collections import defaultdict
from collections.abc import Iterable, Set
from functools import cache
from ipaddress import IPv4Network, IPv6Network
from itertools import product
from pathlib import Path

from enclavegw import Failure
from enclavegw.guard import record, subnets
from enclavegw.guard.firewall import ADDRESS_TYPE, IP, Table
from enclavegw.guard.subnets import Pair
from enclavegw.site.model import TunnelSubnets
from enclavegw.values import IPNetwork

MAX_PAIRS = 200_000  # of one tenant, with those that it no longer needs

# The kernel tries its rules one by one, for every packet that it routes.
MAX_SOURCES, MAX_SOURCES_PER_TENANT = 256, 32

Shape = tuple[int, int, int]  # a pair's IP version, and its two prefix lengths


def check_count(count: int, folder: Path) -> None:
    if count > MAX_PAIRS:
        raise Failure(
            f"the guard holds at most {MAX_PAIRS} pairs of a local and a remote subnet; "
            f"`{record.release_command(folder)}` lifts those that are no longer needed"
        )


def of_tunnels(tunnels: Iterable[TunnelSubnets], folder: Path) -> frozenset[Pair]:
    pairs: set[Pair] = set()
    for tunnel in tunnels:
        check_count(max(len(pairs), len(tunnel.local) * len(tunnel.remote)), folder)
        pairs.update(pair for pair in product(tunnel.local, tunnel.remote) if pair[0].version == pair[1].version)
    return frozenset(pairs)


def behind_other_tunnels(pairs: Set[Pair], attached: Iterable[IPNetwork]) -> set[IPNetwork]:
    """Returns the local subnets that are part of another tunnel's remote subnet, as on a hub: one tunnel brings
    their traffic, and the other takes it on. A network that the machine is on is never one of them."""
    by_local, by_remote = subnets.grouped(pairs), subnets.grouped((remote, local) for local, remote in pairs)
    lengths, is_attached = (
        sorted({one.prefixlen for one in by_remote}, reverse=True),
        subnets.overlap_test(attached),
    )
    reaches = cache(lambda remote: subnets.overlap_test(by_remote[remote]))
    found = set()
    for local in subnets.within(by_local.keys() - by_remote.keys(), (one for one in by_remote if one.prefixlen)):
        around = (local.supernet(new_prefix=length) for length in lengths if length < local.prefixlen)
        closest = next(one for one in around if one in by_remote)
        if (
            closest not in by_local[local]
            and not is_attached(local)
            and any(map(reaches(closest), by_local[local]))
        ):
            found.add(local)
    return found


def add_sets(table: Table, pairs: Iterable[Pair], local: Iterable[IPNetwork]) -> list[Shape]:
    """There is one hash set for each shape, since interval sets may not overlap."""
    by_shape = defaultdict(list)
    for one, other in pairs:
        by_shape[one.version, one.prefixlen, other.prefixlen].append(
            f"{one.network_address} . {other.network_address}"
        )
    for (version, *lengths), elements in sorted(by_shape.items()):
        table.set(
            f"pairs{version}_{lengths[0]}_{lengths[1]}",
            f"{ADDRESS_TYPE[version]} . {ADDRESS_TYPE[version]}",
            elements,
        )
    table.subnet_sets("local", local)
    return sorted(by_shape)


def add_chains(table: Table, prefix: str, shapes: Iterable[Shape], action: str = "drop") -> None:
    """Adds the chains `outbound` and `inbound`, with the prefix before their names. They act on the pairs of those
    shapes."""
    shapes = list(shapes)
    for name, local_end, remote_end in (("outbound", "saddr", "daddr"), ("inbound", "daddr", "saddr")):
        rules = [
            f"{IP[version]} {remote_end} @local{version} return" for version in sorted({it[0] for it in shapes})
        ]
        for version, *lengths in shapes:
            masks = [(IPv4Network if version == 4 else IPv6Network)((0, length)).netmask for length in lengths]
            key = f"{IP[version]} {local_end} & {masks[0]} . {IP[version]} {remote_end} & {masks[1]}"
            rules.append(f"{key} @pairs{version}_{lengths[0]}_{lengths[1]} {action}")
        table.chain(prefix + name, rules)


def merged_sources(pairs: Iterable[Pair]) -> dict[IPNetwork, set[IPNetwork]]:
    """Returns the destinations of each source. Adjacent sources with the same destinations are merged."""
    alike = defaultdict(list)
    for source, destinations in subnets.grouped(pairs).items():
        alike[frozenset(destinations)].append(source)
    return subnets.grouped(
        (source, destination)
        for destinations, sources in alike.items()
        for source in (subnets.collapsed(sources) if sources[1:] else sources)
        for destination in destinations
    )


def sources(pairs: Iterable[Pair], limit: int) -> list[tuple[IPNetwork, set[IPNetwork]]]:
    """Returns each rule's source with its remote subnets. Sources are widened until there are at most `limit`. The
    pairs must have one IP version."""
    return sorted(subnets.widened(merged_sources(pairs), limit).items())
