"""A gateway and its interfaces: jumbo frames, a NIC's own MTU, and who may have one."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP

from enclavegw import Failure
from enclavegw.processes import stop
from enclavegw_lab.machines import Gateway
from enclavegw_lab.site_to_site import FAR_HOST
from harness.scapy_host import ScapyHost
from harness.tenants import TenantGroup
from harness.testbed import INSIDE, KEY, OURS, OUTSIDE, SiteTestbed, site_text

NIC = {"interface": "net_tap0,iface=nic"}


def answers_a_ping_of(size: int, station: ScapyHost, router: str) -> bool:
    """The request is one frame. The reply is in fragments, of which the first is enough."""
    station.find_router()
    station.send(IP(src=station.address, dst=router) / ICMP() / bytes(size - 28))
    return any(ICMP in frame and frame[ICMP].type == 0 and len(frame) <= 1514 for frame in station.frames(3))


@pytest.mark.usefixtures("strongswan")
@pytest.mark.parametrize(
    ("mtu", "size", "interface"), [(9001, 8000, "eth1"), (65000, 65000, "net_af_packet9,iface=eth1")]
)
def test_a_jumbo_packet_earns_a_too_big_error_or_goes_in_fragments(default_testbed, mtu, size, interface):
    testbed = default_testbed
    testbed.join()
    for namespace, name in (
        (testbed.host, "eth0"),
        (testbed.gateway_namespace, "eth1"),
        (testbed.gateway_namespace, "eth0"),
        (testbed.peer, "eth0"),
    ):
        namespace.run(f"ip link set {name} mtu {mtu}")
    testbed.start_charon()
    testbed.start_gateway(inside=INSIDE | {"interface": interface})
    testbed.echo().wait()
    sender, receiver = testbed.host.open_socket(), testbed.peer.open_socket()
    receiver.bind((FAR_HOST, 5000))
    sender.setsockopt(0, 10, 0)  # IP_MTU_DISCOVER: without DF
    sender.sendto(bytes(7972), receiver.getsockname())
    assert len(receiver.recv(65535)) == 7972
    said = testbed.host.start(f"ping -n -c 1 -W 3 -M do -s {size - 28} {FAR_HOST}").communicate(timeout=30)[0]
    assert "From 10.1.0.1 icmp_seq=1 Frag needed and DF set (mtu = 14" in said
    assert answers_a_ping_of(size, ScapyHost(testbed.peer, "eth0", "198.51.100.55", OURS), OURS)


def test_a_tenants_own_port_takes_jumbo_frames(open_cloud):
    cloud = open_cloud()
    group = TenantGroup(cloud, 12)  # more than the buffers of a gateway without jumbo frames would hold
    for number, tenant in enumerate(group.members):
        cloud.gateway.namespace.run(
            f"ip link add own{number} mtu 9001 up type veth peer name own{number} mtu 9001 netns {cloud.switch.pid}"
        )
        tenant.table |= {"inside.vlan": None, "inside.interface": f"own{number}"}
    cloud.switch.run("ip link set own11 up")
    cloud.start()
    group.apply()
    assert answers_a_ping_of(9001, ScapyHost(cloud.switch, "own11", "10.1.0.55", "10.1.0.1"), "10.1.0.1")


def test_a_tap_device_takes_jumbo_frames_once_its_mtu_is_raised(default_testbed):
    default_testbed.start_gateway(inside=INSIDE | NIC, start="respond")
    default_testbed.gateway_namespace.run("ip link set nic mtu 9001")
    assert answers_a_ping_of(
        9001, ScapyHost(default_testbed.gateway_namespace, "nic", "10.1.0.55", "10.1.0.1"), "10.1.0.1"
    )


def test_identity_changes_when_the_port_no_longer_fits(lab, installation):
    here = lab.namespace()
    script = """from enclavegw import devices; from enclavegw.devices import Side
