"""EnclaveIPLookup's routes, flattened into the ranges of enclaves/function/kinds/ip_lookup.cc."""

from collections.abc import Iterator

from enclavegw.rules import scopes
from enclavegw.rules.scopes import ANY_ADDRESS, IPV6
from enclavegw.rules.text import Compiled, Source, Words, output
from enclavegw.wire.codec import encode
from enclavegw.wire.rules import NextHop, Range, Routes

MAX_ROUTES = 2_000_000
NO_ROUTE = 0

Prefixes = dict[tuple[int, int], int]  # a next hop's index, by the first address and minus the last


def _next_hop(text: str) -> NextHop | None:
    """Returns None for a route that drops. Click's form, an optional gateway and then an output, is accepted
    too."""
    words = Words(text.rstrip(","))
    if words.accept("drop", "blackhole", "unreachable"):
        words.end()
        return None
    gateway = 0
    if words.accept("via") or "." in words.peek() or ":" in words.peek():
        gateway = words.take("gateway", scopes.address)
        if gateway >= IPV6:
            raise ValueError("gateway: expected IPv4; for IPv6, give each next hop an output")
    words.accept("output", "port", "dev", "-")
    port = words.take("output", output) if words or not gateway else 0
    words.end()
    return NextHop(gateway, port)


def _flatten(routes: Prefixes, whole: tuple[int, int]) -> dict[int, int]:
    """Maps the start of each range to its next hop. Prefixes nest, so those that are still open form a stack."""
    ranges, around = {whole[0]: NO_ROUTE}, [(whole[1], NO_ROUTE)]

    def close_before(address: int) -> None:
        while around[-1][0] < address:
            end = around.pop()[0]
            ranges[end + 1] = around[-1][1]

    for first, minus_last in sorted(key for key in routes if whole[0] <= key[0] <= whole[1]):
        close_before(first)
        ranges[first] = routes[first, minus_last]
        around.append((-minus_last, ranges[first]))
    close_before(whole[1])
    return ranges


def _merged(ranges: dict[int, int]) -> Iterator[tuple[int, int]]:
    """Leaves out each range that has the next hop of the one before it."""
    last = None
    for start, next_hop in ranges.items():
        if last != (last := next_hop):
            yield start, next_hop


def compile_rules(source: Source) -> Compiled:
    routes: Prefixes = {}
    next_hops: dict[NextHop | None, int] = {None: NO_ROUTE}
    known: dict[str, tuple[int, int]] = {}  # by its spelling: the next hop's index, and its gateway
    count = 0
    for number, text in source.lines(MAX_ROUTES):
        count += 1
        try:
            prefix, *rest = text.split(None, 1)
            if (spelling := "".join(rest)) not in known:
                next_hop = _next_hop(spelling)
                index = next_hops.setdefault(next_hop, len(next_hops))
                known[spelling] = index, next_hop.gateway if next_hop else 0
            index, gateway = known[spelling]
            if "-" in prefix:
                raise ValueError("expected a prefix such as 10.1.0.0/16, not a range")
            default = ANY_ADDRESS[: 1 if gateway else 2]
            for first, last in default if prefix.lower() == "default" else [scopes.network(prefix)]:
                if gateway and first >= IPV6:
                    raise ValueError("gateway: an IPv6 route takes only an output")
                if routes.setdefault((first, -last), index) != index:
                    raise ValueError("an earlier line routes this prefix elsewhere")
        except ValueError as error:
            source.fail(number, error)
    ipv4, ipv6 = (_merged(_flatten(routes, whole)) for whole in ANY_ADDRESS)
    table = Routes(
        next_hops=[one or NextHop(0, 0) for one in next_hops],
        ipv4=[Range(start, next_hop) for start, next_hop in ipv4],
        ipv6=[Range(divmod(start - IPV6, 1 << 64), next_hop) for start, next_hop in ipv6],
    )
    return Compiled(encode(table), count)
