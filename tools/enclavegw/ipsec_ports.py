"""Checks that the UDP ports of IKE and ESP are free, and names whoever has one."""

import errno
import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress

from enclavegw import Failure
from enclavegw.iproute import run_tool
from enclavegw.values import IPAddress

IP_FREEBIND = 15
FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}


class InUse(Failure):
    def __init__(self, port: int) -> None:
        self.holder = _holder(port)
        by = self.holder and f" by {self.holder}"
        super().__init__(f"UDP port {port} is in use{by}; stop the other IKE daemon, gateway or endpoint")


def _holder(port: int) -> str:
    """Returns the name of a program that has the port, if this user may know it."""
    with suppress(Failure):
        listing = run_tool("ss", "--no-header", "--numeric", "--udp", "--all", "--processes", f"sport = {port}")
        if found := re.search(r'users:\(\("([\w .+-]+)"', listing):
            return found[1]
    return ""


def _bind(version: int, address: str, port: int) -> None:
    with socket.socket(FAMILIES[version], socket.SOCK_DGRAM) as probe:
        if version == 6:
            probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        probe.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)  # a standby listens at an address that it lacks
        probe.bind((address, port))


def check_free(addresses: Sequence[IPAddress], ports: Iterable[int]) -> None:
    """With no addresses, it checks all. An address that the machine lacks is no error, since it may come later."""
    try:
        socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ESP).close()
    except PermissionError:
        raise Failure("the socket for ESP needs root, or CAP_NET_RAW") from None
    for port in ports:
        for version, address in [(one.version, str(one)) for one in addresses] or [(4, ""), (6, "")]:
            try:
                _bind(version, address, port)
            except PermissionError:
                raise Failure(f"UDP port {port} needs root, or CAP_NET_BIND_SERVICE") from None
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise InUse(port) from None
