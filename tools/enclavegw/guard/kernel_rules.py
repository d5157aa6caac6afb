"""The policy routing for tunnels in kernel mode that share the machine's routes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from enclavegw.guard import exemptions, kernel_firewall, pairs, routing, subnets, sysctl
from enclavegw.guard.firewall import Table
from enclavegw.guard.record import Flow, KernelRecord
from enclavegw.guard.routing import NUMBER_MASK, Routes, Rule
from enclavegw.guard.subnets import Pair
from enclavegw.iproute import BYPASS
from enclavegw.values import IPNetwork

# The priorities of the rules. The tenants with interfaces of their own come before these.
EXEMPT, ERRORS, INNERMOST, INNERMOST_REFUSED, ROUTE_BASED, NARROW, NARROW_REFUSED = range(95, 102)
ON_LINK, DEFAULT, DEFAULT_REFUSED, BOUND, UNBOUND, END = range(102, 108)
SKIP = f"goto {END}"


def local_parts(record: KernelRecord) -> list[IPNetwork]:
    every = record.pairs | record.route_based_pairs
    local = record.local - pairs.behind_other_tunnels(every, record.attached)
    return subnets.local_parts(local | exemptions.NEVER_ROUTED, {one for _, one in every})


def into_device(
    record: KernelRecord, version: int, remote: Iterable[IPNetwork], local: list[IPNetwork], source: str = ""
) -> Routes:
    """While the device cannot carry that IP version, the routes refuse."""
    if version not in record.usable_versions:
        return routing.table(remote, local, "unreachable")
    return routing.table(remote, local, "unicast", f"dev {record.device}{source and f' src {source}'}")


class _Source(NamedTuple):
    """A local subnet, and the routes for the packets that come from it."""

    subnet: IPNetwork
    routes: Routes
    refusals: Routes
    serves_unbound: bool


def _sources(record: KernelRecord, version: int, some: list[Pair], local: list[IPNetwork]) -> Iterator[_Source]:
    """The routes prefer an address that the machine has in the subnet. A tunnel for everything prefers only one
    that the default route would have given."""
    for subnet, remotes in pairs.sources(some, pairs.MAX_SOURCES):
        is_narrow = all(one.prefixlen for one in remotes)
        own = next(
            (str(one) for one, is_default in record.addresses if one in subnet and (is_narrow or is_default)), ""
        )
        routes = into_device(record, version, remotes, local, own)
        yield _Source(subnet, routes, routing.table(remotes, local, "unreachable"), bool(own))


def _from_local(sources: list[_Source], priority: int) -> Iterator[Rule]:
    for source in sources:
        yield Rule(priority, f"from {source.subnet}", source.routes)
        yield Rule(priority + 1, f"from {source.subnet}", source.refusals)


def _unbound(version: int, narrow: list[_Source], rest: list[Routes], default: list[_Source]) -> Iterator[Rule]:
    """For the machine's own packets that have no source yet. They use the very tables that they would use with one,
    since that is where the kernel keeps a path MTU. `rest` is for the subnets in which the machine has no
    address."""
    # No rule of IPv6 matches a missing source, so there the packets that have one skip these.
    selector = "iif lo from 0.0.0.0/32" if version == 4 else "iif lo"
    if version == 6:
        yield from (Rule(BOUND, f"iif lo from {half}", SKIP) for half in ("::/1", "8000::/1"))
    tables = [one.routes for one in narrow if one.serves_unbound] + rest
    tables += [table for one in default if one.serves_unbound for table in (one.routes, one.refusals)]
    yield from (Rule(UNBOUND, selector, table) for table in tables if table)


def _to_route_based(record: KernelRecord, version: int, some: list[Pair], local: list[IPNetwork]) -> Iterator[Rule]:
    """Leaves a route-based pair within one of these pairs to the main table, but for those of these within it."""
    inner = subnets.within((one for _, one in record.route_based_pairs), (one for _, one in some))
    innermost = subnets.within((one for _, one in some), inner)
    route_based = subnets.grouped((remote, own) for own, remote in record.route_based_pairs if remote in inner)
    closer = [
        (own, remote)
        for own, remote in some
        if remote in innermost and all(own.prefixlen > one.prefixlen for one in route_based.get(remote, ()))
    ]
    yield from _from_local(list(_sources(record, version, closer, local)), INNERMOST)
    for remote, owns in sorted(route_based.items()):
        yield from (Rule(ROUTE_BASED, f"from {own} to {remote}", SKIP) for own in subnets.collapsed(owns))


def _without_source(record: KernelRecord) -> set[IPNetwork]:
    """Returns the remote subnets for which the machine has no address in a local subnet."""
    local = {one for one, _ in record.pairs}
    with_source = {one for one in local if any(own in one for own, _ in record.addresses)}
    served = {remote for one, remote in record.pairs if one in with_source}
    return {one for _, one in record.pairs if one.prefixlen} - served


def _routing(record: KernelRecord, version: int, local: list[IPNetwork], flows: list[Flow]) -> Iterator[Rule]:
    some = [pair for pair in record.pairs if pair[0].version == version]
    if not some:
        return
    narrow, default = [it for it in some if it[1].prefixlen], [it for it in some if not it[1].prefixlen]
    down = version not in record.usable_versions
    yield routing.last_rule(END, ports=bool(flows))
    yield Rule(EXEMPT, "iif lo", SKIP, mask=BYPASS)
    yield from (
        Rule(EXEMPT, exemptions.flow_selector(flow), SKIP) for flow in flows if flow.peer.version == version
    )
    yield from exemptions.answering(EXEMPT, record.open_ports if down else (), SKIP)
    if version == 4:
        yield Rule(EXEMPT, exemptions.DHCP_SELECTOR, SKIP)
    from_narrow, from_default = (list(_sources(record, version, its, local)) for its in (narrow, default))
    yield Rule(EXEMPT, f"iif {record.device}", SKIP, NUMBER_MASK)  # as rp_filter looks an error's source up
    yield Rule(ERRORS, "", into_device(record, version, {one for _, one in some}, local), NUMBER_MASK)
    yield from _to_route_based(record, version, some, local)
    yield from _from_local(from_narrow, NARROW)
    on_link = subnets.local_parts(record.attached, {one for _, one in some})
    if default:
        yield from (
            Rule(ON_LINK, f"iif lo to {one}", SKIP)
            for one in on_link
            if one.version == version and not subnets.within([one], (it for _, it in narrow))
        )
        yield from exemptions.answering(ON_LINK, record.ssh_ports if down else (), SKIP)
        yield from _from_local(from_default, DEFAULT)
    remotes, outside = {one for _, one in narrow}, subnets.collapsed([*local, *on_link])
    rest = [into_device(record, version, remotes, outside), routing.table(remotes, outside, "unreachable")]
    yield from _unbound(version, from_narrow, rest, from_default)


def of(record: KernelRecord, number: int) -> tuple[Table, list[Rule]]:
    local, flows = local_parts(record), sorted(record.logins, key=str)
    rules = (
        rule._replace(version=version)
        for version in sysctl.versions()
        for rule in _routing(record, version, local, flows)
    )
    return kernel_firewall.of(record, local, flows, _without_source(record), number), list(dict.fromkeys(rules))
