"""From a site's interfaces to DPDK's devices and the router's arguments."""

import fcntl
import hashlib
import math
import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path

from enclavegw import Failure, inheritance, warn

SIOCGIFFLAGS, SIOCGIFMTU, SIOCGIFHWADDR, SIOCGIFINDEX = 0x8913, 0x8921, 0x8927, 0x8933
IFF_UP, IFF_RUNNING = 0x1, 0x40
DEFAULT_MTU = 1500
PCI_ADDRESS = r"(?:[\da-fA-F]{4}:)?[\da-fA-F]{2}:[\da-fA-F]{2}\.[0-7]"
VMBUS_ID = r"[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}"
NO_PCI_DEVICE = "0000:00:00.0"  # the host bridge; with nothing allowed, DPDK would open every NIC

# An af_packet ring's slots. The kernel takes 66 bytes of each, and a frame that fills one may have been cut.
SLOT_OVERHEAD = 66 + 1 + 14 + 4  # with the Ethernet header and a VLAN tag
DEFAULT_SLOT_BYTES, PAGE_BYTES, MAX_SLOT_BYTES = 2048, 4096, 65280  # a DPDK buffer holds no more
MAX_SLOTS, MAX_RING_BYTES = 1024, 16 << 20
BUFFERS_PER_PORT = 3072  # a little over what `make_pool` in elements/dpdk/port.cc asks for
THREAD_MEGABYTES = 16  # for each further thread's queues and buffers on one port

_ioctl_results: dict[tuple[str, int], bytes] = {}
_largest_mtus: dict[str, int] = {}


@dataclass(frozen=True)
class Side:
    """A gateway's outside or inside: the interface and its addresses."""

    interface: str
    address: IPv4Interface
    gateway: IPv4Address | None
    mac: str | None
    mtu: int | None
    vlan: int | None = None
    threads: int = 1  # of the router


def pci_addresses(device: str) -> list[str]:
    """Returns a device's PCI addresses with their domains. A failsafe device has one for each sub-device."""
    return [("0000:" + one.lower())[-12:] for one in re.findall(rf"(?:^|,dev\()({PCI_ADDRESS})", device)]


def is_pci(side: Side) -> bool:
    return re.match(PCI_ADDRESS, side.interface) is not None


def is_vmbus(side: Side) -> bool:
    return re.match(VMBUS_ID, side.interface) is not None


def is_kernel_interface(side: Side) -> bool:
    return not is_pci(side) and not is_vmbus(side) and not side.interface.startswith("net_")


def needs_huge_pages(device: str) -> bool:
    return bool(pci_addresses(device) or re.match(f"{VMBUS_ID}|net_vdev_netvsc", device))


def _argument(device: str, key: str) -> str | None:
    """Returns the value of a device argument. `key` is a regular expression."""
    found = re.search(rf",(?:{key})=([^,)]+)", device)
    return found[1] if found else None


def _packet_interface(side: Side) -> str | None:
    """Returns the kernel's name for the interface, if the port is an af_packet device."""
    if side.interface.startswith("net_af_packet"):
        return _argument(side.interface, "iface")
    return side.interface if is_kernel_interface(side) else None


def _slot_size(side: Side) -> int:
    """A slot must hold the largest frame that the interface receives, which may exceed our own MTU."""
    needed = max(kernel_mtu(side) or 0, mtu(side)) + SLOT_OVERHEAD
    if needed <= DEFAULT_SLOT_BYTES:
        return DEFAULT_SLOT_BYTES
    return min(math.ceil(needed / PAGE_BYTES) * PAGE_BYTES, MAX_SLOT_BYTES)


