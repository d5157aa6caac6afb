"""Finds what a machine lacks for a gateway, and says how to repair each finding."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from enclavegw import Failure, __version__, devices
from enclavegw.devices import Side
from enclavegw.installation import Installation
from enclavegw.operating.finding import Finding, error, ok, warning
from enclavegw.processes import program

DPDK_DRIVERS, UIO_DRIVERS = ("vfio-pci", "mlx4_core", "mlx5_core"), ("igb_uio", "uio_pci_generic")
SERVICE_USER = "enclavegw"
NEEDS_SYS_ADMIN = "which needs physical addresses, and so CAP_SYS_ADMIN, which the service lacks"
BARE_VF = "is a Hyper-V virtual function, which gets only some of the frames and can be taken away"
USE_KERNEL = "leave the NIC to the kernel's driver, and name its interface"
USE_NETVSC = "name the hv_netvsc interface, as eth1 or as net_vdev_netvsc0,iface=eth1"
MIN_HUGE_PAGE_BYTES = 512 << 20
CAP_NET_ADMIN, CAP_NET_RAW = 12, 13


def _output(name: str, *arguments: str | Path) -> str | None:
    try:
        result = subprocess.run([program(name), *arguments], capture_output=True, text=True, timeout=30)
    except Failure:
        return None
    return result.stdout if result.returncode == 0 else None


def _driver_of(device: Path) -> str:
    return (device / "driver").resolve().name if (device / "driver").is_symlink() else "no driver"


class Doctor:
    """`sides` are the site file's interfaces, by table. The checks change nothing."""

    def __init__(
        self, installation: Installation | None, sides: Mapping[str, Side], root: Path = Path("/")
    ) -> None:
        self._installation, self._sides, self._root = installation, sides, root

    def examine(self, of_kernel_mode: Sequence[Finding] = ()) -> Iterator[Finding]:
        yield from self._cpu()
        yield self._sgx()
        yield self._huge_pages()
        yield from of_kernel_mode
        if not self._sides and not of_kernel_mode:
            yield warning("interfaces", "not checked", "name the site file: enclavegw doctor site.toml")
        for name, side in self._sides.items():
            yield from self._device(name, side)
        yield self._privileges()
        yield self._nftables()
        yield from self._versions()

    def _field(self, path: str, name: str) -> str:
        file = self._root / path
        found = re.search(rf"^{name}\s*: *(.*)", file.read_text() if file.exists() else "", re.MULTILINE)
        return found[1].strip() if found else ""

    def _cpu(self) -> Iterator[Finding]:
        flags, model = self._field("proc/cpuinfo", "flags").split(), self._field("proc/cpuinfo", "model name")
        cure = "use a newer x86-64 CPU; in a VM, pass the host's CPU through"
        if missing := [flag for flag in ("aes", "pclmulqdq", "sse4_2") if flag not in flags]:
            yield error("CPU", f"it lacks {', '.join(missing)}", cure)
        elif "avx2" not in flags:
            yield warning("CPU", "it lacks avx2, so ciphers are slower", cure)
        else:
            yield ok("CPU", f"{model}, with AES-NI and AVX2")

    def _sgx(self) -> Finding:
        flags, device = self._field("proc/cpuinfo", "flags").split(), self._root / "dev/sgx_enclave"
        unprotected = "so enclaves are simulated, and protect nothing from this host"
        if not device.exists():
            cure = (
                "run Linux 5.11 or later, built with CONFIG_X86_SGX"
                if "sgx_lc" in flags
                else "turn on SGX and flexible launch control in the firmware, or choose a machine type with SGX"
            )
            return warning("SGX", f"there is no /dev/sgx_enclave, {unprotected}", cure)
        if not os.access(device, os.R_OK | os.W_OK):
            return error("SGX", "you may not open /dev/sgx_enclave", "join the group sgx")
        if self._installation and not (self._installation.images / "esp.sgx.signed.so").exists():
            cure = "install the SGX SDK and SGX SSL and build again; or run unprotected, with --backend soft"
            return error("SGX", "this build has no hardware enclaves", cure)
        if "libsgx_urts" not in (libraries := _output("ldconfig", "-p") or ""):
            return error("SGX", "Intel's run-time library is missing", "install libsgx-urts")
        if "libsgx_dcap_ql" not in libraries:
            cure = "install libsgx-dcap-ql and libsgx-dcap-default-qpl"
            return warning("SGX", "no quote can be made, so no tenant can attest", cure)
        return ok("SGX", "the device and Intel's libraries are there")

    def _huge_pages(self) -> Finding:
        count, each = (
            int((self._field("proc/meminfo", name) or "0").split()[0])
            for name in ("HugePages_Free", "Hugepagesize")
        )
        free = f"{count * each >> 10} MB free"
        if not any(devices.needs_huge_pages(side.interface) for side in self._sides.values()):
            return ok("huge pages", f"{free}; only a PCI device needs them")
        if count * each << 10 >= MIN_HUGE_PAGE_BYTES:
            return ok("huge pages", free)
        cure = f"sysctl vm.nr_hugepages={max(2 * MIN_HUGE_PAGE_BYTES // ((each or 2048) << 10), 1)}"
        return error("huge pages", f"{free}, and a PCI device needs {MIN_HUGE_PAGE_BYTES >> 20}", cure)

    def _device(self, name: str, side: Side) -> Iterator[Finding]:
        if devices.is_kernel_interface(side):
            yield from self._interface(name, side)
        elif devices.is_vmbus(side):
            yield self._netvsc(name, devices.port_name(side, name))
        elif addresses := devices.pci_addresses(side.interface):
            yield from (self._binding(name, address, devices.is_pci(side)) for address in addresses)
        else:
            yield ok(name, f"{side.interface} is a virtual device, which DPDK makes")

    def _binding(self, name: str, address: str, alone: bool) -> Finding:
        device = self._root / "sys/bus/pci/devices" / address
        if not device.exists():
            return error(name, f"there is no PCI device {address}", "`lspci -D` lists them")
        if alone and any(_driver_of(above) == "hv_pci" for above in device.resolve().parents):
            return error(name, f"{address} {BARE_VF}", USE_NETVSC)
        driver, bind = _driver_of(device), f"modprobe vfio-pci && dpdk-devbind.py --bind=vfio-pci {address}"
        if driver in UIO_DRIVERS:
            text = f"{address} is bound to {driver}, {NEEDS_SYS_ADMIN}"
            return error(name, text, f"{bind}; with no IOMMU, {USE_KERNEL}")
        if driver not in DPDK_DRIVERS:
            return error(name, f"{address} is bound to {driver}", bind)
        problem = self._vfio_problem(name, device) if driver == "vfio-pci" else None
        return problem or ok(name, f"{address} is bound to {driver}")

    def _vfio_problem(self, name: str, device: Path) -> Finding | None:
        cure = f"boot with intel_iommu=on iommu=pt; or {USE_KERNEL}"
        if not (device / "iommu_group").exists():
            return error(name, f"{device.name} has no IOMMU", cure)
        unsafe = self._root / "sys/module/vfio/parameters/enable_unsafe_noiommu_mode"
        if unsafe.exists() and unsafe.read_text().strip() == "Y":
            return error(name, f"vfio is in its no-IOMMU mode, {NEEDS_SYS_ADMIN}", cure)
        group = (device / "iommu_group").resolve().name
        if not self._service_can_open(self._root / "dev/vfio" / group):
            rule = f'SUBSYSTEM=="vfio", KERNEL=="{group}", GROUP="{SERVICE_USER}", MODE="0660"'
            return error(name, f"the service cannot open /dev/vfio/{group}", f"add the udev rule {rule}")
        return None

    def _service_can_open(self, node: Path) -> bool:
        """Returns True if the service is not installed."""
        account = self._field("etc/passwd", SERVICE_USER).split(":")
        if len(account) < 3 or not node.exists():
            return True
        status = node.stat()
        shift = 6 if status.st_uid == int(account[1]) else 3 if status.st_gid == int(account[2]) else 0
        return status.st_mode >> shift & 0o6 == 0o6

    def _netvsc(self, name: str, uuid: str) -> Finding:
        device = self._root / "sys/bus/vmbus/devices" / uuid
        if not device.exists():
            return error(name, f"there is no VMBus device {uuid}", "/sys/bus/vmbus/devices lists them")
        return error(name, f"DPDK opens {uuid} through uio_hv_generic, {NEEDS_SYS_ADMIN}", USE_NETVSC)

    def _interface(self, name: str, side: Side) -> Iterator[Finding]:
        interface, found = side.interface, []
        if not devices.kernel_index(side):
            yield error(name, f"there is no {interface}", f"correct {name}.interface; `ip link` lists them")
            return
        if not devices.kernel_flags(side) & devices.IFF_UP:
            found.append(error(name, f"{interface} is down", f"ip link set {interface} up"))
        elif not devices.kernel_flags(side) & devices.IFF_RUNNING:
            found.append(warning(name, f"{interface} has no link", "check its cable, or its other end"))
        if devices.mtu(side) > (limit := devices.kernel_mtu(side) or 0):
            found.append(
                error(name, f"{interface}'s MTU is only {limit}", f"ip link set {interface} mtu {side.mtu}")
            )
        if _driver_of(self._root / "sys/class/net" / interface / "master/device") == "hv_netvsc":
            found.append(error(name, f"{interface} {BARE_VF}", USE_NETVSC))
        if devices.kernel_has_address(side.address.ip):
            cure = "give the gateway an address of its own; or, for kernel mode, remove [outside] and [inside]"
            found.append(error(name, f"the kernel has {side.address.ip} too", cure))
        yield from found or [ok(name, f"{interface} is up")]

    def _privileges(self) -> Finding:
        held = int(self._field("proc/self/status", "CapEff") or "0", 16)
        if all(held >> bit & 1 for bit in (CAP_NET_ADMIN, CAP_NET_RAW)):
            return ok("privileges", "CAP_NET_RAW and CAP_NET_ADMIN")
        return warning("privileges", "this user cannot open interfaces", "run `up` as root, or as the service")

    def _nftables(self) -> Finding:
        if version := _output("nft", "--version"):
            return ok("nftables", version.strip())
        return error("nftables", "missing, and the guard needs it", "install the package nftables")

    def _versions(self) -> Iterator[Finding]:
        python = f"Python {platform.python_version()}, cryptography {metadata.version('cryptography')}"
        yield ok("versions", f"enclavegw {__version__}, Linux {platform.release()}, {python}")
        try:
            yield ok("dcap-qvl", metadata.version("dcap-qvl"))
        except metadata.PackageNotFoundError:
            cure = "on a tenant's machine, install enclavegw with pip"
            yield warning("dcap-qvl", "missing, so quotes cannot be verified here", cure)
        if self._installation is None:
            cure = "install the Debian package, or run make"
            yield error("gateway", "only the tenant's commands are installed", cure)
            return
        driver = self._installation.driver()
        package = driver.package_folder / ("enclavegw.uo" if driver.name == "fastclick" else "enclavegw.mo")
        linked = _output("ldd", package, self._installation.agent) or ""
        if missing := sorted(set(re.findall(r"(\S+) => not found", linked))):
            cure = "build again on this machine, or install them"
            yield error("libraries", f"{', '.join(missing)} not found", cure)
        else:
            names = sorted(set(re.findall(r"(lib(?:rte_eal|IPSec_MB|crypto)\.so\S*) =>", linked)))
            yield ok("libraries", ", ".join(names))
        if driver.name == "fastclick":
            yield ok("driver", f"FastClick, {driver.program}")
        else:
            cure = "for more, install FastClick and build again"
            yield warning("driver", "miniclick: one thread, few elements", cure)
