"""From a site's interfaces to DPDK's devices and the router's arguments."""

import fcntl
import os
import re
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address

from enclavegw.site.model import Side

SIOCGIFADDR, SIOCGIFHWADDR = 0x8915, 0x8927


def is_pci(side: Side) -> bool:
    return re.match(r"[\da-fA-F]+:", side.interface) is not None


def is_kernel_interface(side: Side) -> bool:
    return not is_pci(side) and not side.interface.startswith("net_")


def device(side: Side, name: str) -> str:
    """`name` tells the two sides' devices apart."""
    if is_kernel_interface(side):
        frames = ",framesz=16384,blocksz=16384,framecnt=512" if side.mtu > 1900 else ",framecnt=1024"
        return f"net_af_packet_{name},iface={side.interface}{frames}"
    return side.interface


def port_name(side: Side, name: str) -> str:
    own = device(side, name).partition(",")[0]
    return ("0000:" + own.lower())[-12:] if is_pci(side) else own


def _ask_kernel(side: Side, request: int) -> bytes:
    """The socket address that it answers with, or nothing."""
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            return fcntl.ioctl(probe, request, side.interface.encode().ljust(40, b"\0"))[16:]
    except OSError:
        return b""


def kernel_address(side: Side) -> IPv4Address | None:
    answer = _ask_kernel(side, SIOCGIFADDR)
    return IPv4Address(answer[4:8]) if answer else None


def known_mac(side: Side) -> str | None:
    """Without asking DPDK."""
    if side.mac or not is_kernel_interface(side):
        return side.mac
    return _ask_kernel(side, SIOCGIFHWADDR)[2:8].hex(":") or None


def dpdk_arguments(devices: Sequence[str], threads: int = 1) -> list[str]:
    """No files shared with other DPDK programs and no pinning; and for virtual devices alone, no huge pages."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    pci = [f"--allow={one}" for one in devices if not one.startswith("net_")]
    virtual = [f"--vdev={one}" for one in devices if one.startswith("net_")]
    memory = ["--in-memory", *pci] if pci else ["--no-huge", "--no-pci", "--no-shconf", "-m", "256"]
    quiet = ["--no-telemetry", "--log-level=lib.eal:warning"]
    return ["--dpdk", *memory, *quiet, f"--lcores=(0-{threads - 1})@({cores})", *virtual, "--"]
