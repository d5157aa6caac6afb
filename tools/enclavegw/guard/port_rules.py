"""The nftables table and the policy routing for the record of a gateway in port mode."""

from collections.abc import Iterator

from enclavegw.guard import pairs, routing, subnets
from enclavegw.guard.firewall import Table, quoted
from enclavegw.guard.pairs import MAX_SOURCES, MAX_SOURCES_PER_TENANT
from enclavegw.guard.record import GatewayRecord
from enclavegw.guard.routing import IPPROTO, Rule
from enclavegw.guard.subnets import Pair
from enclavegw.values import IPNetwork

# The priorities of the rules.
EXEMPT, OWN_TO_GATEWAY, OWN_REFUSED, OWN_REST, COPIES, INBOUND, TO_GATEWAY, REFUSED, END = range(10, 19)


def _firewall(record: GatewayRecord, local: list[IPNetwork]) -> Table:
    table = Table(record.bridges)
    shapes = pairs.add_sets(table, record.pairs, local)
    table.set("outside", "ipv4_addr", record.outside_addresses)
    table.set("links", "ifname", quoted(record.links))
    table.set("copies", "ifname", quoted(record.links - record.carriers - record.bridges))
    table.set("carriers", "ifname", quoted(record.carriers))
    table.set("outside_links", "ifname", quoted(record.outside_links))
    pairs.add_chains(table, "", shapes)

    # Copies are dropped before DNAT can change them, and before they fill the connection tracker.
    # So are those for the gateway itself, which a kernel that forwards would answer with ICMP errors.
    table.set("outside_copies", "ifname", quoted(record.outside_links - record.bridges))
    copies = [
        "iifname @outside_copies ip daddr @outside fib daddr type unicast drop",
        f"iifname @copies ip daddr {record.inside_address} fib daddr type unicast drop",
        "iifname @copies ip daddr != @outside fib daddr type unicast jump outbound",
    ]
    table.chain("prerouting", copies, "filter hook prerouting priority raw - 10")
    from_link, to_link = ("iifname @links ", "oifname @links ") if record.tenant else ("", "")
    forward = [
        "iifname . oifname @bridged accept",
        "ip daddr @outside accept",
        "ip saddr @outside iifname != @outside_links fib saddr . iif oif exists accept",
        f"{from_link}oifname != @carriers jump outbound",
        f"{to_link}iifname != @carriers jump inbound",
    ]
    table.chain("forward", forward, "filter hook forward priority filter - 10")
    if not record.tenant:
        pairs.add_chains(table, "own_", [shape for shape in shapes if shape[2]])
        table.set("ports", "inet_service", record.ports)
        sent = [
            'oifname "lo" accept',
            "tcp sport @ports accept",
            f"ip saddr {record.inside} oifname != @carriers jump own_outbound",
        ]
        received = [
            'iifname "lo" accept',
            "tcp dport @ports accept",
            f"ip daddr {record.inside} iifname != @links iifname != @carriers jump own_inbound",
        ]
        table.chain("output", sent, "filter hook output priority filter - 10")
        table.chain("input", received, "filter hook input priority filter - 10")
    return table


def _own_traffic(record: GatewayRecord, local: list[IPNetwork], narrow: list[Pair]) -> Iterator[Rule]:
    for port in sorted(record.ports):
        yield Rule(EXEMPT, f"iif lo {IPPROTO['tcp']} sport {port}", f"goto {END}")
    on_link = (
        (max(one, record.inside, key=lambda subnet: subnet.prefixlen), remote)
        for one, remote in narrow
        if one.overlaps(record.inside)
    )
    for source, remotes in pairs.sources(on_link, MAX_SOURCES):
        if record.route:
            yield Rule(
                OWN_TO_GATEWAY, f"iif lo from {source}", routing.table(remotes, local, "unicast", record.route)
            )
        yield Rule(OWN_REFUSED, f"iif lo from {source}", routing.table(remotes, local, "unreachable"))
    yield Rule(OWN_REST, "iif lo", f"goto {END}")


def _inbound(record: GatewayRecord) -> Iterator[Rule]:
    """Widening these sources would block replies from the Internet, so with too many, only nftables filters
    them."""
    sources = pairs.merged_sources((remote, one) for one, remote in record.pairs)
    for source, its in sorted(sources.items()) if len(sources) <= MAX_SOURCES else ():
        for link in sorted(record.outside_links):
            yield Rule(INBOUND, f"iif {link} from {source}", routing.table(its, (), "blackhole"))


def _routing(record: GatewayRecord, local: list[IPNetwork]) -> Iterator[Rule]:
    """Forwarded packets go to a blackhole route. An unreachable route would send an ICMP error for the kernel's
    copy of a packet, and that would end a connection in the tunnel."""
    yield routing.last_rule(END, ports=not record.tenant)
    narrow = [pair for pair in record.pairs if pair[1].prefixlen]
    default = [pair for pair in record.pairs if not pair[1].prefixlen]  # never widened for the others' sake
    if not record.tenant:
        for address in sorted(record.outside_addresses):
            yield from (Rule(EXEMPT, f"{end} {address}", f"goto {END}") for end in ("from", "to"))
        yield from _own_traffic(record, local, narrow)
        yield from _inbound(record)
    limit = MAX_SOURCES_PER_TENANT if record.tenant else MAX_SOURCES
    arrivals = [f"iif {link} " for link in sorted(record.links)] if record.tenant else [""]
    for source, remotes in (*pairs.sources(narrow, limit), *pairs.sources(default, limit)):
        blackholes = routing.table(remotes, local, "blackhole")
        if record.route:
            onward = routing.table(remotes, local, "unicast", record.route)
            for link in sorted(record.links - record.carriers):
                yield Rule(COPIES, f"iif {link} from {source}", blackholes)
            yield from (Rule(TO_GATEWAY, f"{arrival}from {source}", onward) for arrival in arrivals)
        yield from (Rule(REFUSED, f"{arrival}from {source}", blackholes) for arrival in arrivals)


def of(record: GatewayRecord) -> tuple[Table, list[Rule]]:
    local = subnets.local_parts(record.local, {remote for _, remote in record.pairs})
    return _firewall(record, local), list(dict.fromkeys(_routing(record, local)))
