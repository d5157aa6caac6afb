"""What the tool makes of NICs that this machine lacks, from a made-up /sys."""

import os
import re
import shutil
import subprocess
from ipaddress import IPv4Interface
from pathlib import Path

import pytest

from enclavegw import Failure, devices, generate
from enclavegw.devices import Side
from enclavegw.operating.doctor import Doctor
from harness.cloud import operator_tables
from harness.testbed import OUTSIDE, site_text, toml

PCI, UUID = "0000:3b:00.0", "000d3a1e-45da-000d-3a1e-45da000d3a1e"


def side(interface: str) -> Side:
    return Side(interface, IPv4Interface("192.0.2.1/24"), None, None, None)


def make(root: Path, path: str, text: str = "") -> Path:
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)
    return root / path


def bind(device: Path, driver: str) -> Path:
    device.mkdir(parents=True, exist_ok=True)
    (device / "driver").symlink_to(f"../drivers/{driver}")
    return device


def errors(root: Path, interface: str) -> str:
    findings = Doctor(None, {"outside": side(interface)}, root).examine()
    return " ".join(
        f"{one.text}; {one.cure}" for one in findings if (one.level, one.subject) == ("error", "outside")
    )


@pytest.mark.parametrize("driver", ["igb_uio", "uio_pci_generic"])
def test_doctor_refuses_uio(tmp_path, driver):
    bind(tmp_path / "sys/bus/pci/devices" / PCI, driver)
    assert re.search("CAP_SYS_ADMIN.*--bind=vfio-pci", errors(tmp_path, PCI))


def test_doctor_refuses_vfio_without_an_iommu_or_out_of_the_services_reach(tmp_path):
    device = bind(tmp_path / "sys/bus/pci/devices" / PCI, "vfio-pci")
    (device / "iommu_group").symlink_to(make(tmp_path, "sys/kernel/iommu_groups/12"))
    unsafe = make(tmp_path, "sys/module/vfio/parameters/enable_unsafe_noiommu_mode", "Y\n")
    assert "no-IOMMU" in errors(tmp_path, PCI)
    unsafe.write_text("N\n")
    node = make(tmp_path, "dev/vfio/12")
    node.chmod(0o600)
    assert errors(tmp_path, PCI) == ""
    make(tmp_path, "etc/passwd", f"enclavegw:x:{os.getuid() + 1}:{node.stat().st_gid}::/:/bin/false\n")
    assert "cannot open /dev/vfio/12" in errors(tmp_path, PCI)
    node.chmod(0o660)
    assert errors(tmp_path, PCI) == ""


def test_doctor_refuses_a_bare_virtual_function_on_azure(tmp_path):
    bus = bind(tmp_path / "sys/devices/VMBUS:01" / UUID, "hv_pci")
    (tmp_path / "sys/bus/pci/devices").mkdir(parents=True)
    (tmp_path / "sys/bus/pci/devices" / PCI).symlink_to(bind(bus / "pci0000:3b" / PCI, "mlx5_core"))
    assert "net_vdev_netvsc0,iface=" in errors(tmp_path, PCI)
    assert errors(tmp_path, f"net_failsafe0,dev({PCI}),dev(net_tap0,remote=eth1)") == ""

    assert "virtual function" not in errors(tmp_path, "lo")
    bind(tmp_path / "sys/class/net/lo/master/device", "hv_netvsc")
    assert "virtual function" in errors(tmp_path, "lo")
    bind(tmp_path / "sys/bus/vmbus/devices" / UUID, "uio_hv_generic")
    assert "CAP_SYS_ADMIN" in errors(tmp_path, UUID)


