"""Kernel mode on machines whose networks are not the usual ones: routed LANs, hubs, and interfaces that go down."""

import socket
from contextlib import suppress

import pytest

from enclavegw_lab.capture import Capture
from enclavegw_lab.site_to_site import FAR_HOST
from harness import operating
from harness.kernel_mode import BOTH, FAR_HOST6, HOST6, KernelTestbed, add_addresses, transfer_both_ways
from harness.leaks import Datagrams, Login, listen
from harness.testbed import OURS, family_of

MARKER = b"plaintext"
MIRRORED = dict(zip(BOTH, reversed(BOTH.values()), strict=True))


@pytest.fixture
def testbed(lab, installation):
    made = KernelTestbed(lab, installation, installation.driver(), installation.backend())
    made.forward_everything()
    return made


def outside(testbed, marker=MARKER):
    return Capture([(testbed.machine, "eth0")], marker)


def put_a_router_inside(testbed):
    """Puts a router before the host. Its link to the machine is in no local subnet. The LAN has a small MTU."""
    router, host = testbed.host, testbed.lab.namespace()
    testbed.lab.link(router, "lan", host, "eth0")
    testbed.machine.ip("address delete 10.1.0.1/24 dev eth1", "address delete fd01::1/64 dev eth1")
    router.ip("address flush dev eth0 scope global", "route flush default", "link set lan mtu 1280")
    add_addresses(testbed.machine, "eth1", "192.168.9.1/24", "fd09::1/64")
    add_addresses(router, "eth0", "192.168.9.2/24", "fd09::2/64")
    add_addresses(router, "lan", "10.1.0.1/24", "fd01::1/64", "fe80::1/64")
    add_addresses(host, "eth0", "10.1.0.2/24", f"{HOST6}/64", "fe80::2/64")
    testbed.machine.ip("route add 10.1.0.0/24 via 192.168.9.2", "route add fd01::/64 via fd09::2")
    router.ip("route replace default via 192.168.9.1", "route replace default via fd09::1")
    router.run("sysctl --quiet net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
    host.ip("route add default via 10.1.0.1", "route add default via fd01::1")
    testbed.host = host


def test_with_no_local_address_its_own_connections_are_dropped_and_others_are_answered(testbed):
    put_a_router_inside(testbed)
    sshd = listen(testbed.machine, 22)
    testbed.start_gateway(**BOTH)
    with outside(testbed) as capture:
        for far in (FAR_HOST, FAR_HOST6):
            sender = testbed.machine.open_socket(family_of(far))
            sender.connect((far, 9))
            testbed.machine.ip(f"route add {far} dev eth0", f"route delete {far} dev eth0")  # so it is routed anew
            with suppress(OSError):
                sender.send(MARKER)
        server = listen(testbed.peer, 80)
        caller = testbed.machine.open_socket(kind=socket.SOCK_STREAM)
        caller.settimeout(0.3)
        assert caller.connect_ex((FAR_HOST, server.getsockname()[1])) != 0
    assert capture.matches == 0 and Login(testbed.peer, FAR_HOST, sshd, OURS).works()


@pytest.mark.parametrize("remote", [BOTH["remote_subnets"], ["0.0.0.0/0", "fd02::/64"]], ids=["narrow", "default"])
def test_the_errors_of_the_machine_and_of_an_inside_router_go_through_the_tunnel(testbed, remote):
    put_a_router_inside(testbed)
    testbed.machine.run("sysctl --quiet net.ipv4.conf.all.rp_filter=1")
    testbed.start_other_gateway({"t": MIRRORED})
    testbed.start_gateway(local_subnets=BOTH["local_subnets"], remote_subnets=remote)
    testbed.echo().wait()
    testbed.echo6().wait()
    with outside(testbed, MARKER[:8]) as capture:
        for near, far in (("10.1.0.2", FAR_HOST), (HOST6, FAR_HOST6)):
            ping = f"ping -c 1 -W 0.5 -p {MARKER[:8].hex()} -I {far} {near}"
            testbed.peer.start(f"{ping} -t 1").communicate()
            assert "1280" in testbed.peer.start(f"{ping} -M do -s 1300").communicate()[0]
    assert capture.matches == 0


def test_a_hub_passes_on_what_one_spoke_may_send_to_a_part_of_another(testbed):
    north = {"local_subnets": ["10.1.0.0/24", "10.3.0.0/24"]}
    south = {"peer": "198.51.100.8", "local_subnets": "10.2.0.0/16", "remote_subnets": "10.3.0.0/16"}
    spoke = testbed.lab.namespace()
    testbed.lab.link(testbed.peer, "spoke", spoke, "eth0")
    testbed.peer.ip("address add 10.2.9.1/24 dev spoke")
    testbed.peer.run("sysctl --quiet net.ipv4.ip_forward=1")
    spoke.ip("address add 10.2.9.2/24 dev eth0", "route add default via 10.2.9.1")
    testbed.start_other_gateway({"t": {"remote_subnets": north["local_subnets"]}})
    testbed.start_gateway({"t": north, "south": south | {"start": "respond"}})
    testbed.echo().wait()
    with outside(testbed) as clear, Capture([(testbed.machine, "egw0")], MARKER) as device:
        spoke.open_socket().sendto(MARKER, ("10.3.0.7", 9))
        testbed.wait(lambda: device.matches == 2, "the packet to leave the device, and to enter it again")
    assert clear.matches == 0


def test_the_outside_never_stands_in_for_the_lan(testbed):
    testbed.start_other_gateway({"t": {}})
    testbed.start_gateway()
    testbed.echo().wait()
    forger = testbed.lab.namespace()
    testbed.peer.ip("link add link eth0 name forger type macvlan mode vepa")
    testbed.peer.ip(f"link set forger netns {forger.pid}")
    forger.ip("link set forger up", "address add 198.51.100.66/24 dev forger", f"route add default via {OURS}")
    forged = Datagrams(forger, "10.1.0.2", testbed.peer, FAR_HOST)
    assert Datagrams(forger, "198.51.100.66", testbed.machine, OURS).arrive() and not forged.arrive()

    testbed.machine.run("ip link set eth1 down")
    operating.run(testbed, "apply")  # by then the guard has seen it
    with outside(testbed) as clear, Capture([(testbed.machine, "egw0")], MARKER) as device:
        (sender := testbed.peer.open_socket()).bind((FAR_HOST, 0))
        sender.sendto(MARKER, ("10.1.0.2", 9))
        testbed.wait(lambda: device.matches, "the packet to be decrypted")
    assert clear.matches == 0 and not forged.arrive()


def test_a_route_based_tunnel_leaves_an_earlier_login_outside(testbed):
    earlier = Login(testbed.peer, FAR_HOST, listen(testbed.machine, 22), OURS)
    testbed.start_gateway(device="vpn0", local_subnets=None)
    assert earlier.works()
    testbed.machine.ip("route add 10.2.0.0/16 dev vpn0")
    assert earlier.works()


def test_the_most_specific_tunnel_wins_between_route_based_ones_and_others(testbed):
    add_addresses(testbed.peer, "lo", "10.2.3.4", "10.9.0.1")
    remote = {"wide": "10.0.0.0/8", "routed": "10.2.0.0/16", "inner": "10.2.3.0/24"}
    ours = {
        name: {"remote_subnets": its, "local_id": f"a-{name}", "remote_id": name} for name, its in remote.items()
    }
    theirs = {
        name: {"local_subnets": its, "local_id": name, "remote_id": f"a-{name}"} for name, its in remote.items()
    }
    ours["routed"]["device"] = "vpn0"
    testbed.start_other_gateway(theirs)
    testbed.start_gateway(ours)
    testbed.machine.ip("route add 10.2.0.0/16 dev vpn0")
    for far in (FAR_HOST, "10.2.3.4", "10.9.0.1"):
        testbed.echo(far).wait(10)
        transfer_both_ways((testbed.host, "10.1.0.2"), (testbed.peer, far))
