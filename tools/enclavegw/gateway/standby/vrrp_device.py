"""The device at which `up` and keepalived meet, as keepalived.py describes."""

import fcntl
import socket
import struct
from contextlib import ExitStack, suppress
from typing import IO

from enclavegw import as_failure, devices, inheritance
from enclavegw.processes import is_readable

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
SIOCSIFFLAGS, SIOCGIFADDR, RTMGRP_IPV4_IFADDR = 0x8914, 0x8915, 0x10


def _request(name: str, flags: int) -> bytes:
    return struct.pack("16sH22x", name.encode(), flags)


def _wrap(descriptor: int) -> IO[bytes]:
    return open(descriptor, "r+b", buffering=0)


class VrrpDevice(ExitStack):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self._events = self.enter_context(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE))
        self._events.bind((0, RTMGRP_IPV4_IFADDR))
        self._ioctls = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self._open()

    def _open(self) -> None:
        def make() -> IO[bytes]:
            with ExitStack() as on_error:
                made = on_error.enter_context(open("/dev/net/tun", "r+b", buffering=0))
                fcntl.ioctl(made, TUNSETIFF, _request(self._name, IFF_TUN | IFF_NO_PI))
                on_error.pop_all()
            return made

        with as_failure(OSError, f"cannot make the device {self._name}, which keepalived tracks: "):
            self.enter_context(inheritance.keep(self._name, make, _wrap))

    def set_healthy(self, healthy: bool) -> None:
        if not devices.interface_index(self._name):  # someone has deleted it
            self._open()
        flags = devices.interface_flags(self._name)
        if bool(flags & devices.IFF_UP) != healthy:
            fcntl.ioctl(self._ioctls, SIOCSIFFLAGS, _request(self._name, flags ^ devices.IFF_UP))

    def is_master(self) -> bool:
        with suppress(OSError):
            return bool(fcntl.ioctl(self._ioctls, SIOCGIFADDR, _request(self._name, 0)))
        return False

    def wait_for_change(self, timeout: float) -> None:
        if is_readable(self._events, timeout):
            with suppress(OSError):  # more has happened than its buffer holds
                self._events.recv(1)
