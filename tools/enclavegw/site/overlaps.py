"""Finding tunnels that claim the same packets, without comparing each with all the others."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network
from itertools import accumulate

from enclavegw.site.model import Tunnel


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

    def rival(self, start: int, end: int, tunnel: int) -> int | None:
        before = bisect_right(self._starts, end)
        reaching = self._farthest[before - 1] if before else []
        return next((other for its_end, other in reaching if other != tunnel and its_end >= start), None)


def _span(network: IPv4Network) -> tuple[int, int]:
    return int(network.network_address), int(network.broadcast_address)


def overlapping(tunnels: Sequence[Tunnel]) -> Iterator[tuple[Tunnel, Tunnel, IPv4Network]]:
    """A tunnel, another that overlaps it on both sides, and its remote subnet. Subnets with a protocol are
    exceptions made on purpose, and are left out."""
    entries: dict[IPv4Network, list[tuple[int, int, int]]] = {}
    for number, tunnel in enumerate(tunnels):
        local = [(*_span(one.network), number) for one in tunnel.local_subnets if not one.protocol]
        for remote in tunnel.remote_subnets:
            if not remote.protocol:
                entries.setdefault(remote.network, []).extend(local)
    ranges = {remote: _Ranges(local) for remote, local in entries.items()}
    lengths = sorted({remote.prefixlen for remote in ranges})
    for network, local in entries.items():
        around = (network.supernet(new_prefix=length) for length in lengths if length <= network.prefixlen)
        for wider in filter(None, map(ranges.get, around)):
            for entry in local:
                if (other := wider.rival(*entry)) is not None:
                    yield tunnels[entry[2]], tunnels[other], network
