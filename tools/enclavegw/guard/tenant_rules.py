"""The nftables table and the policy routing for a tenant in kernel mode that has an interface of its own.

Its plaintext passes only between that interface and its TUN device, whatever the main routing table says. So the
subnets of two tenants may overlap."""

from collections.abc import Iterator

from enclavegw.guard import exemptions, kernel_firewall, kernel_rules, pairs, routing, sysctl
from enclavegw.guard.firewall import IP, Table
from enclavegw.guard.interfaces import TUN_GROUP
from enclavegw.guard.kernel_rules import into_device
from enclavegw.guard.record import KernelRecord
from enclavegw.guard.routing import NUMBER_MASK, Rule
from enclavegw.values import IPNetwork

# The priorities of the rules.
TO_PEERS, TO_LINK, NOWHERE, FROM_LINK, FROM_LINK_REFUSED, LINK_REST = range(88, 94)


def _firewall(record: KernelRecord, local: list[IPNetwork], number: int) -> Table:
    table, link, device = Table(record.bridges), f'"{record.link}"', f'"{record.device}"'
    shapes = pairs.add_sets(table, record.pairs, local)
    pairs.add_chains(table, "", shapes)
    forwarded = ["iifname . oifname @bridged accept", f"iifname {device} oifname {device} accept"]
    for name, near, far in (("outbound", "iif", "oif"), ("inbound", "oif", "iif")):
        forwarded += [
            f"{near}name {link} {far}name {device} accept",
            f"{far}name {device} drop",
            f"{near}name {link} {far}group {TUN_GROUP} drop",
            f"{near}name {link} jump {name}",
        ]
    forwarded.sort(key=lambda rule: not rule.endswith("accept"))

    # Outside its tunnels, the main table routes the answers. That may be to another tenant with the same addresses.
    # With br_netfilter, prerouting also sees what a bridge only switches.
    unanswerable = f"iifname {link} fib saddr . iif oif missing drop"
    early, late = ([], [unanswerable]) if record.link in record.bridges else ([unanswerable], [])
    table.chain("forward", [*forwarded, *late], "filter hook forward priority filter - 10")
    exempt = [f"{match} accept" for match in (exemptions.dhcp("s", "d"), kernel_firewall.NEIGHBOUR_DISCOVERY)]
    exempt += [f"{match} fib daddr type local accept" for match in exemptions.IPSEC_RECEIVED]
    own = [f"iifname {device} drop", f"iifname != {link} accept", *exempt, "jump outbound", *late]
    table.chain("input", own, "filter hook input priority filter - 10")

    pairs.add_chains(table, "tunnelled_", shapes, "accept")
    table.subnet_sets("remote", (one for _, one in record.pairs))
    from_routers = [
        f"{kernel_firewall.ERRORS[version]} {ip} daddr @remote{version} {ip} daddr != @local{version} "
        f"fib daddr type != local meta mark set {number & NUMBER_MASK} accept"
        for version, ip in IP.items()
    ]
    arriving = [f"iifname != {link} accept", "jump tunnelled_outbound", *from_routers, *exempt, *early]
    table.chain("arriving", arriving, "filter hook prerouting priority mangle + 10")

    # A conntrack zone keeps the tenant's connections and fragments apart, and says whose an ICMP error is.
    if zone := record.zone:
        pairs.add_chains(table, "zone_", shapes, f"ct zone set {zone}")
        arriving = [f"iifname {device} ct zone set {zone}", f"iifname {link} jump zone_outbound"]
        errors = [f"ct zone {zone} meta mark set {number & NUMBER_MASK}", *kernel_firewall.ERRORS_NOT_PLACED]
        table.chain("zone", arriving, "filter hook prerouting priority -450")
        table.chain("errors", errors, "route hook output priority mangle + 10")
    return table


def _routing(record: KernelRecord, version: int, local: list[IPNetwork]) -> Iterator[Rule]:
    some = [pair for pair in record.pairs if pair[0].version == version]
    to_link = tuple(route for its, route in record.link_routes if its == version)
    yield routing.last_rule(kernel_rules.END, ports=False)
    for selector, mask in ((f"iif {record.device}", 0), ("iif lo", NUMBER_MASK)) if some else ():
        yield Rule(TO_PEERS, selector, into_device(record, version, (one for _, one in some), local), mask)
        if to_link:
            yield Rule(TO_LINK, selector, to_link, mask)
        yield Rule(NOWHERE, selector, "blackhole", mask)
    if any(" via " in route for route in to_link):
        yield Rule(TO_LINK, f"oif {record.link}", to_link)  # for the ESP to its endpoints
    if some:  # for the errors of inside routers
        remotes = {one for _, one in some}
        yield Rule(FROM_LINK, f"iif {record.link}", into_device(record, version, remotes, local), NUMBER_MASK)
    for source, remotes in pairs.sources(some, pairs.MAX_SOURCES_PER_TENANT):
        selector = f"iif {record.link} from {source}"
        yield Rule(FROM_LINK, selector, into_device(record, version, remotes, local))
        yield Rule(FROM_LINK_REFUSED, selector, routing.table(remotes, local, "blackhole"))
    yield Rule(LINK_REST, f"iif {record.link}", kernel_rules.SKIP)


def of(record: KernelRecord, number: int) -> tuple[Table, list[Rule]]:
    local = kernel_rules.local_parts(record)
    rules = (
        rule._replace(version=version) for version in sysctl.versions() for rule in _routing(record, version, local)
    )
    return _firewall(record, local, number), list(dict.fromkeys(rules))
