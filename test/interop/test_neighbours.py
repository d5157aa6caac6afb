"""ARP in the generated graphs and in those of configs/, against Scapy and Linux."""

import struct
import time
from collections.abc import Iterator
from contextlib import suppress

import pytest
from scapy.layers.inet import ICMP, IP
from scapy.layers.l2 import ARP, Ether

from enclavegw.control import HandlerError
from enclavegw.processes import wait_until
from enclavegw_lab.manual_sites import two_sites
from harness.scapy_host import BROADCAST, ScapyHost
from harness.sockets import SOL_PACKET, open_tap
from harness.tenants import ScriptedTenant, TenantGroup
from harness.testbed import OURS, SiteTestbed

REQUEST, REPLY = 1, 2
PACKET_AUXDATA = 8


@pytest.fixture
def driver_testbed(open_testbed, driver) -> Iterator[SiteTestbed]:
    with open_testbed(driver, "soft") as opened:
        yield opened


def inside_station(testbed: SiteTestbed) -> ScapyHost:
    station = ScapyHost(testbed.host, "eth0", "10.1.0.55", "10.1.0.1")
    station.find_router()
    assert station.pings_router(5)
    return station


def assert_follows(station: ScapyHost) -> None:
    """The station answers no request after the first, so only its own packets can tell of a change."""
    station.find_router()
    assert station.pings_router(5)
    station.answers = False
    forms = [(REQUEST, station.address), (REPLY, station.address), (REQUEST, "203.0.113.9")]
    for number, (operation, target) in enumerate(forms):
        station.mac = f"02:00:00:00:bb:{number:02x}"
        station.broadcast_arp(operation, target)
        # A ping in the announcement's own batch is answered first, and so at the old address.
        assert any(station.pings_router(0.5) for _ in range(2)), (operation, target)


def test_a_new_mac_address_is_followed_within_a_second(driver_testbed):
    driver_testbed.start_gateway(start="respond")
    assert_follows(ScapyHost(driver_testbed.host, "eth0", "10.1.0.55", "10.1.0.1"))
    assert_follows(ScapyHost(driver_testbed.peer, "eth0", "198.51.100.55", OURS))


@pytest.mark.parametrize("name", ["gateway", "kernel-ports"])
def test_the_sample_graphs_follow_too(lab, installation, fastclick, start_router, name):
    left, right = two_sites(lab)
    graph = (installation.configs / f"{name}.click").read_text()
    if name == "gateway":
        lab.enter_context(left.start(fastclick, "soft", graph, right))
    else:
        defines = left.defines(right) | {"OUTSIDE": "outside", "INSIDE": "inside"}
        graph = left.with_keys(graph, right)
        start_router(fastclick, graph, backend="soft", defines=defines, wrapper=left.gateway.wrapper)
    assert_follows(ScapyHost(left.host, "eth0", "10.1.0.55", "10.1.0.1"))


def test_linux_learns_our_mac_addresses_when_the_router_starts(driver_testbed):
    testbed = driver_testbed
    testbed.join()
    links = ((testbed.host, "10.1.0.1", "eth1"), (testbed.peer, OURS, "eth0"))
    for number, (namespace, address, ours) in enumerate(links):
        testbed.gateway_namespace.run(f"ip link set {ours} address 02:00:00:00:cc:0{number}")
        namespace.run(f"ip neighbour add {address} lladdr 02:00:00:00:dd:01 dev eth0 nud stale")
    testbed.start_gateway(start="respond")
    for number, (namespace, address, _) in enumerate(links):
        assert f"02:00:00:00:cc:0{number}" in namespace.run(f"ip neighbour show {address}")


def test_a_silent_change_is_found_in_20_seconds(default_testbed):
    default_testbed.start_gateway(start="respond")
    station = inside_station(default_testbed)
    station.mac = "02:00:00:00:bb:01"
    assert not station.pings_router(0.5)
    assert any(station.pings_router(0.5) for _ in range(39))


