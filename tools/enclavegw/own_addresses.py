"""The addresses from which this machine's kernel reaches others."""

import socket
from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from enclavegw.devices import DEFAULT_MTU
from enclavegw.iproute import BYPASS, ip
from enclavegw.values import IPAddress

IP_MTU, IPV6_MTU = 14, 24
IPV6_ADDR_PREFERENCES, IPV6_PREFER_SRC_PUBLIC = 72, 2  # RFC 5014
DISCARD_PORT = 9
MAX_MTU = 65535
PRIVATE = tuple(map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")))


class Route(NamedTuple):
    source: IPAddress
    mtu: int


def is_private(address: IPAddress) -> bool:
    """Unlike Python's own test, this counts the ranges for documentation as public."""
    return any(address in network for network in PRIVATE)


def route_to(peer: IPAddress) -> Route | None:
    """Returns the route that ESP would take. Connecting a UDP socket makes the look-up, and sends nothing."""
    ipv4 = peer.version == 4
    with suppress(OSError), socket.socket(socket.AF_INET if ipv4 else socket.AF_INET6, socket.SOCK_DGRAM) as probe:
        with suppress(PermissionError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, BYPASS)
        if not ipv4:
            probe.setsockopt(socket.IPPROTO_IPV6, IPV6_ADDR_PREFERENCES, IPV6_PREFER_SRC_PUBLIC)
        probe.connect((str(peer), DISCARD_PORT))
        mtu = probe.getsockopt(*((socket.IPPROTO_IP, IP_MTU) if ipv4 else (socket.IPPROTO_IPV6, IPV6_MTU)))
        return Route(ip_address(probe.getsockname()[0]), mtu)
    return None


def mtu_at(address: IPAddress, interface: str = "") -> int:
    """Returns the MTU of the interface that has the address, or Ethernet's while none has it."""
    links = ip("address", "show", "to", address)
    found = (link["mtu"] for link in links if link.get("addr_info") and interface in ("", link["ifname"]))
    return min(next(found, DEFAULT_MTU), MAX_MTU)


@cache
def _main_address() -> IPAddress:
    """An address of the interface with the default route comes first, and IPv4 before IPv6."""
    default = {route.get("dev") for family in ("-4", "-6") for route in ip(family, "route", "show", "default")}
    found = [
        (link["ifname"] not in default, one["family"] != "inet", ip_address(one["local"]))
        for link in ip("address", "show", "up", "scope", "global")
        for one in link.get("addr_info", ())
        if "local" in one and not one.get("temporary")
    ]
    if not found:
        raise ValueError("this machine has no address yet")
    return min(found, key=lambda one: one[:2])[2]


@cache
def first_source(peer: IPAddress | None) -> IPAddress:
    """Returns the address that a peer knows this machine by, unless a NAT is between them. The answer stays the
    same for as long as this process runs, since it serves as an identity. Raises ValueError if there is no
    address."""
    route = peer and route_to(peer)
    return route.source if route else _main_address()
