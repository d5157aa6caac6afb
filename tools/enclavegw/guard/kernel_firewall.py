"""The nftables table for tunnels in kernel mode that share the machine's routes."""

from collections.abc import Set

from enclavegw.guard import exemptions, pairs
from enclavegw.guard.firewall import IP, Table, quoted
from enclavegw.guard.interfaces import TUN_GROUP
from enclavegw.guard.record import Flow, KernelRecord
from enclavegw.guard.routing import NUMBER_MASK
from enclavegw.values import IPNetwork

TUNNELLED = 0x2000  # in a connection's mark: it has had a packet from the TUN device
NEIGHBOUR_DISCOVERY = "icmpv6 type { nd-router-solicit, nd-router-advert, nd-neighbor-solicit, nd-neighbor-advert }"

# An ICMP error quotes a packet. The kernel routes it with no regard to that packet, so it must be marked, and one
# that the connection tracker cannot place is dropped.
ERRORS = {4: "icmp type { destination-unreachable, time-exceeded, parameter-problem }", 6: "icmpv6 type < 128"}
ERRORS_NOT_PLACED = tuple(f"{match} ct state invalid drop" for match in ERRORS.values())


def _mark_errors(table: Table, record: KernelRecord, tracked: bool, number: int) -> None:
    """Marks the ICMP errors that belong in a tunnel. An inside router's come from outside the local subnets."""
    table.subnet_sets("policy_based", (one for _, one in record.pairs if one.prefixlen))
    table.subnet_sets("route_based", (one for _, one in record.route_based_pairs))
    mark = f"meta mark set {number & NUMBER_MASK}"
    related = f"meta l4proto {{ 1, 58 }} ct state related ct mark & {TUNNELLED} != 0"
    rules = [f'iifname "{record.device}" ct mark set ct mark | {TUNNELLED}'] * tracked
    rules += [f"iifgroup {TUN_GROUP} accept", "iifname @links accept"]
    rules += [
        f"{ERRORS[version]} {ip} daddr @policy_based{version} {ip} daddr != @local{version} "
        f"{ip} daddr != @route_based{version} fib daddr type != local {mark}"
        for version, ip in IP.items()
    ]
    rules += [f"{related} fib daddr type != local {mark}"] * tracked
    table.chain("mark_their_errors", rules, "filter hook prerouting priority mangle + 11")
    if tracked:
        own = [f"{related} {mark}", *ERRORS_NOT_PLACED]
        table.chain("mark_own_errors", own, "route hook output priority mangle + 11")


def _mark_exempt(table: Table, record: KernelRecord, flows: list[Flow]) -> None:
    remote = {one for _, one in record.pairs}
    arriving, leaving = exemptions.marking(table, remote, record.ssh_ports, record.open_ports, flows)
    outside = f"iifgroup {TUN_GROUP} accept"
    table.chain("mark_arriving", [outside, *arriving], "filter hook prerouting priority mangle + 10")
    table.chain("mark_leaving", leaving, "route hook output priority mangle + 10")


def _without_source(table: Table, remote: Set[IPNetwork]) -> list[str]:
    """Returns rules that drop the machine's own connections to those subnets, for which it has no local address.
    Routes cannot do that, since the kernel routes again once it has chosen another address."""
    table.subnet_sets("without_source", remote)
    exempt = [f"oifgroup {TUN_GROUP}", 'oifname "lo"', exemptions.dhcp("d", "s"), exemptions.MARKED_CONNECTION]
    return [f"{match} accept" for match in exempt] + [
        f"{ip} daddr @without_source{version} {ip} daddr != @local{version} {ip} daddr != @attached{version} "
        "ct direction original drop"
        for version, ip in IP.items()
    ]


def _inside_only(table: Table, record: KernelRecord) -> list[str]:
    """Returns rules that keep the default route's interface from standing in for an inside network."""
    table.subnet_sets("inside", record.inside_networks)
    table.set("outside", "ifname", quoted(record.outside_links))
    return [
        f"{near}group {TUN_GROUP} {far}name @outside {ip} {end} @inside{version} drop"
        for near, far, end in (("iif", "oif", "daddr"), ("oif", "iif", "saddr"))
        for version, ip in IP.items()
    ]


def of(
    record: KernelRecord, local: list[IPNetwork], flows: list[Flow], without_source: Set[IPNetwork], number: int
) -> Table:
    table = Table(record.bridges)
    shapes = pairs.add_sets(table, record.pairs | record.route_based_pairs, local)
    pairs.add_chains(table, "narrow_", (shape for shape in shapes if shape[2]))
    pairs.add_chains(table, "default_", (shape for shape in shapes if not shape[2]))
    table.subnet_sets("attached", record.attached)
    table.set("bridges", "ifname", quoted(record.bridges))
    table.set("links", "ifname", quoted(record.links))

    # Only these cases need the connection tracker, which a gateway is otherwise spared.
    has_default = any(remote.prefixlen == 0 for _, remote in record.pairs)
    tracked = has_default or bool(record.open_ports or without_source or (flows and record.route_based_pairs))
    _mark_errors(table, record, tracked, number)
    if tracked:
        _mark_exempt(table, record, flows)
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

    # A tenant with an interface of its own may use the same addresses, and has its own table.
    of_others = [
        f'{near}name @links {far}group {TUN_GROUP} {far}name != "{record.device}" accept'
        for near, far in (("oif", "iif"), ("iif", "oif"))
    ]
    forwarded = ["iifname . oifname @bridged accept", *of_others, *_inside_only(table, record)]
    forwarded += ["jump forwarded_inbound", "jump forwarded_outbound"]
    unsourced = _without_source(table, without_source) if without_source else []
    table.chain("input", ["jump own_inbound"], "filter hook input priority filter - 10")
    table.chain("output", ["jump own_outbound", *unsourced], "filter hook output priority filter - 10")
    table.chain("forward", forwarded, "filter hook forward priority filter - 10")
    # NAT may give a packet a local source after it has been routed. What a bridge only switches is left alone.
    translated = [of_others[0], "oifname != @bridges goto own_outbound", "fib saddr type local goto own_outbound"]
    table.chain("postrouting", translated, "filter hook postrouting priority srcnat + 10")
    return table