@pytest.mark.parametrize(
    ("interface", "port", "arguments"),
    [
        (UUID.upper(), UUID, [f"--allow={UUID.upper()}"]),
        ("net_vdev_netvsc0,iface=eth2", '"net_vdev_netvsc0,iface=eth2"', ["--vdev=net_vdev_netvsc0,iface=eth2"]),
        (
            "net_failsafe0,dev(3B:00.0),dev(net_tap0,remote=eth2)",
            "net_failsafe0",
            [f"--vdev=net_failsafe0,dev({PCI}),dev(net_tap0,remote=eth2)", "--allow=0000:00:00.0"],
        ),
    ],
    ids=["netvsc", "vdev_netvsc", "failsafe"],
)
def test_azures_devices_get_huge_pages_and_the_pci_bus(folder, interface, port, arguments):
    graph = generate.graph(folder.read(site_text({"t": {}}, OUTSIDE | {"interface": interface})))
    assert f"$OUTSIDE_PORT {port}," in graph and all(one in graph for one in ["--in-memory", *arguments])
    assert "--no-pci" not in graph


@pytest.mark.parametrize(
    "interface", ["net_failsafe0,exec(true)", "net_failsafe0,dev(a)) -> b", "net_vdev_netvsc0"]
)
def test_a_device_runs_no_command_and_takes_no_interface_unnamed(folder, interface):
    with pytest.raises(Failure, match=r"outside\.interface: expected"):
        folder.read(site_text({"t": {}}, OUTSIDE | {"interface": interface}))


def test_a_tenants_own_nic_gets_huge_pages_and_the_pci_bus(folder):
    tenant = {"public_key": "ed25519:" + "1" * 64, "inside.interface": "3b:00.0", "inside.mac": "02:00:00:00:00:01"}
    folder.write("site.toml", toml(operator_tables(acme=tenant)))
    graph = generate.graph(generate.read_plan(folder.file))
    assert f"--in-memory --allow={PCI} " in graph and f'FromDPDKPort("{PCI},"' in graph


def test_vdev_netvsc_is_kept_from_interfaces_that_nobody_named(tmp_path):
    ignore = "--vdev=net_vdev_netvsc,ignore=1"
    make(tmp_path, f"sys/bus/vmbus/devices/{UUID}")
    assert ignore not in devices.dpdk_arguments(["net_null0"], root=tmp_path)
    make(tmp_path, "usr/lib/x86_64-linux-gnu/dpdk/pmds-23.0/librte_net_vdev_netvsc.so.23")
    assert ignore in devices.dpdk_arguments(["net_null0"], root=tmp_path)
    assert ignore not in devices.dpdk_arguments(["net_vdev_netvsc0,iface=eth1"], root=tmp_path)


def test_a_pci_address_is_claimed_in_any_spelling_and_with_its_kernel_interface(tmp_path):
    domain = f"{os.getpid() & 0xFFFF:04x}"  # claims are the machine's
    with devices.claim("outside", side(f"{domain}:3b:00.0"), tmp_path), pytest.raises(Failure, match=r"3b:00\.0"):
        devices.claim("inside", side(f"{domain}:3B:00.0,rxq_cqe_comp_en=0"), tmp_path)
    make(tmp_path, f"sys/bus/pci/devices/{domain}:3b:00.0/net/nic{domain}")
    with devices.claim("outside", side(f"{domain}:3b:00.0"), tmp_path), pytest.raises(Failure, match="with nic"):
        devices.claim("inside", side(f"nic{domain}"), tmp_path)


def test_the_package_depends_on_the_drivers_by_names_that_debian_has(pytestconfig):
    control = (pytestconfig.rootpath / "packaging/control.in").read_text()
    depends = re.search(r"^Depends: (.*)", control, re.MULTILINE)[1].split(", ")
    drivers = ["virtio", "ena", "gve", "iavf", "ice", "mlx5-", "netvsc", "vdev-netvsc", "failsafe"]
    needed = {*(f"librte-net-{one}@ABI@" for one in drivers), "librte-bus-pci@ABI@", "librte-bus-vmbus@ABI@"}
    assert needed | {"nftables"} <= set(depends)
    if not shutil.which("apt-cache"):
        pytest.skip("apt is not installed")
    known = subprocess.check_output(["apt-cache", "pkgnames", "librte-"], text=True).split()
    if not any(name.startswith("librte-meta-") for name in known):
        pytest.skip("apt has no lists of packages")
    abi = max(found[1] for name in known if (found := re.fullmatch(r"librte-eal(\d+)", name)))
    assert {name.replace("@ABI@", abi) for name in depends if name.startswith("librte-")} <= set(known)
