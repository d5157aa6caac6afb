"""The nftables table and the policy routing that a gateway in kernel mode needs once, whatever its tenants."""

from collections.abc import Iterator

from enclavegw.guard import exemptions, sysctl
from enclavegw.guard.firewall import Table, quoted
from enclavegw.guard.interfaces import TUN_GROUP
from enclavegw.guard.record import MachineRecord
from enclavegw.guard.routing import Rule
from enclavegw.iproute import BYPASS

MAIN_OUTSIDE_TUNNELS, DEFAULT_OUTSIDE_TUNNELS = 32764, 32765  # priorities, just before that of the main table


def _firewall(record: MachineRecord) -> Table:
    table = Table(record.bridges)
    table.chain(
        "mark_arriving",
        [f"iifgroup {TUN_GROUP} accept", *exemptions.MARK_IPSEC_RECEIVED],
        "filter hook prerouting priority mangle + 10",
    )

    # ESP must not loop into a tunnel. A hub sends packets back into the device that they came from, and Linux would
    # tell their senders of a better route.
    into_tunnel = [
        f"oifgroup != {TUN_GROUP} accept",
        f"{exemptions.IPSEC_SENT} drop",
        "icmp type redirect drop",
        "icmpv6 type nd-redirect drop",
    ]
    table.chain("output", into_tunnel, "filter hook output priority filter - 10")

    if len(record.links) > 1:
        table.set("links", "ifname", quoted(record.links))
        table.set("same_link", "ifname . ifname", (f"{name} . {name}" for name in quoted(record.links)))
        apart = "iifname @links oifname @links iifname . oifname != @same_link drop"
        table.chain("between_tenants", [apart], "filter hook forward priority filter - 10")

    if record.forwarding or record.ipv6_forwarding:  # it was off, and is on for the tunnels alone
        table.set("opened", "ifname", quoted(record.forwarding))
        rules = [
            f"iifgroup {TUN_GROUP} accept",
            f"oifgroup {TUN_GROUP} accept",
            "iifname . oifname @bridged accept",
        ]
        rules += ["meta nfproto ipv4 iifname @opened drop", *(["meta nfproto ipv6 drop"] * record.ipv6_forwarding)]
        table.chain("forward", rules, "filter hook forward priority filter - 10")
    return table


def _routing(record: MachineRecord) -> Iterator[Rule]:
    """The main table may send the peers' addresses into a route-based tunnel. ESP then takes a default route."""
    for version in sysctl.versions() if record.route_based else ():
        yield Rule(MAIN_OUTSIDE_TUNNELS, "iif lo", f"lookup main suppress_ifgroup {TUN_GROUP}", BYPASS, version)
        if routes := tuple(route for its, route in record.default_routes if its == version):
            yield Rule(DEFAULT_OUTSIDE_TUNNELS, "iif lo", routes, BYPASS, version)


def of(record: MachineRecord) -> tuple[Table, list[Rule]]:
    return _firewall(record), list(_routing(record))
