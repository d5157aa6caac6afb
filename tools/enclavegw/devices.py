"""From a site's interfaces to DPDK's devices and the router's arguments."""

import fcntl
import hashlib
import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path

from enclavegw import Failure, say
from enclavegw.site.model import Side

SIOCGIFFLAGS, SIOCGIFMTU, SIOCGIFHWADDR, SIOCGIFINDEX = 0x8913, 0x8921, 0x8927, 0x8933
IFF_UP, IFF_RUNNING = 0x1, 0x40
USUAL_MTU = 1500
PCI_ADDRESS = re.compile(r"[\da-fA-F]+:")

_answers: dict[tuple[str, int], bytes] = {}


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


def later_device(side: Side) -> str:
    """For a graph to open. An interface that has been made anew, or has another MTU, is another device."""
    if not is_kernel_interface(side):
        return side.interface if "," in side.interface else f"{side.interface},"
    index = int.from_bytes(_ask_kernel(side, SIOCGIFINDEX)[:4], "little")
    return device(side, hashlib.sha256(f"{side.interface} {index} {mtu(side)}".encode()).hexdigest()[:8])


def port_name(side: Side, name: str) -> str:
    own = device(side, name).partition(",")[0]
    return ("0000:" + own.lower())[-12:] if is_pci(side) else own


def _ask_kernel(side: Side, request: int) -> bytes:
    """Nothing if it is no interface of the kernel's. One that has gone keeps its last answers, so that a graph for
    many tenants stays valid when one of them loses its interface."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        _answers[side.interface, request] = fcntl.ioctl(probe, request, side.interface.encode().ljust(40, b"\0"))[
            16:
        ]
    return _answers.get((side.interface, request), b"")


def kernel_index(side: Side) -> int:
    """0 if it is not there now."""
    try:
        return socket.if_nametoindex(side.interface)
    except OSError:
        return 0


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


def dpdk_arguments(devices: Sequence[str], threads: int = 1, megabytes: int = 256) -> list[str]:
    """No files shared with other DPDK programs and no pinning; and for virtual devices alone, no huge pages."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    pci = [f"--allow={one}" for one in devices if PCI_ADDRESS.match(one)]
    virtual = [f"--vdev={one}" for one in devices if not PCI_ADDRESS.match(one)]
    memory = ["--in-memory", *pci] if pci else ["--no-huge", "--no-pci", "--no-shconf", "-m", str(megabytes)]
    quiet = ["--no-telemetry", "--log-level=lib.eal:warning"]
    return ["--dpdk", *memory, *quiet, f"--lcores=(0-{threads - 1})@({cores})", *virtual, "--"]


def check_interface(name: str, side: Side, shared: bool = False) -> None:
    """`name` is its table's in the site file. A `shared` one is the kernel's too, with the same address."""
    if not is_kernel_interface(side):
        return
    present = [interface for _, interface in socket.if_nameindex()]
    if side.interface not in present:
        raise Failure(f"{name}.interface: there is no {side.interface}; this machine has {', '.join(present)}")
    try:
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW).close()
    except PermissionError:
        raise Failure(f"opening {side.interface} needs root, or CAP_NET_RAW and CAP_NET_ADMIN") from None
    if not kernel_flags(side) & IFF_UP:
        raise Failure(f"{name}.interface: {side.interface} is down; run `ip link set {side.interface} up`")
    if not kernel_flags(side) & IFF_RUNNING:
        say(f"warning: {side.interface} has no link")
    if mtu(side) > (most := kernel_mtu(side) or 0):
        raise Failure(f"{name}.mtu: expected at most {most}, which is the MTU of {side.interface}")
    if not shared and kernel_has(side.address.ip):
        say(f"warning: the kernel has {side.address.ip} too, and will answer for it; delete it there")


def claim_address(side: Side) -> socket.socket:
    """For as long as the socket is open. Its name belongs to the network namespace, as the interface does."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(b"\0enclavegw " + hashlib.sha256(f"{side.interface} {side.address.ip}".encode()).digest())
    except OSError:
        claim.close()
        raise Failure(f"another gateway is running with {side.address.ip} on {side.interface}") from None
    return claim
