"""A packet that cannot pass earns an error, and one that can is not lost to its size, with Linux at both ends."""

import re

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import ping
from harness.sockets import drain, open_tap
from harness.testbed import INSIDE, OURS, OUTSIDE, connection, toml

pytestmark = pytest.mark.usefixtures("strongswan")


def ping_output(namespace, arguments):
    return namespace.start(f"ping -n -c 1 -W 1 {arguments}").communicate()[0]


def fragments_from_us(tap):
    packets = [Ether(frame)[IP] for frame in drain(tap) if IP in Ether(frame)]
    assert any(packet.src == OURS and packet.len > 1300 for packet in packets)
    return [packet for packet in packets if packet.src == OURS and (packet.frag or packet.flags.MF)]


def test_no_esp_leaves_in_fragments(testbed):
    testbed.start_charon()
    testbed.start_gateway(outside=OUTSIDE | {"mtu": 1460})
    testbed.echo().wait()
    tap = open_tap(testbed.peer, "eth0")
    for size in (1472, 8000):
        assert "3 of 3" in ping(testbed.host, f"-M dont -s {size} {FAR_HOST}", 3)
    assert fragments_from_us(tap) == []


def test_nor_does_any_that_is_relayed(open_cloud, backend):
    cloud = open_cloud(backend=backend, vms=1)
    cloud.tables["outside"]["mtu"] = 1400
    (cloud.gateway.folder / "site.toml").write_text(
        toml({name: one for name, one in cloud.tables.items() if not name.startswith(("tunnel", "endpoint"))})
    )
    cloud.connect(action="relay")
    cloud.echo("vm1").wait()
    tap = open_tap(cloud.peer, "eth0")
    assert "3 of 3" in ping(cloud.vms["vm1"].namespace, f"-M dont -s 4000 {FAR_HOST}", 3)
    assert fragments_from_us(tap) == []


def test_a_too_big_error_from_a_router_outside_the_subnets_reaches_the_far_host(default_testbed):
    testbed, router, server = default_testbed, default_testbed.host, default_testbed.lab.namespace()
    testbed.lab.link(router, "eth1", server, "eth0")
    for namespace, command in (
        (router, "sysctl -w net.ipv4.ip_forward=1"),
        (router, "ip link set eth1 mtu 1200"),
        (router, "ip address add 10.5.0.1/24 dev eth1"),
        (server, "ip address add 10.5.0.2/24 dev eth0"),
        (server, "ip route add default via 10.5.0.1"),
    ):
        namespace.run(command)
    testbed.start_charon(connection(child={"remote_ts": "10.5.0.0/24"}))
    testbed.start_gateway(inside=INSIDE | {"gateway": "10.1.0.2"}, local_subnets="10.5.0.0/24")
    testbed.wait(lambda: "1 received" in ping_output(testbed.peer, "10.5.0.2"), "the tunnel")
    assert "mtu = 1200" in ping_output(testbed.peer, "-M do -s 1300 10.5.0.2")


def test_traffic_that_no_tunnel_covers_earns_an_error_unless_the_kernel_takes_it(testbed):
    testbed.start_gateway(start="respond")
    assert re.search(r"From 10.1.0.1 .*filtered", ping_output(testbed.host, "203.0.113.5"))
    assert "From" not in ping_output(testbed.host, FAR_HOST)  # its tunnel is only down

    for namespace, command in (
        (testbed.gateway_namespace, "ip address add 10.1.0.254/24 dev eth1"),
        (testbed.gateway_namespace, "ip address add 198.51.100.2/24 dev eth0"),
        (testbed.peer, "ip route add 10.1.0.0/24 via 198.51.100.2"),
        (testbed.peer, "ip address add 203.0.113.5/32 dev lo"),
        (testbed.gateway_namespace, "ip route add default via 198.51.100.7"),
    ):
        namespace.run(command)
    assert "2 of 2" in ping(testbed.host, "198.51.100.2", 2)
    assert "filtered" in ping_output(testbed.host, "203.0.113.5")
    testbed.gateway_namespace.run("sysctl -w net.ipv4.ip_forward=1")
    assert "2 of 2" in ping(testbed.host, "203.0.113.5", 2)