def _ring_arguments(side: Side) -> str:
    """Returns the af_packet ring's arguments that the site file's device string does not set."""
    slot = _slot_size(side)
    if _argument(side.interface, "framesz|blocksz"):
        return ""
    size = "" if slot == DEFAULT_SLOT_BYTES else f",framesz={slot},blocksz={math.lcm(slot, PAGE_BYTES)}"
    count = min(MAX_SLOTS, MAX_RING_BYTES // slot // 16 * 16)  # whole blocks
    return size if _argument(side.interface, "framecnt") else f"{size},framecnt={count}"


def device(side: Side, name: str) -> str:
    """Returns the side's DPDK device string. `name` makes a virtual device's name unique."""
    if is_kernel_interface(side):
        queues = f",qpairs={side.threads}" if side.threads > 1 else ""
        return f"net_af_packet_{name},iface={side.interface}{_ring_arguments(side)}{queues}"
    if _packet_interface(side):
        return side.interface + _ring_arguments(side)
    # DPDK takes short addresses and capitals, but finds a port only by its full name.
    return re.sub(rf"(?:^|(?<=,dev\()){PCI_ADDRESS}", lambda it: pci_addresses(it[0])[0], side.interface)


def hotplug_device(side: Side) -> str:
    """Returns the device string with which a graph opens the port after DPDK has started. Its name changes when the
    interface is recreated or needs another ring."""
    index = int.from_bytes(_interface_ioctl(side, SIOCGIFINDEX)[:4], "little")
    suffix = hashlib.sha256(f"{side.interface} {index} {mtu(side)} {_slot_size(side)}".encode()).hexdigest()[:8]
    base_name, _, arguments = device(side, suffix).partition(",")
    return f"{base_name.lower() if is_vmbus(side) else base_name},{arguments}"


def port_name(side: Side, name: str) -> str:
    """Returns the name for FromDPDKPort. Only the router knows the port's name for a vdev_netvsc device, so that is
    given as the whole device string."""
    if side.interface.startswith("net_vdev_netvsc"):
        return f'"{side.interface}"'
    base_name = device(side, name).partition(",")[0]
    return base_name.lower() if is_vmbus(side) else base_name


def _ioctl(interface: str, request: int) -> bytes:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        return fcntl.ioctl(probe, request, interface.encode().ljust(40, b"\0"))[16:]


def interface_index(interface: str) -> int:
    """Returns 0 if the interface does not exist now."""
    try:
        return socket.if_nametoindex(interface)
    except OSError:
        return 0


def interface_flags(interface: str) -> int:
    """Raises OSError if there is no such interface."""
    return int.from_bytes(_ioctl(interface, SIOCGIFFLAGS)[:2], "little")


def _interface_ioctl(side: Side, request: int) -> bytes:
    """Returns no bytes if the side is not a kernel interface. For an interface that has gone, it returns the last
    result, so that a graph stays valid when one of its tenants loses its interface."""
    if (name := _packet_interface(side)) is None:
        return b""
    with suppress(OSError):
        _ioctl_results[name, request] = _ioctl(name, request)
    return _ioctl_results.get((name, request), b"")


def kernel_index(side: Side) -> int:
    return interface_index(_packet_interface(side) or side.interface)


def kernel_flags(side: Side) -> int:
    return int.from_bytes(_interface_ioctl(side, SIOCGIFFLAGS)[:2], "little")


def kernel_mtu(side: Side) -> int | None:
    return int.from_bytes(_interface_ioctl(side, SIOCGIFMTU)[:4], "little") or None


def set_largest_mtu(side: Side, largest: int) -> None:
    """Records the largest MTU of a device that only DPDK can query."""
    _largest_mtus[side.interface] = largest


def mtu(side: Side) -> int:
    """Returns the MTU for sending."""
    return side.mtu or min(kernel_mtu(side) or _largest_mtus.get(side.interface, DEFAULT_MTU), DEFAULT_MTU)


def identity(side: Side) -> object:
    """Returns a value that changes when the port must be reopened, because its interface was recreated or its MTU
    needs another ring or graph. The value is None while the interface is gone, and constant for any device but
    af_packet."""
    if _packet_interface(side) is None:
        return side.interface
    index = kernel_index(side)
    return (index, _slot_size(side), mtu(side)) if index else None


def kernel_has_address(address: IPv4Address) -> bool:
    """Whether any of the kernel's interfaces has this address."""
    routes = Path("/proc/net/fib_trie").read_text()
    return re.search(rf" {re.escape(str(address))}\n( +/.*\n)* +/32 host LOCAL", routes) is not None


def known_mac(side: Side) -> str | None:
    """Returns the MAC address, if it can be known without DPDK."""
    if side.mac or not is_kernel_interface(side):
        return side.mac
    return _interface_ioctl(side, SIOCGIFHWADDR)[2:8].hex(":") or None


def _buffer_megabytes(devices: Sequence[str]) -> int:
    """Returns the extra memory that these devices need for jumbo frames."""
    slots = (int(size) for one in devices if (size := _argument(one, "framesz") or "").isdigit())
    return sum(BUFFERS_PER_PORT * slot >> 20 for slot in slots)


def _netvsc_claims_interfaces(root: Path) -> bool:
    """On Hyper-V, DPDK's vdev_netvsc driver takes each interface that has no route, unless it is named."""
    return any(root.glob("sys/bus/vmbus/devices/*")) and any(
        root.glob("usr/lib/*/dpdk/pmds-*/librte_net_vdev_netvsc.so*")
    )


def dpdk_arguments(
    devices: Sequence[str],
    threads: int = 1,
    megabytes: int = 256,
    hotplugged: Sequence[str] = (),
    root: Path = Path("/"),
) -> list[str]:
    """DPDK shares no files with other programs and pins no thread. It uses huge pages only for real NICs.
    `hotplugged` are the devices that a graph will open later."""
    cores, every = ",".join(map(str, sorted(os.sched_getaffinity(0)))), [*devices, *hotplugged]
    real = [one.removesuffix(",") for one in every if re.match(f"{PCI_ADDRESS}|{VMBUS_ID}", one)]
    virtual = [one for one in devices if one not in real]
    if _netvsc_claims_interfaces(root) and not any(one.startswith("net_vdev_netvsc") for one in virtual):
        virtual.append("net_vdev_netvsc,ignore=1")
    if any(map(needs_huge_pages, every)):
        # A failsafe device opens its own parts. A netvsc device needs the PCI bus open, for its virtual function.
        memory = ["--in-memory", *(f"--allow={one}" for one in real or [NO_PCI_DEVICE])]
    else:
        megabytes += threads * _buffer_megabytes(every) + (threads - 1) * len(every) * THREAD_MEGABYTES
        memory = ["--no-huge", "--no-pci", "--no-shconf", "-m", str(megabytes)]
    quiet = ["--no-telemetry", "--log-level=lib.eal:warning"]
    lcores = f"--lcores=(0-{threads - 1})@({cores})"
    return ["--dpdk", *memory, *quiet, lcores, *(f"--vdev={one}" for one in virtual), "--"]


def check_interface(name: str, side: Side, shared: bool = False) -> None:
    """Raises Failure if the interface cannot be used. `name` is its table in the site file. The kernel may have the
    same address on a `shared` interface."""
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
        warn(f"{side.interface} has no link")
    if mtu(side) > (limit := kernel_mtu(side) or 0):
        raise Failure(f"{name}.mtu: expected at most {limit}, which is the MTU of {side.interface}")
    if not shared and kernel_has_address(side.address.ip):
        warn(
            f"the kernel has {side.address.ip} too, and will answer for it; to share its addresses, use kernel mode"
        )


def _claimed_name(side: Side, root: Path) -> str | None:
    """Returns one name for all spellings of an interface, or None if no other process can open the device."""
    device = side.interface
    name = device if is_kernel_interface(side) else _argument(device, "remote")
    if name is None and (addresses := pci_addresses(device)):
        kept = sorted((root / "sys/bus/pci/devices" / addresses[0]).glob("net/*"))  # by mlx4 and mlx5
        name = kept[0].name if kept else addresses[0]
    if is_vmbus(side):
        name = device.partition(",")[0].lower()
    name = name or _argument(device, r"\w*iface\w*")
    with suppress(OSError):
        return name and socket.if_indextoname(socket.if_nametoindex(name))
    return name


def lock_interface(interface: str) -> socket.socket | None:
    """Locks the interface for as long as the returned socket is open, or returns None if it is locked already. The
    socket's abstract name belongs to the network namespace, as the interface does."""
    with suppress(OSError):
        return inheritance.bind(b"\0enclavegw " + hashlib.sha256(interface.encode()).digest())
    return None


def claim(name: str, side: Side, root: Path = Path("/")) -> socket.socket:
    """Locks the side's interface, if another process could open it. `name` is the side's table in the site file."""
    interface = _claimed_name(side, root)
    if (lock := lock_interface(interface) if interface else socket.socket(socket.AF_UNIX)) is None:
        raise Failure(
            f"{name}.interface: another gateway is running with {interface}, or another table names it too"
        )
    return lock