import subprocess, sys
for step in sys.argv[1:]:
    subprocess.run(["ip", "link", *step.split()], check=True)
    print(devices.identity(Side("port", None, None, None, None)))"""
    add = "add port type veth peer name far"
    steps = [add, "set port up", "set port mtu 9001", "set port mtu 1400", "delete port", add]
    environment = os.environ | {"PYTHONPATH": str(installation.images / "python")}
    command = [*here.wrapper, sys.executable, "-c", script, *steps]
    first, up, raised, lowered, gone, anew = subprocess.check_output(
        command, env=environment, text=True, timeout=30
    ).splitlines()
    assert first == up and gone == "None" and len({first, raised, lowered, gone, anew}) == 5


@pytest.fixture(scope="module")
def nic_library(tmp_path_factory, pytestconfig) -> Path:
    library, source = (
        tmp_path_factory.mktemp("nic") / "nic.so",
        pytestconfig.rootpath / "test/harness/pretended_nic.cc",
    )
    flags = shlex.split(subprocess.check_output(["pkg-config", "--cflags", "libdpdk"], text=True))
    subprocess.run(["c++", "-shared", "-fPIC", *flags, source, "-o", library], check=True, timeout=120)
    return library


@pytest.fixture
def nic_stage(default_testbed, nic_library, monkeypatch) -> SiteTestbed:
    """Its af_packet ports would seem to be on the PCI bus too, so give it TAP devices only."""
    monkeypatch.setenv("LD_PRELOAD", str(nic_library))
    return default_testbed


def start_on_nics(testbed: SiteTestbed, **outside: object) -> None:
    testbed.start_gateway(
        outside=OUTSIDE | NIC | outside, inside=INSIDE | {"interface": "net_tap1,iface=lan"}, start="respond"
    )


def test_a_nic_that_resets_is_opened_again(nic_stage, monkeypatch):
    gateway = nic_stage.gateway
    monkeypatch.setenv("NIC_MTU", "1500")
    monkeypatch.setenv("NIC_RESET", str(gateway.folder / "reset"))
    start_on_nics(nic_stage)
    (gateway.folder / "reset").touch()
    nic_stage.wait(lambda: "starting it again" in gateway.log, "the router's end")
    assert "has reset" in gateway.log
    nic_stage.wait(gateway.attached, "the new router")
    stop(gateway.process)


def test_a_nic_whose_most_is_1460_runs_at_that(nic_stage, monkeypatch):
    testbed = nic_stage
    monkeypatch.setenv("NIC_MTU", "1460")
    with pytest.raises(Failure, match=r"outside\.mtu: expected at most 1460"):
        start_on_nics(testbed, mtu=1500)
    start_on_nics(testbed)
    assert json.loads((testbed.gateway.run_folder / "agent.json").read_text())["mtu"] == 1460
    station = ScapyHost(testbed.gateway_namespace, "nic", "198.51.100.55", OURS)
    station.find_router()
    testbed.gateway_namespace.run("ip link set nic mtu 1500")
    station.send(IP(src=station.address, dst=OURS) / ICMP() / bytes(1472))
    assert next(frame[IP].len for frame in station.frames(3) if ICMP in frame) == 1460


@pytest.mark.parametrize(("refuses", "mtu"), [(False, 9001), (True, 1500)])
def test_a_nic_receives_up_to_its_most_if_it_will(nic_stage, monkeypatch, refuses, mtu):
    monkeypatch.setenv("NIC_MTU", "9001")
    if refuses:
        monkeypatch.setenv("NIC_REFUSES", "1")
    start_on_nics(nic_stage)
    assert f" mtu {mtu} " in nic_stage.gateway_namespace.run("ip link show nic")
    assert answers_a_ping_of(mtu, ScapyHost(nic_stage.gateway_namespace, "nic", "198.51.100.55", OURS), OURS)


def test_a_failsafe_device_runs(default_testbed):
    if not any(Path("/usr/lib").glob("*/librte_net_failsafe.so*")):
        pytest.skip("DPDK's failsafe driver is not installed")
    default_testbed.start_gateway(
        inside=INSIDE | {"interface": "net_failsafe0,dev(net_tap0,iface=nic)"}, start="respond"
    )
    assert answers_a_ping_of(
        1500, ScapyHost(default_testbed.gateway_namespace, "nic", "10.1.0.55", "10.1.0.1"), "10.1.0.1"
    )


def test_no_second_gateway_gets_an_interface_however_it_is_spelled(default_testbed, installation):
    testbed = default_testbed
    testbed.start_gateway(start="respond")
    testbed.gateway_namespace.run("ip link property add dev eth1 altname lan")
    testbed.lab.link(testbed.gateway_namespace, "eth2", testbed.gateway_namespace, "eth3")
    second = testbed.lab.enter_context(
        Gateway(installation, testbed.gateway_namespace, installation.driver(), "soft")
    )
    second.write_secret("key", KEY.encode())
    for outside, inside, named in (
        ("eth0", "eth3", "outside.interface: another gateway is running with eth0"),
        ("eth2", "eth1", "inside.interface: another gateway is running with eth1"),
        ("eth2", "net_af_packet5,iface=lan", "inside.interface: another gateway is running with eth1"),
        ("eth2", "net_af_packet5,iface=eth2", "eth2, or another table names it too"),
    ):
        own = {"interface": outside, "address": "198.51.100.2/24"}, {"interface": inside, "address": "10.1.0.3/24"}
        (second.folder / "site.toml").write_text(site_text({"t": {"start": "respond"}}, *own))
        with pytest.raises(Failure, match=named):
            second.start()
