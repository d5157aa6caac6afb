"""A tunnel with strongSwan through rekeys, NATs, loss, restarts and hot-swaps."""

import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from functools import partial

import pytest

from enclavegw.processes import stop
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import PingStream
from harness.testbed import OURS, THEIRS, connection

pytestmark = [pytest.mark.usefixtures("strongswan"), pytest.mark.same_on_each_backend]
both_roles = pytest.mark.parametrize("initiator", ["enclavegw", "strongswan"])


def load_rules(testbed, namespace, rules):
    path = testbed.gateway.folder / "rules.nft"
    path.write_text(f"flush ruleset\n{rules}\n")
    namespace.run(f"nft -f {path}")


@contextmanager
def repeatedly(action):
    done, count = threading.Event(), []

    def run():
        while not done.wait(0.005):
            count.append(action())

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        alive = thread.is_alive()
        done.set()
        thread.join()
    assert alive and count


def test_timed_rekeys_at_both_ends_lose_no_ping(testbed):
    theirs = connection(
        child={"rekey_time": 2, "life_time": 60, "rand_time": 0}, rekey_time=3, over_time=60, rand_time=0
    )
    testbed.connect(theirs=theirs, esp_lifetime=2.1, ike_lifetime=3.1)
    assert "1000 of 1000" in PingStream(testbed.host, FAR_HOST, 1000, 0.007).finish()
    status = testbed.status()
    assert status["child_rekeys"] >= 1 and status["ike_rekeys"] >= 1 and status["connections"] == 1


@pytest.mark.parametrize("limit", [{"esp_bytes": "50k"}, {"esp_packets": 200}], ids=["bytes", "sequence"])
@pytest.mark.parametrize("esp", ["aes256gcm16", "aes256gcm16-ecp256"])
def test_rekeys_by_volume_lose_nothing(testbed, limit, esp):
    testbed.connect(theirs=connection(child={"esp_proposals": esp}), esp=esp, **limit)
    with testbed.echo().without_loss():
        testbed.wait(lambda: testbed.status()["child_rekeys"] >= 10, "ten rekeys")


@pytest.mark.parametrize(
    "sas", [("child", "child"), ("ike", "ike"), ("ike", "child"), ("child", "ike")], ids="-".join
)
def test_rekeys_that_cross_leave_one_pair(default_testbed, sas):
    """IKE does not reach strongSwan until both requests are out."""
    testbed = default_testbed
    testbed.connect()
    group = "table inet hold {\n chain in {\n type filter hook input priority 0\n"
    group += " udp dport 4500 @th,64,32 0 drop\n }\n}"
    with testbed.echo().without_loss():
        for _ in range(2):
            before = testbed.status()
            load_rules(testbed, testbed.peer, group)
            testbed.gateway.agent.request("rekey", tunnel="t", sa=sas[0])
            testbed.charon.swanctl("--rekey", f"--{sas[1]}", "t")
            time.sleep(0.1)
            load_rules(testbed, testbed.peer, "")

            def settled(before=before):
                listing, status = testbed.charon.swanctl("--list-sas"), testbed.status()
                rekeyed = status[f"{sas[0]}_rekeys"] > before[f"{sas[0]}_rekeys"]
                return (
                    rekeyed and listing.count("IKEv2") == listing.count("INSTALLED") == len(testbed.children()) == 1
                )

            testbed.wait(settled, "one pair", timeout=60)
    assert testbed.status()["connections"] == 1


def test_one_child_for_each_subnet_and_one_for_all_both_work(default_testbed):
    testbed = default_testbed
    testbed.peer.run("ip address add 10.3.0.2/32 dev lo")
    ours = {"remote_ts": "10.1.0.0/24"}
    each = {"a": {"local_ts": "10.2.0.0/16", **ours}, "b": {"local_ts": "10.3.0.0/16", **ours}}
    testbed.connect(theirs=connection(children=each), remote_subnets=["10.2.0.0/16", "10.3.0.0/16"])
    testbed.wait(lambda: len(testbed.children()) == 2, "two Child SAs")
    echoes = [testbed.echo(), testbed.echo("10.3.0.2")]
    with echoes[0].without_loss(), echoes[1].without_loss():
        testbed.rekey("enclavegw", "child")
        testbed.rekey("strongswan", "ike")

    stop(testbed.charon.process)
    testbed.start_charon(connection(child={"local_ts": "0.0.0.0/0"}))
    testbed.wait(
        lambda: [child["remote"] for child in testbed.children()] == ["10.2.0.0/16 10.3.0.0/16"], "one for all"
    )
    testbed.rekey("strongswan", "child")
    assert all(echo.works() for echo in echoes)


