"""The nftables table and the policy routing for an endpoint's or a client's record."""

from collections.abc import Iterator
from ipaddress import IPv4Network, collapse_addresses

from enclavegw.guard import routing, subnets
from enclavegw.guard.firewall import Table
from enclavegw.guard.interfaces import TUN_GROUP
from enclavegw.guard.record import EndpointRecord, Flow
from enclavegw.guard.routing import BYPASS, IPPROTO, Rule

# Priorities. Each prefix length has two, so the longest prefix also decides between the guards of two clients.
EXEMPT, LONGEST_PREFIX, END = 20, 21, 87
NEVER_ROUTED = frozenset(
    map(IPv4Network, ("0.0.0.0/32", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32"))
)
DHCP_SERVER, DHCP_CLIENT = 67, 68
SYN, NOT_SYN = "tcp flags & (syn | ack) == syn", "tcp flags & (syn | ack) != syn"
MARK_CONNECTION = f"ct mark set ct mark | {BYPASS}"
MARKED = f"ct mark & {BYPASS} == {BYPASS}"


def _match(flow: Flow, peer: str, own: str) -> str:
    """Returns an nftables match. One of `peer` and `own` is `s` for source, and the other is `d` for
    destination."""
    own_port = f" {flow.protocol} {own}port {flow.own_port}" if flow.own_port else ""
    return f"ip {peer}addr {flow.peer} {flow.protocol} {peer}port {flow.peer_port}{own_port}"


def _firewall(record: EndpointRecord, local: list[IPv4Network], flows: list[Flow]) -> Table:
    table = Table(record.bridges)
    table.set("remote", "ipv4_addr", collapse_addresses(record.remote), interval=True)
    table.set("narrow", "ipv4_addr", collapse_addresses(record.remote - {subnets.EVERYTHING}), interval=True)
    table.set("local", "ipv4_addr", local, interval=True)
    table.set("ssh", "inet_service", record.ssh_ports)
    table.set("provisioning", "inet_service", record.provisioning_ports)

    # A connection that may stay outside the tunnel is marked, and its packets with it, before they are routed.
    called = [f"tcp dport @provisioning {MARK_CONNECTION}", f"ip saddr != @narrow tcp dport @ssh {MARK_CONNECTION}"]
    table.chain("called", called)
    mark_packet = f"{MARKED} meta mark set meta mark | {BYPASS}"
    arriving = [
        f"iifgroup {TUN_GROUP} accept",
        f'iifname != "lo" ip saddr @remote ip saddr != @local {SYN} ct state new fib daddr type local jump called',
        mark_packet,
    ]
    table.chain("mark_arriving", arriving, "filter hook prerouting priority mangle + 10")
    leaving = [*(f"{_match(flow, 'd', 's')} {MARK_CONNECTION}" for flow in flows), mark_packet]
    table.chain("mark_leaving", leaving, "route hook output priority mangle + 10")

    for name, way, peer, own in (("inbound", "iif", "s", "d"), ("outbound", "oif", "d", "s")):
        rules = [f'{way}name "lo" return', f"{way}group {TUN_GROUP} return", f"ip {peer}addr @local return"]
        rules += [f"{MARKED} return", f"ip {peer}addr @narrow drop"]
        rules += [f"udp {peer}port {DHCP_SERVER} udp {own}port {DHCP_CLIENT} return", f"ip {peer}addr @remote drop"]
        table.chain(name, rules)
    # These do not depend on the connection tracker, which may have forgotten a flow, or never seen its start.
    received = [
        f"{_match(flow, 's', 'd')}{f' {NOT_SYN}' if flow.protocol == 'tcp' else ''} accept" for flow in flows
    ]
    sent = [f"{_match(flow, 'd', 's')} accept" for flow in flows]
    forwarded = ["iifname . oifname @bridged accept", "jump inbound", "jump outbound"]
    table.chain("input", [*received, "jump inbound"], "filter hook input priority filter - 10")
    table.chain("output", [*sent, "jump outbound"], "filter hook output priority filter - 10")
    table.chain("forward", forwarded, "filter hook forward priority filter - 10")
    return table


def _routing(record: EndpointRecord, local: list[IPv4Network], flows: list[Flow]) -> Iterator[Rule]:
    skip = f"goto {END}"
    yield routing.last_rule(END)
    yield Rule(EXEMPT, "", skip, mask=BYPASS)
    for flow in flows:
        own_port = f" sport {flow.own_port}" if flow.own_port else ""
        yield Rule(EXEMPT, f"iif lo to {flow.peer} {IPPROTO[flow.protocol]} dport {flow.peer_port}{own_port}", skip)
    # The kernel routes an answer before nftables can mark it. With no TUN device that must not fail, so these
    # ports skip the guard's routes, and nftables drops what it has not marked.
    for port in sorted(() if record.route else record.provisioning_ports):
        yield Rule(EXEMPT, f"iif lo {IPPROTO['tcp']} sport {port}", skip)
    for length in sorted({one.prefixlen for one in record.remote}, reverse=True):
        priority, some = (
            LONGEST_PREFIX + 2 * (32 - length),
            [one for one in record.remote if one.prefixlen == length],
        )
        if length == 0:
            yield Rule(priority, f"iif lo {IPPROTO['udp']} sport {DHCP_CLIENT} dport {DHCP_SERVER}", skip)
        if record.route:
            yield Rule(priority, "", routing.table(some, local, "unicast", record.route))
        for port in sorted(record.ssh_ports if length == 0 else ()):
            yield Rule(priority + 1, f"iif lo {IPPROTO['tcp']} sport {port}", skip)
        yield Rule(priority + 1, "", routing.table(some, local, "unreachable"))


def of(record: EndpointRecord) -> tuple[Table, list[Rule]]:
    local = subnets.local_parts(record.local | NEVER_ROUTED, record.remote)
    flows = sorted(record.servers | record.logins)
    return _firewall(record, local, flows), list(_routing(record, local, flows))
