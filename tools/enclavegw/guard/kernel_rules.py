"""The nftables table and the policy routing for tunnels in kernel mode that share the machine's routes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from enclavegw.guard import exemptions, pairs, routing, subnets, sysctl
from enclavegw.guard.firewall import IP, Table, quoted
from enclavegw.guard.interfaces import TUN_GROUP
from enclavegw.guard.record import Flow, KernelRecord
from enclavegw.guard.routing import NUMBER_MASK, Routes, Rule
from enclavegw.guard.subnets import Pair
from enclavegw.iproute import BYPASS
from enclavegw.values import IPNetwork

# The priorities of the rules. The tenants with interfaces of their own come before these.
EXEMPT, ERRORS, NARROW, NARROW_REFUSED, ON_LINK, DEFAULT, DEFAULT_REFUSED, BOUND, UNBOUND, END = range(95, 105)
SKIP = f"goto {END}"

TUNNELLED = 0x2000  # in a connection's mark: it has had a packet from the TUN device
NEIGHBOUR_DISCOVERY = "icmpv6 type { nd-router-solicit, nd-router-advert, nd-neighbor-solicit, nd-neighbor-advert }"

# An ICMP error quotes a packet. The kernel routes it with no regard to that packet, so it must be marked, and one
# that the connection tracker cannot place is dropped.
ERRORS_NOT_PLACED = (
    "icmp type { destination-unreachable, time-exceeded, parameter-problem } ct state invalid drop",
    "icmpv6 type < 128 ct state invalid drop",
)


def local_parts(record: KernelRecord) -> list[IPNetwork]:
    remote = {one for _, one in record.pairs | record.route_based_pairs}
    return subnets.local_parts(record.local | exemptions.NEVER_ROUTED, remote)


def into_device(
    record: KernelRecord, version: int, remote: Iterable[IPNetwork], local: list[IPNetwork], source: str = ""
) -> Routes:
    """While the device cannot carry that IP version, the routes refuse."""
    if version not in record.usable_versions:
        return routing.table(remote, local, "unreachable")
    return routing.table(remote, local, "unicast", f"dev {record.device}{source and f' src {source}'}")


def _has_default(record: KernelRecord) -> bool:
    return any(remote.prefixlen == 0 for _, remote in record.pairs)


def _marking(table: Table, record: KernelRecord, flows: list[Flow], number: int) -> None:
    remote = {one for _, one in record.pairs}
    arriving, leaving = exemptions.marking(table, remote, record.ssh_ports, record.open_ports, flows)
    through_tunnel = [
        f'iifname "{record.device}" ct mark set ct mark | {TUNNELLED}',
        f"iifgroup {TUN_GROUP} accept",
    ]
    errors = (
        f"meta l4proto {{ 1, 58 }} ct state related ct mark & {TUNNELLED} != 0 meta mark set {number & NUMBER_MASK}"
    )
    table.chain("mark_arriving", [*through_tunnel, *arriving], "filter hook prerouting priority mangle + 10")
    table.chain("mark_leaving", [*leaving, errors, *ERRORS_NOT_PLACED], "route hook output priority mangle + 10")


def _firewall(record: KernelRecord, local: list[IPNetwork], flows: list[Flow], number: int) -> Table:
    table = Table(record.bridges)
    shapes = pairs.add_sets(table, record.pairs | record.route_based_pairs, local)
    pairs.add_chains(table, "narrow_", (shape for shape in shapes if shape[2]))
    pairs.add_chains(table, "default_", (shape for shape in shapes if not shape[2]))
    table.subnet_sets("attached", record.attached)
    table.set("bridges", "ifname", quoted(record.bridges))

    # Only these cases need the connection tracker, which a gateway is otherwise spared.
    tracked = _has_default(record) or bool(record.open_ports)
    if tracked:
        _marking(table, record, flows, number)
    received, sent = exemptions.accepting(flows)
    for name, exempt, way, peer, own in (
        ("inbound", received, "iif", "s", "d"),
        ("outbound", sent, "oif", "d", "s"),
    ):
        outside_tunnels = f"{way}group {TUN_GROUP} return"
        table.chain(f"forwarded_{name}", [outside_tunnels, f"jump narrow_{name}", f"jump default_{name}"])
        rules = [outside_tunnels, *exempt, f'{way}name "lo" return', f"{NEIGHBOUR_DISCOVERY} return"]
        rules += [f"{exemptions.dhcp(peer, own)} return", *([f"{exemptions.MARKED_CONNECTION} return"] * tracked)]
        on_link = [f"{ip} {peer}addr @attached{version} return" for version, ip in IP.items()]
        table.chain(f"own_{name}", [*rules, f"jump narrow_{name}", *on_link, f"jump default_{name}"])

    forwarded = ["iifname . oifname @bridged accept", "jump forwarded_inbound", "jump forwarded_outbound"]
    table.chain("input", ["jump own_inbound"], "filter hook input priority filter - 10")
    table.chain("output", ["jump own_outbound"], "filter hook output priority filter - 10")
    table.chain("forward", forwarded, "filter hook forward priority filter - 10")
    # NAT may give a packet a local source after it has been routed. What a bridge only switches is left alone.
    translated = ["oifname != @bridges goto own_outbound", "fib saddr type local goto own_outbound"]
    table.chain("postrouting", translated, "filter hook postrouting priority srcnat + 10")
    return table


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
    yield from _from_local(from_narrow, NARROW)
    if default:
        yield Rule(ERRORS, "iif lo", into_device(record, version, {one for _, one in some}, local), NUMBER_MASK)
        on_link = subnets.local_parts(record.attached, {one for _, one in some})
        yield from (
            Rule(ON_LINK, f"iif lo to {one}", SKIP)
            for one in on_link
            if one.version == version and not subnets.within([one], (it for _, it in narrow))
        )
        yield from exemptions.answering(ON_LINK, record.ssh_ports if down else (), SKIP)
        yield from _from_local(from_default, DEFAULT)
    remotes = {one for _, one in narrow}
    rest = [into_device(record, version, remotes, local), routing.table(remotes, local, "unreachable")]
    yield from _unbound(version, from_narrow, rest, from_default)


def of(record: KernelRecord, number: int) -> tuple[Table, list[Rule]]:
    local, flows = local_parts(record), sorted(record.logins, key=str)
    rules = (
        rule._replace(version=version)
        for version in sysctl.versions()
        for rule in _routing(record, version, local, flows)
    )
    return _firewall(record, local, flows, number), list(dict.fromkeys(rules))