def nat_rules(inner_side, port):
    return f"""table ip nat {{
        chain out {{
            type nat hook postrouting priority 100
            iifname {inner_side} udp sport 500 masquerade to :{port}
            iifname {inner_side} udp sport 4500 masquerade to :{port + 1}
        }}
    }}"""


@pytest.mark.parametrize("behind", ["strongswan", "enclavegw"])
@pytest.mark.quick
def test_through_a_nat_whose_mapping_changes(testbed, behind):
    nat = testbed.lab.namespace()
    testbed.join(nat)
    subprocess.run(
        [*nat.wrapper, "tee", "/proc/sys/net/ipv4/ip_forward"], input=b"1", capture_output=True, check=True
    )
    inner_side, outer_side = ("far", "near") if behind == "strongswan" else ("near", "far")
    nat.run(f"ip address add 192.168.0.254/24 dev {inner_side}")
    nat.run(f"ip address add {THEIRS if behind == 'strongswan' else OURS}/24 dev {outer_side}")
    load_rules(testbed, nat, nat_rules(inner_side, 20000))
    if behind == "strongswan":
        testbed.peer.run("ip address add 192.168.0.7/24 dev eth0")
        testbed.peer.run("ip route add default via 192.168.0.254")
        testbed.start_charon(
            connection(local_addrs="192.168.0.7", local={"auth": "psk", "id": THEIRS}), options="keep_alive = 1s"
        )
        testbed.start_gateway(start="respond", liveness=0)
        testbed.initiate()
    else:
        testbed.peer.run(f"ip address add {THEIRS}/24 dev eth0")
        testbed.start_charon()
        outside = {"interface": "eth0", "address": "192.168.0.1/24", "gateway": "192.168.0.254"}
        testbed.start_gateway(outside=outside, local_id=OURS, liveness=1, keepalive=1)
    testbed.wait_up()
    echo = testbed.echo()
    assert echo.works()

    load_rules(testbed, nat, nat_rules(inner_side, 30000))
    nat.run("conntrack -F")
    if behind == "strongswan":
        with testbed.gateway.router() as router:
            keepalives = router.read_json("ike.keepalives")
            testbed.wait(lambda: router.read_json("ike.keepalives") > keepalives, "a keepalive")
        assert testbed.status()["ike_sas"][0]["peer_port"] == 20001
        assert echo.back()
        testbed.wait(lambda: testbed.status()["ike_sas"][0]["peer_port"] == 30001, "the move")
    else:
        testbed.wait(lambda: f"{OURS}[30001]" in testbed.charon.swanctl("--list-sas"), "strongSwan to follow")
    echo.wait()
    with echo.without_loss():
        testbed.rekey_every_way()
    assert testbed.status()["connections"] == 1


@both_roles
def test_with_a_fifth_of_the_ike_datagrams_lost(testbed, initiator):
    """Each way, and every fifth, so that a run can be repeated. ESP is spared, and none of it may be lost."""
    rules = "".join(
        f"chain {hook} {{\n type filter hook {hook} priority 0\n udp dport 500 jump lose_{hook}\n"
        f" udp dport 4500 @th,64,32 0 jump lose_{hook}\n}}\n"
        f"chain lose_{hook} {{\n numgen inc mod 5 == {turn} counter drop\n}}\n"
        for hook, turn in (("input", 1), ("output", 0))
    )
    load_rules(testbed, testbed.peer, f"table inet lossy {{\n{rules}}}")
    testbed.start_charon(options="retransmit_timeout = 0.3\nretransmit_base = 1\nretransmit_tries = 30")
    testbed.start_gateway(start="always" if initiator == "enclavegw" else "respond")
    if initiator == "strongswan":
        testbed.initiate()
    echo = testbed.echo()
    echo.wait()
    with echo.without_loss():
        testbed.rekey_every_way()
    assert "counter packets 0 " not in testbed.peer.run("nft list ruleset")


