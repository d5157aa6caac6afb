"""Turning on as much of the kernel's forwarding as the tunnels need, and turning it off again."""

import socket
from collections.abc import Iterable, Set
from dataclasses import replace
from ipaddress import ip_network

from enclavegw import Failure, say
from enclavegw.guard import subnets, sysctl
from enclavegw.guard.instance import Guard
from enclavegw.guard.interfaces import Interfaces, is_safe_name
from enclavegw.guard.record import MachineRecord
from enclavegw.iproute import ip
from enclavegw.values import IPNetwork

ACCEPT_RA_AS_HOST, ACCEPT_RA_ALWAYS = 1, 2


def is_on(version: int) -> bool:
    return bool(sysctl.read(version, "all", "forwarding"))


def leading_to(local: Iterable[IPNetwork], interfaces: Interfaces) -> set[str]:
    """Returns the interfaces with IPv4 routes to those subnets. If a subnet has none but the default route, its
    hosts may be anywhere, or behind a NAT, so every interface counts."""
    outside_tunnels = {
        name
        for name in interfaces.names()
        if name != "lo" and is_safe_name(name) and not interfaces.is_tunnel(name)
    }
    routes = [
        (ip_network(route["dst"]), hop["dev"])
        for route in ip("-4", "route", "show")
        for hop in route.get("nexthops", [route])
        if route["dst"] != "default" and hop.get("dev") in outside_tunnels
    ]
    found: set[str] = set()
    for subnet in subnets.collapsed(local):
        found |= {name for network, name in routes if network.overlaps(subnet)} or outside_tunnels
    return found


def still_opened(record: MachineRecord) -> MachineRecord:
    """Forgets what is off again, as after a boot, and what someone else has since turned on for all traffic.
    Turning on IPv6's forwarding also sets its default for new interfaces, which `_set_ipv6` undoes."""
    return replace(
        record,
        forwarding=frozenset(
            name for name in record.forwarding if sysctl.read(4, name, "forwarding") and not is_on(4)
        ),
        ipv6_forwarding=record.ipv6_forwarding and is_on(6) and not sysctl.read(6, "default", "forwarding"),
    )


def _set_ipv6(on: bool) -> None:
    """IPv6 forwards on all interfaces or on none. The setting of each says only whether it acts as a router, and so
    ignores router advertisements. That stays as it was, and the default routes that they gave stay too."""
    names = ["default", *(name for _, name in socket.if_nameindex())]
    as_router = {name: sysctl.read(6, name, "forwarding") or 0 for name in names}
    listening = [name for name in names if sysctl.read(6, name, "accept_ra") == ACCEPT_RA_AS_HOST]
    for name in listening:
        sysctl.write(6, name, "accept_ra", ACCEPT_RA_ALWAYS)
    sysctl.write(6, "all", "forwarding", int(on))
    for name, value in as_router.items():
        sysctl.write(6, name, "forwarding", value)
    for name in listening:
        sysctl.write(6, name, "accept_ra", ACCEPT_RA_AS_HOST)


def close(record: MachineRecord, kept: Set[str] = frozenset(), keep_ipv6: bool = False) -> None:
    record = still_opened(record)
    for name in record.forwarding - kept:
        sysctl.write(4, name, "forwarding", 0)
    if record.ipv6_forwarding and not keep_ipv6:
        _set_ipv6(False)


def adjust(guard: Guard, wanted: MachineRecord, interfaces: Set[str], ipv6: bool) -> None:
    """Sets the guard to `wanted`, with IPv4 forwarding on those interfaces and perhaps IPv6 forwarding. The guard
    limits an interface to the tunnels' traffic from before it forwards until it no longer does."""
    try:
        close(wanted, interfaces, ipv6)
        wanted = still_opened(wanted)
        opening = set() if is_on(4) else {name for name in interfaces if sysctl.read(4, name, "forwarding") == 0}
        opening_ipv6 = ipv6 and sysctl.read(6, "all", "forwarding") == 0
        guard.set(
            replace(
                wanted,
                forwarding=wanted.forwarding | opening,
                ipv6_forwarding=wanted.ipv6_forwarding or opening_ipv6,
            )
        )
        for name in opening:
            sysctl.write(4, name, "forwarding", 1)
        if opening_ipv6:
            _set_ipv6(True)
    except OSError as error:
        raise Failure(
            f"cannot turn on forwarding, since {error.filename} cannot be written: {error.strerror}; "
            "set net.ipv4.ip_forward, and for IPv6 net.ipv6.conf.all.forwarding"
        ) from None
    if opening:
        say(f"the kernel did not forward IPv4; it now does on {', '.join(sorted(opening))}, for the tunnels alone")
    if opening_ipv6:
        say("the kernel did not forward IPv6; it now does, for the tunnels alone")
