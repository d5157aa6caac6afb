"""From a site's interfaces to DPDK's devices and the router's arguments."""

import fcntl
import os
import re
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address
from pathlib import Path

from enclavegw.site.model import Side

SIOCGIFFLAGS, SIOCGIFMTU, SIOCGIFHWADDR = 0x8913, 0x8921, 0x8927
IFF_UP, IFF_RUNNING = 0x1, 0x40
USUAL_MTU = 1500
PCI_ADDRESS = re.compile(r"[\da-fA-F]+:")


def is_pci(side: Side) -> bool:
    return PCI_ADDRESS.match(side.interface) is not None


def is_kernel_interface(side: Side) -> bool:
    return not is_pci(side) and not side.interface.startswith("net_")


def device(side: Side, name: str) -> str:
    """`name` tells the two sides' devices apart."""
    if is_kernel_interface(side):
        frames = ",framesz=16384,blocksz=16384,framecnt=512" if mtu(side) > 1900 else ",framecnt=1024"
        return f"net_af_packet_{name},iface={side.interface}{frames}"
    return side.interface


def port_name(side: Side, name: str) -> str:
    own = device(side, name).partition(",")[0]
    return ("0000:" + own.lower())[-12:] if is_pci(side) else own


def _ask_kernel(side: Side, request: int) -> bytes:
    """Nothing if it is no interface of the kernel's."""
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            return fcntl.ioctl(probe, request, side.interface.encode().ljust(40, b"\0"))[16:]
    except OSError:
        return b""


def kernel_flags(side: Side) -> int:
    return int.from_bytes(_ask_kernel(side, SIOCGIFFLAGS)[:2], "little")


def kernel_mtu(side: Side) -> int | None:
    return int.from_bytes(_ask_kernel(side, SIOCGIFMTU)[:4], "little") or None


def mtu(side: Side) -> int:
    return side.mtu or min(kernel_mtu(side) or USUAL_MTU, USUAL_MTU)


def kernel_has(address: IPv4Address) -> bool:
    """On any interface."""
    return (
        re.search(
            rf" {re.escape(str(address))}\n( +/.*\n)* +/32 host LOCAL", Path("/proc/net/fib_trie").read_text()
        )
        is not None
    )


def known_mac(side: Side) -> str | None:
    """Without asking DPDK."""
    if side.mac or not is_kernel_interface(side):
        return side.mac
    return _ask_kernel(side, SIOCGIFHWADDR)[2:8].hex(":") or None


def dpdk_arguments(devices: Sequence[str], threads: int = 1) -> list[str]:
    """No files shared with other DPDK programs and no pinning; and for virtual devices alone, no huge pages."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    pci = [f"--allow={one}" for one in devices if PCI_ADDRESS.match(one)]
    virtual = [f"--vdev={one}" for one in devices if not PCI_ADDRESS.match(one)]
    memory = ["--in-memory", *pci] if pci else ["--no-huge", "--no-pci", "--no-shconf", "-m", "256"]
    quiet = ["--no-telemetry", "--log-level=lib.eal:warning"]
    return ["--dpdk", *memory, *quiet, f"--lcores=(0-{threads - 1})@({cores})", *virtual, "--"]