def test_it_returns_after_the_peer_the_agent_or_the_router_is_killed(testbed):
    testbed.connect(liveness=1, timeout=2)
    echo = testbed.echo()
    for service in ("agent", "router"):
        testbed.gateway.kill(service)
        testbed.wait_up()
        echo.wait()
        testbed.rekey_every_way()

    testbed.charon.kill()
    testbed.wait(lambda: testbed.status()["state"] != "up", "the liveness check")
    assert testbed.error() == f"no answer from {THEIRS}"
    testbed.charon.start()
    echo.wait()
    testbed.rekey_every_way()

    testbed.charon.swanctl("--terminate", "--child", "t")
    echo.wait()
    testbed.charon.swanctl("--terminate", "--ike", "t")
    echo.wait()


def test_a_responder_that_was_killed_takes_the_peer_back(default_testbed):
    testbed = default_testbed
    theirs = connection(child={"dpd_action": "restart", "start_action": "start"}, dpd_delay=1, keyingtries=0)
    testbed.start_charon(theirs, options="retransmit_timeout = 0.3\nretransmit_base = 1\nretransmit_tries = 3")
    testbed.start_gateway(start="respond")
    echo = testbed.echo()
    for service in ("router", "agent"):
        echo.wait()
        testbed.gateway.kill(service)
        testbed.wait_up()
    echo.wait()
    testbed.rekey_every_way()


def test_a_stopped_agent_holds_up_no_traffic(testbed):
    testbed.connect()
    agent = testbed.gateway.pid("agent")
    knocker = testbed.peer.open_socket()
    request = (b"\1" * 8 + bytes(8) + bytes([0, 0x20, 34, 8, 0, 0, 0, 0]) + (1400).to_bytes(4)).ljust(1400, b"\0")
    echo = testbed.echo()
    os.kill(agent, signal.SIGSTOP)
    try:
        with testbed.gateway.router() as router:
            for _ in range(100):
                for _ in range(50):
                    knocker.sendto(request, (OURS, 500))
                assert echo.works()
            assert router.read_json("ike.drop_reasons")["agent_busy"] > 0
            testbed.charon.swanctl("--rekey", "--child", "t")  # there is still room for the tunnel's own messages
            assert echo.works()
    finally:
        os.kill(agent, signal.SIGCONT)
    testbed.wait(lambda: testbed.status()["child_rekeys"] == 1, "the rekey")
    assert "retransmit" not in testbed.charon.log


@both_roles
def test_a_hot_swap_in_mid_handshake(testbed, initiator):
    """IKE_AUTH is held back until the graph has been swapped, and then swaps go on through every rekey."""
    hook = "input" if initiator == "enclavegw" else "output"
    load_rules(
        testbed,
        testbed.peer,
        f"table inet hold {{\n chain c {{\n type filter hook {hook} priority 0\n"
        f" udp dport 4500 counter drop\n }}\n}}",
    )
    testbed.start_gateway(start="traffic" if initiator == "enclavegw" else "respond")
    start = {"start_action": "start" if initiator == "strongswan" else "none"}
    testbed.start_charon(
        connection(child=start), options="retransmit_timeout = 0.3\nretransmit_base = 1\nretransmit_tries = 30"
    )
    echo = testbed.echo()
    testbed.wait(lambda: echo.forth(0.05) or "packets 0 " not in testbed.peer.run("nft list ruleset"), "IKE_AUTH")

    graph = (testbed.gateway.run_folder / "gateway.click").read_text()
    with testbed.gateway.router() as router:
        router.hot_swap(graph)
        assert testbed.status()["state"] != "up"
        load_rules(testbed, testbed.peer, "")
        echo.wait()
        with echo.without_loss(), repeatedly(partial(router.hot_swap, graph)):
            testbed.rekey_every_way()
    assert testbed.charon.log.count("IKE_SA_INIT request") == 1
    assert testbed.gateway.log.count("paired with") == 1 and "refused" not in testbed.gateway.log
