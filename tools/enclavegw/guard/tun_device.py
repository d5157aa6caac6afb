"""A persistent TUN device, which keeps its addresses and routes while the router restarts."""

import os
from collections.abc import Iterable
from contextlib import suppress

from enclavegw import Failure, devices
from enclavegw.guard.interfaces import TUN_GROUP, checked_name
from enclavegw.iproute import ip, ip_batch

HOP_OVERHEAD = 20 + 8 + 8 + 8 + 16  # IPv4, UDP, ESP's header, IV and ICV; the rest is padded to four with 2 more
MAX_MTU = 65535


def inner_mtu(path_mtu: int) -> int:
    """Returns the longest packet that an endpoint or a client can send to its gateway in one piece."""
    return (min(path_mtu, MAX_MTU) - HOP_OVERHEAD) // 4 * 4 - 2


def _is_ours(name: str) -> bool:
    (link,) = ip("-details", "-Numeric", "link", "show", "dev", name)
    return bool(link.get("linkinfo", {}).get("info_kind") == "tun" and link.get("group") == str(TUN_GROUP))


def delete(name: str) -> None:
    with suppress(Failure):  # it has gone
        if _is_ours(name):
            ip("link", "delete", "dev", name)


def make(name: str, route_based: bool = False) -> bool:
    """Returns False if an earlier run has left the device. Anyone could open one that has no owner. Only a
    route-based tunnel's device is a link on which the kernel may speak for itself."""
    if devices.interface_index(checked_name(name)):
        if not _is_ours(name):
            raise Failure(
                f"there is an interface {name} already, which enclavegw has not made; choose another name"
            )
        return False
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        raise Failure("cannot open /dev/net/tun; `modprobe tun` makes it, and its usual mode is 666")
    ip_batch(
        [f"tuntap add dev {name} mode tun user {os.geteuid()} vnet_hdr", f"link set dev {name} group {TUN_GROUP}"]
    )
    if not route_based:
        with suppress(Failure):  # the kernel has no IPv6
            ip("link", "set", "dev", name, "multicast", "off", "addrgenmode", "none")
    return True


class TunDevice:
    """A device that this process holds. `close` lets go of it, and leaves it in place."""

    def __init__(self, name: str, route_based: bool = False) -> None:
        self.name, self._route_based = name, route_based
        if (lock := devices.lock_interface(name)) is None:
            raise Failure(
                f"another gateway, endpoint or client is running with the device {name}; choose another name"
            )
        self._lock, self._index, self._mtu = lock, 0, 0
        self._remade = False

    def set_up(self, mtu: int) -> bool:
        """Makes the device if it is missing, and returns whether it did. Once it is up, it may be taken down."""
        made, index = False, devices.interface_index(self.name)
        if not index or index != self._index:
            made = make(self.name, self._route_based)
            ip("link", "set", "dev", self.name, "mtu", mtu, "up")
            self._remade, self._index = self._index != 0, devices.interface_index(self.name)
        elif mtu != self._mtu:
            ip("link", "set", "dev", self.name, "mtu", mtu)
        self._mtu = mtu
        return made

    def reason_to_reopen(self) -> str | None:
        """Says once that the device has been deleted and made again, after which the router must restart."""
        remade, self._remade = self._remade, False
        return f"the router's {self.name} has been deleted, and is made anew" if remade else None

    def change_addresses(self, add: Iterable[object], remove: Iterable[object] = ()) -> None:
        with suppress(Failure):  # they have gone
            ip_batch([f"address delete {one} dev {self.name}" for one in remove], "-force")
        ip_batch([f"address replace {one} dev {self.name}" for one in add])

    def set_carrier(self, wanted: bool) -> None:
        """Only a device that the router has open can have a carrier."""
        with suppress(Failure, OSError):
            flags = devices.interface_flags(self.name)
            if flags & devices.IFF_UP and bool(flags & devices.IFF_RUNNING) != wanted:
                ip("link", "set", "dev", self.name, "carrier", "on" if wanted else "off")

    def close(self) -> None:
        self._lock.close()

    def delete(self) -> None:
        delete(self.name)
        self.close()
