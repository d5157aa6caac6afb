"""The nftables table and the policy routing for an endpoint's or a client's record."""

from collections.abc import Iterator

from enclavegw.guard import exemptions, routing, subnets
from enclavegw.guard.firewall import Table
from enclavegw.guard.interfaces import TUN_GROUP
from enclavegw.guard.record import EndpointRecord, Flow
from enclavegw.guard.routing import Rule
from enclavegw.iproute import BYPASS
from enclavegw.values import IPNetwork

# Priorities. Each prefix length has two, so the longest prefix also decides between the guards of two clients.
EXEMPT, LONGEST_PREFIX, END = 20, 21, 87


def _firewall(record: EndpointRecord, local: list[IPNetwork], flows: list[Flow]) -> Table:
    table = Table(record.bridges)
    table.subnet_sets("local", local)
    arriving, leaving = exemptions.marking(table, record.remote, record.ssh_ports, record.provisioning_ports, flows)
    arriving = [f"iifgroup {TUN_GROUP} accept", *exemptions.MARK_IPSEC_RECEIVED, *arriving]
    table.chain("mark_arriving", arriving, "filter hook prerouting priority mangle + 10")
    table.chain("mark_leaving", leaving, "route hook output priority mangle + 10")

    for name, way, peer, own in (("inbound", "iif", "s", "d"), ("outbound", "oif", "d", "s")):
        rules = [f'{way}name "lo" return', f"{way}group {TUN_GROUP} return", f"ip {peer}addr @local4 return"]
        rules += [f"{exemptions.MARKED_CONNECTION} return", f"ip {peer}addr @narrow4 drop"]
        rules += [f"{exemptions.dhcp(peer, own)} return", f"ip {peer}addr @remote4 drop"]
        table.chain(name, rules)
    received, sent = exemptions.accepting(flows)
    forwarded = ["iifname . oifname @bridged accept", "jump inbound", "jump outbound"]
    table.chain("input", [*received, "jump inbound"], "filter hook input priority filter - 10")
    table.chain("output", [*sent, "jump outbound"], "filter hook output priority filter - 10")
    table.chain("forward", forwarded, "filter hook forward priority filter - 10")
    return table


def _routing(record: EndpointRecord, local: list[IPNetwork], flows: list[Flow]) -> Iterator[Rule]:
    skip = f"goto {END}"
    yield routing.last_rule(END)
    yield Rule(EXEMPT, "", skip, mask=BYPASS)
    yield from (Rule(EXEMPT, exemptions.flow_selector(flow), skip) for flow in flows)
    yield from exemptions.answering(EXEMPT, () if record.route else record.provisioning_ports, skip)
    for length in sorted({one.prefixlen for one in record.remote}, reverse=True):
        priority, some = (
            LONGEST_PREFIX + 2 * (32 - length),
            [one for one in record.remote if one.prefixlen == length],
        )
        if length == 0:
            yield Rule(priority, exemptions.DHCP_SELECTOR, skip)
        if record.route:
            yield Rule(priority, "", routing.table(some, local, "unicast", record.route))
        yield from exemptions.answering(priority + 1, record.ssh_ports if length == 0 else (), skip)
        yield Rule(priority + 1, "", routing.table(some, local, "unreachable"))


def of(record: EndpointRecord) -> tuple[Table, list[Rule]]:
    local = subnets.local_parts(record.local | exemptions.NEVER_ROUTED, record.remote)
    flows = sorted(flow for flow in record.servers | record.logins if flow.peer.version == 4)
    return _firewall(record, local, flows), list(_routing(record, local, flows))
