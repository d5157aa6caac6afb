"""A standby pair under a real keepalived, against strongSwan with its default settings."""

import os
import signal
import socket
import time
from collections import defaultdict

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Ether

from enclavegw_lab.capture import Capture, enlarge_receive_buffer
from enclavegw_lab.site_to_site import FAR_HOST
from harness.builds import another_build, upgrade
from harness.demos import run_demo
from harness.sockets import drain, open_tap
from harness.standby import MODES, PairTestbed
from harness.testbed import OURS, THEIRS, connection

pytestmark = pytest.mark.usefixtures("strongswan", "keepalived")
in_each_mode = pytest.mark.parametrize("mode", MODES)


@pytest.fixture
def open_pair(installation, lab):
    return lambda mode="kernel", driver=None, backend="soft": PairTestbed(
        lab, installation, driver or installation.driver(), backend, mode
    )


def taps_on(pair, gateway):
    taps = [open_tap(switch, f"machine{pair.gateways.index(gateway)}") for switch in (pair.inside, pair.outside)]
    for tap in taps:
        enlarge_receive_buffer(tap)
    return taps


def frames_from(tap):
    return list(map(Ether, drain(tap)))


def metric(gateway, name):
    with gateway.namespace.open_socket(kind=socket.SOCK_STREAM) as scraper:
        scraper.connect(("127.0.0.1", 9750))
        scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        return float(scraper.makefile().read().partition(f"\nenclavegw_{name} ")[2].split()[0])


@in_each_mode
def test_the_standby_is_silent_takes_over_and_stays_active(open_pair, driver, backend, mode):
    pair = open_pair(mode, driver, backend)
    pair.start_charon()
    active, standby = pair.start_both()
    taps, echo = taps_on(pair, standby), pair.echo()
    echo.wait()
    pair.host.run("ip neighbour flush all")
    pair.peer.run("ip neighbour flush all")
    echo.wait()
    time.sleep(2.5)  # in which a port would announce its addresses again
    for frame in (frame for tap in taps for frame in frames_from(tap)):
        assert (frame[ARP].psrc if ARP in frame else frame[IP].src if IP in frame else "") not in (OURS, "10.1.0.1")
        assert UDP not in frame
    assert "a running gateway has 500" in standby.attempt("doctor").stdout or mode == "port"
    assert [metric(one, "standby") for one in (active, standby)] == [0, 1] and metric(standby, "healthy") == 1
    assert "this machine is the standby" in standby.enclavegw("connect", "t", "--run-dir", "run")
    with standby.router() as router:
        assert router.read_json("esp.sas") == []

    pair.cut_power(active)
    echo.wait(10)
    assert pair.active() == [standby] and pair.charon.swanctl("--list-sas").count("IKEv2") == 1

    pair.set_cables(active, plugged=True)
    with echo.without_loss():
        pair.start(active)
        assert pair.await_roles() == (standby, active)
        time.sleep(1.5)
    assert pair.active() == [standby]


def kill(service, number=signal.SIGKILL):
    return lambda pair, gateway: os.kill(gateway.pid(service), number)


def unplug_the_outside(pair, gateway):
    pair.outside.ip(f"link set machine{pair.gateways.index(gateway)} down")


FAULTS = {
    "the router dies": kill("router"),
    "the router hangs": kill("router", signal.SIGSTOP),
    "the agent dies": kill("agent"),
    "up dies": kill("up"),
    "up is stopped": kill("up", signal.SIGTERM),
    "the outside cable is out": unplug_the_outside,
    "keepalived is stopped": lambda pair, gateway: pair.keepalived[gateway].process.terminate(),
}


@in_each_mode
@pytest.mark.parametrize("fault", FAULTS)
def test_a_machine_that_is_not_healthy_gives_the_addresses_up(open_pair, mode, fault):
    pair = open_pair(mode)
    pair.start_charon()
    active, standby = pair.start_both()
    echo = pair.echo()
    echo.wait()
    FAULTS[fault](pair, active)
    pair.wait(lambda: pair.active() == [standby] and standby.tunnel("t")["state"] == "up", "the standby", 10)
    echo.wait(10)
    assert OURS not in active.namespace.run("ip address")


def test_a_tunnel_that_only_responds_is_called_once(open_pair):
    pair = open_pair()
    pair.start_charon()
    active, standby = pair.start_both(start="respond")
    pair.echo().wait()
    pair.cut_power(active)
    pair.echo().wait(10)
    pair.charon.swanctl("--terminate", "--ike", "t")
    time.sleep(2)
    assert standby.tunnel("t")["state"] == "down"


