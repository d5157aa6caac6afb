"""This machine's SSH ports, and its open connections on them, which the guard must not cut."""

import os
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from enclavegw import Failure
from enclavegw.guard.interfaces import TUN_GROUP
from enclavegw.guard.record import Flow
from enclavegw.iproute import ip, run_tool
from enclavegw.values import IPAddress

SSH_PORT = 22
SSH_SETTINGS = ("ssh/sshd_config", "ssh/sshd_config.d/*.conf", "systemd/system/ssh*.socket.d/*.conf")  # in /etc
PORT_SETTING = re.compile(
    r"^\s*(?:Port[ \t=]+|ListenAddress[ \t=]+\S+:|ListenStream *= *(?:\S+:)?)(\d+)\b", re.I | re.M
)
LISTENER = re.compile(r':(\d+) .*users:.*\("(?:sshd|dropbear)"')


def ssh_ports() -> frozenset[int]:
    """Only root can see which sockets are sshd's, so this reads sshd's settings too."""
    found = [*os.environ.get("SSH_CONNECTION", "").split()[3:4], str(SSH_PORT)]
    found += LISTENER.findall(run_tool("ss", "--no-header", "--numeric", "--tcp", "--listening", "--processes"))
    for pattern in SSH_SETTINGS:
        with suppress(OSError):
            for path in Path("/etc").glob(pattern):
                with suppress(OSError):
                    found += PORT_SETTING.findall(path.read_text(errors="replace"))
    return frozenset(int(port) for port in found if port.isdecimal() and 0 < int(port) < 65536)


def _connections(ports: Set[int]) -> Iterator[tuple[IPAddress, Flow]]:
    """Yields each connection with its local address, including the IPv4 connections of IPv6 sockets."""
    listing = run_tool("ss", "--no-header", "--numeric", "--tcp", "state", "established", "state", "syn-recv")
    end = r"(?:\[::ffff:(?=\d+\.)|\[)?([\da-f:.]+)\]?(?:%\S+)?:(\d+)"
    for own, own_port, peer, peer_port in re.findall(rf" {end} +{end}(?!\S)", listing):
        if int(own_port) in ports:
            yield ip_address(own), Flow("tcp", ip_address(peer), int(peer_port), int(own_port))


def exempt_flows(ports: Set[int], kept: Set[Flow] = frozenset()) -> frozenset[Flow]:
    """Returns the connections to those ports that are exempt already, or that bypass every guard and tunnel."""
    tunnels = {link.get("ifname") for link in ip("link", "show", "group", TUN_GROUP)}
    return frozenset(flow for own, flow in _connections(ports) if flow in kept or _is_outside(own, flow, tunnels))


def _is_outside(own: IPAddress, flow: Flow, tunnels: Set[str]) -> bool:
    """The route lookup omits the local port, since the guard's rules exempt that port while there is no TUN
    device."""
    try:
        route = ip("route", "get", flow.peer, "from", own)[0]
    except Failure:  # there is none
        return False
    return route["dev"] not in tunnels and route.get("type") != "local"
