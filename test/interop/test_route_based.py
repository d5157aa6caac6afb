"""Route-based tunnels, in which the kernel's routes choose what enters."""

import json

import pytest

from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import reaches
from harness import operating
from harness.kernel_mode import FAR_HOST6, HOST6, transfer_both_ways
from harness.leaks import Datagrams
from harness.testbed import connection

ROUTED = {"local_subnets": None, "remote_subnets": None}


def two_tunnels(own, other):
    """`own` and `other` are the last numbers of the two ends' link addresses."""
    return {
        f"t{number}": ROUTED
        | {
            "device": f"vpn{number}",
            "device_address": [f"169.254.{number}.{own}/30", f"fd0{number}:ff::{own}/64"],
            "local_id": f"end{own}-{number}",
            "remote_id": f"end{other}-{number}",
        }
        for number in (0, 1)
    }


def has_carrier(namespace, device):
    return "LOWER_UP" in json.loads(namespace.run(f"ip -json link show {device}"))[0]["flags"]


def bytes_out(testbed):
    return {name: one["out"]["bytes"] for name, one in operating.tunnels(testbed).items()}


@pytest.mark.quick
def test_two_at_once_carry_what_is_routed_into_each_and_their_carriers_follow(kernel_testbed):
    testbed = kernel_testbed
    testbed.start_gateway(two_tunnels(2, 1))
    assert not any(has_carrier(testbed.machine, device) for device in ("vpn0", "vpn1"))
    testbed.machine.ip("route add 10.2.0.0/16 dev vpn0", "route add fd02::/64 dev vpn1")
    testbed.start_other_gateway(two_tunnels(1, 2))
    testbed.peer.ip("route add 10.1.0.0/24 dev vpn0", "route add fd01::/64 dev vpn1")
    for number in (0, 1):
        testbed.wait(lambda number=number: reaches(testbed.machine, f"169.254.{number}.1"), "the link's other end")
    for tunnel, near, far in (("t0", "10.1.0.2", FAR_HOST), ("t1", HOST6, FAR_HOST6)):
        before = bytes_out(testbed)
        transfer_both_ways((testbed.host, near), (testbed.peer, far))
        assert [name for name, now in bytes_out(testbed).items() if now > before[name] + 10**6] == [tunnel]

    operating.run(testbed, "disconnect", "t0")
    testbed.wait(lambda: not has_carrier(testbed.machine, "vpn0"), "the carrier to go")
    assert has_carrier(testbed.machine, "vpn1") and testbed.echo6().works()
    testbed.forward_everything()
    assert not Datagrams(testbed.host, "10.1.0.2", testbed.peer, FAR_HOST).arrive()
    operating.run(testbed, "connect", "t0")
    testbed.echo().wait()


def test_a_default_route_into_the_device_does_not_take_the_esp_with_it(default_kernel_testbed):
    testbed, far_away = default_kernel_testbed, "203.0.113.9"  # which only the default route leads to
    tunnel = ROUTED | {"device": "vpn0", "device_address": "169.254.0.2/30", "peer": far_away, "remote_id": "far"}
    testbed.start_other_gateway({"t": ROUTED | {"device": "vpn0", "local_id": "far"}})
    testbed.peer.ip("route add 10.1.0.0/24 dev vpn0")
    testbed.start_gateway({"t": tunnel})
    testbed.machine.ip("route replace default dev vpn0")
    testbed.echo().wait()
    operating.run(testbed, "rekey", "t")
    assert testbed.echo().works() and bytes_out(testbed)["t"] < 10**5


@pytest.mark.usefixtures("strongswan")
def test_a_peer_may_narrow_it_and_apply_adds_and_removes_its_device(default_kernel_testbed):
    testbed = default_kernel_testbed
    other = {"peer": "198.51.100.8", "remote_subnets": "10.3.0.0/16", "start": "respond"}
    testbed.start_charon(connection())
    testbed.start_gateway({"u": other})
    testbed.write_site({"u": other, "t": ROUTED | {"device": "vpn0"}})
    operating.run(testbed, "apply")
    testbed.machine.ip("route add 10.2.0.0/16 dev vpn0")
    testbed.echo().wait()
    assert not testbed.status()["last_error"]

    testbed.write_site({"u": other})
    operating.run(testbed, "apply")
    leak = Datagrams(testbed.host, "10.1.0.2", testbed.peer, FAR_HOST)
    testbed.forward_everything()
    assert not leak.arrive() and not has_carrier(testbed.machine, "vpn0")
    testbed.gateway.enclavegw("release")
    assert leak.arrive() and "vpn0" not in testbed.machine.run("ip link")