def test_packets_that_wait_in_vain_are_counted_and_crowd_out_no_other(driver_testbed):
    testbed = driver_testbed
    testbed.start_gateway(start="respond")
    station = inside_station(testbed)
    with testbed.gateway.router() as router:
        for _ in range(3):
            station.send(IP(src="10.1.0.77", dst="10.1.0.1") / ICMP())
        asked = [frame for frame in station.frames(4.5) if ARP in frame and frame.pdst == "10.1.0.77"]
        assert len(asked) == 4 and router.read_json("inside/arp.drop_reasons") == {"arp_timeout": 3}

        ping = bytes(IP(src="10.1.0.78", dst="10.1.0.1") / ICMP())
        tap, header = open_tap(testbed.host, "eth0"), bytes(Ether(src=station.mac, dst=asked[0].src, type=0x800))
        for sent in range(300, 2101, 300):
            for _ in range(300):
                tap.send(header + ping)
            wait_until(
                lambda sent=sent: (
                    router.read_json("inside/arp.drops") + router.read_json("inside/arp.length") == 3 + sent
                ),
                "the pings",
            )
        assert router.read_json("inside/arp.drop_reasons")["arp_queue_full"] == 2100 - 2048
    assert "1 received" in testbed.host.run("ping -c 1 -W 2 10.1.0.1")


def test_a_swap_keeps_the_table_and_a_graph_with_stock_elements_still_runs(driver_testbed):
    testbed = driver_testbed
    testbed.start_gateway(start="respond")
    station, graph = inside_station(testbed), (testbed.gateway.run_folder / "gateway.click").read_text()
    station.answers = False
    with testbed.gateway.router() as router:
        with pytest.raises(HandlerError):
            router.hot_swap(
                graph.replace("ARPResolver($ip", "ARPResolver(10.1.0.9 $ip") + "FromDPDKPort(0) -> Discard"
            )
        router.hot_swap(graph)
        assert not any(ARP in frame and frame.psrc == "10.1.0.9" for frame in station.frames(0.3))
        assert station.pings_router(1)

        stock = """kind[1] -> ask :: Classifier(20/0001, -) -> ARPResponder($ip $mac) -> to;
            ask[1] -> [1] arp :: ARPQuerier($ip, $mac);"""
        graph = graph.replace("input -> fast_out :: FastIPOutput(arp, $mtu) -> ", "").replace(
            "fast_out[1]", "input"
        )
        router.hot_swap(graph.replace("kind[1] -> [1] arp :: ARPResolver($ip, $mac);", stock))
        assert router.read("inside/arp.class").strip() == "ARPQuerier"
    inside_station(testbed)


def announced(tap) -> set[tuple[int, str]]:
    """Each VLAN and address, until the link has been quiet for a moment. The kernel tells of a tag apart."""
    found, end = set(), time.monotonic() + 5
    tap.settimeout(0.3)
    with suppress(TimeoutError):
        while time.monotonic() < end:
            data, ((_, _, about),), *_ = tap.recvmsg(2000, 64)
            frame = Ether(data)
            if ARP in frame and frame.dst == BROADCAST and frame.psrc == frame.pdst and frame.hwsrc == frame.src:
                found.add((struct.unpack_from("H", about, 16)[0], frame.psrc))
    return found


def test_each_tenants_addresses_are_announced_at_the_start_and_when_added(open_cloud, driver):
    cloud = open_cloud(driver, "soft")
    group = TenantGroup(cloud, 1)
    outside, inside = open_tap(cloud.peer, "eth0"), open_tap(cloud.switch, "gateway")
    for tap in (outside, inside):
        tap.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    cloud.start()
    assert announced(outside) == {(0, OURS), (0, "198.51.100.101")}
    assert announced(inside) == {(0, "10.1.0.1"), (1, "10.1.0.1")}

    group.members[0].table["inside.vlan"] = 7
    group.members.append(ScriptedTenant(group, 2))
    group.apply()
    assert (0, "198.51.100.102") in announced(outside)
    assert {(2, "10.1.0.1"), (7, "10.1.0.1")} <= announced(inside)