@in_each_mode
def test_a_peer_behind_a_nat_with_no_fixed_address_comes_back(open_pair, lab, mode):
    pair, branch = open_pair(mode), lab.namespace()
    lab.link(pair.peer, "eth1", branch, "eth0")
    pair.peer.ip(f"address delete {FAR_HOST}/32 dev lo", "address add 192.168.1.1/24 dev eth1")
    pair.peer.run("sysctl --quiet net.ipv4.ip_forward=1")
    masquerade = "type nat hook postrouting priority 100; oifname eth0 masquerade random;"
    pair.peer.run("nft -f -", f"table ip nat {{ chain out {{ {masquerade} }}; }}")
    branch.ip("link set lo up", f"address add {FAR_HOST}/32 dev lo", "address add 192.168.1.2/24 dev eth0")
    branch.ip("route add default via 192.168.1.1")
    pair.start_charon(connection(local_addrs="%any", local={"auth": "psk", "id": "branch.example"}), branch)
    active, _ = pair.start_both(peer="any", remote_id="branch.example")
    pair.charon.swanctl("--initiate", "--child", "t")
    echo = pair.echo(branch)
    echo.wait()
    time.sleep(3)  # the standby hears where the peer is every two seconds
    pair.cut_power(active)
    echo.wait(10)


@in_each_mode
def test_two_active_machines_leak_nothing_share_no_key_and_settle(open_pair, mode):
    pair = open_pair(mode)
    pair.start_charon()
    pair.start_both()
    echo, taps = pair.echo(), [taps_on(pair, one)[1] for one in pair.gateways]
    deaf = "table ip deaf { chain c { type filter hook input priority 0; ip protocol 112 drop; }; }"
    echo.wait()
    with Capture([(pair.peer, "eth0")]) as capture:
        for gateway in pair.gateways:
            gateway.namespace.run("nft -f -", deaf)
        pair.wait(lambda: len(pair.active()) == 2, "two active machines")
        for _ in range(60):
            echo.works(0.05)
            time.sleep(0.05)
        for gateway in pair.gateways:
            gateway.namespace.run("nft delete table ip deaf")
        _, standby = pair.await_roles()
        time.sleep(2)
        echo.wait(15)
        with echo.without_loss():
            time.sleep(2)
    assert capture.matches == 0
    with standby.router() as router:
        assert [sa for sa in router.read_json("esp.sas") if sa["direction"] == "out"] == []

    senders = defaultdict(set)
    for index, tap in enumerate(taps):
        for frame in frames_from(tap):
            if (
                UDP in frame
                and frame[UDP].dport == 4500
                and any(spi := bytes(frame[UDP].payload)[:4])
                and len(spi) == 4
            ):
                senders[spi].add(index)
    assert {frozenset(one) for one in senders.values()} == {frozenset([0]), frozenset([1])}


@in_each_mode
def test_each_machine_is_upgraded_in_its_role(open_pair, installation, tmp_path, mode):
    pair, new_build = open_pair(mode), another_build(installation, tmp_path)
    pair.start_charon()
    active, standby = pair.start_both()
    echo = pair.echo()
    echo.wait()
    with echo.without_loss():
        assert "with 0 tunnels" in upgrade(standby, new_build)
    assert "with 1 tunnel" in upgrade(active, new_build)
    echo.wait(5)
    assert pair.await_roles() == (active, standby)
    assert all(pair.keepalived[one].log.count("Entering MASTER") == (one is active) for one in pair.gateways)
    pair.cut_power(active)
    echo.wait(10)


def test_only_the_other_machine_on_the_link_can_say_where_peers_are(open_pair):
    pair = open_pair()
    pair.start_charon()
    active, standby = pair.start_both(peer="any", remote_id=THEIRS)
    own, other = ("10.1.0.3", "10.1.0.4")[:: 1 if standby is pair.gateways[0] else -1]
    for namespace, source, ttl in ((pair.host, "10.1.0.2", 255), (active.namespace, other, 64)):
        with namespace.open_socket(kind=socket.SOCK_STREAM) as sender:
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, ttl)
            sender.settimeout(0.3)
            sender.bind((source, 0))
            if sender.connect_ex((own, 4511)) == 0:
                sender.send(b'{"": {"t": ["198.51.100.7", 0]}}')
    pair.cut_power(active)
    pair.wait(lambda: pair.active() == [standby], "the standby")
    time.sleep(0.5)
    assert "IKE_SA_INIT" not in pair.charon.log


def test_the_demo_passes(installation, driver, backend, lab):
    assert "The demo passed" in run_demo(installation, "standby", driver, backend)
