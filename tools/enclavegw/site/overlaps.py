"""Finding tunnels that claim the same packets, without comparing each with all the others."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, product

from enclavegw.site.model import Tunnel
from enclavegw.values import IPNetwork, Subnet


def _kind_of_ports(subnet: Subnet) -> int:
    """Ranks the ports as the enclave does: 0 for any, 1 for a range, 2 for a single port."""
    return 0 if (subnet.first_port, subnet.last_port) == (0, 65535) else 1 + (subnet.first_port == subnet.last_port)


def _share_ports(one: Subnet, other: Subnet) -> bool:
    return one.first_port <= other.last_port and other.first_port <= one.last_port


def compatible(local: Subnet, remote: Subnet) -> bool:
    """Whether one packet could match both."""
    protocols = {local.protocol, remote.protocol} - {0}
    return local.network.version == remote.network.version and len(protocols) < 2


class EqualPairs:
    """Finds two tunnels that match a packet equally closely, so that neither is the more specific."""

    def __init__(self) -> None:
        self._pairs: dict[object, list[tuple[str, Subnet, Subnet]]] = {}

    def add(
        self, name: str, local_subnets: Sequence[Subnet], remote_subnets: Sequence[Subnet]
    ) -> tuple[str, Subnet, Subnet] | None:
        """Adds a tunnel. If an earlier one conflicts, returns that tunnel's name and its local and remote
        subnet."""
        added = []
        for local, remote in product(local_subnets, remote_subnets):
            if not compatible(local, remote):
                continue
            sides = [
                (one.network, kind, one.first_port if kind == 2 else 0)
                for one, kind in ((local, _kind_of_ports(local)), (remote, _kind_of_ports(remote)))
            ]
            alike = self._pairs.setdefault((*sides, local.protocol or remote.protocol), [])
            for other in alike:
                if _share_ports(local, other[1]) and _share_ports(remote, other[2]):
                    return other
            added.append((alike, (name, local, remote)))
        for alike, pair in added:
            alike.append(pair)
        return None


class _Ranges:
    """The local subnets that go with one remote subnet, each with the number of its tunnel."""

    def __init__(self, entries: list[tuple[int, int, int]]) -> None:
        entries.sort()
        self._starts = [start for start, _, _ in entries]
        self._farthest = list(accumulate(([(end, tunnel)] for _, end, tunnel in entries), self._two_farthest))

    @staticmethod
    def _two_farthest(kept: list[tuple[int, int]], new: list[tuple[int, int]]) -> list[tuple[int, int]]:
        best, *rest = sorted(kept + new, reverse=True)
        return [best, *[one for one in rest if one[1] != best[1]][:1]]

    def other_tunnel(self, start: int, end: int, tunnel: int) -> int | None:
        before = bisect_right(self._starts, end)
        reaching = self._farthest[before - 1] if before else []
        return next((other for its_end, other in reaching if other != tunnel and its_end >= start), None)


def _span(network: IPNetwork) -> tuple[int, int]:
    return int(network.network_address), int(network.broadcast_address)


def overlapping(tunnels: Sequence[Tunnel]) -> Iterator[tuple[Tunnel, Tunnel, IPNetwork]]:
    """Yields a tunnel, another that overlaps it on both sides, and the first one's remote subnet. A subnet with a
    protocol is taken as a deliberate exception, and is ignored."""
    entries: dict[IPNetwork, list[tuple[int, int, int]]] = {}
    for number, tunnel in enumerate(tunnels):
        for own, remote in product(tunnel.local_subnets, tunnel.remote_subnets):
            if not own.protocol and not remote.protocol and compatible(own, remote):
                entries.setdefault(remote.network, []).append((*_span(own.network), number))
    ranges = {remote: _Ranges(local) for remote, local in entries.items()}
    lengths = sorted({remote.prefixlen for remote in ranges})
    for network, local in entries.items():
        around = (network.supernet(new_prefix=length) for length in lengths if length <= network.prefixlen)
        for wider in filter(None, map(ranges.get, around)):
            for entry in local:
                if (other := wider.other_tunnel(*entry)) is not None:
                    yield tunnels[entry[2]], tunnels[other], network
