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
from enclavegw_lab.traffic import finish_ping
from harness.testbed import OURS, THEIRS, connection

pytestmark = pytest.mark.usefixtures("strongswan")
both_roles = pytest.mark.parametrize("initiator", ["enclavegw", "strongswan"])


def load_rules(stage, namespace, rules):
    path = stage.gateway.folder / "rules.nft"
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


def test_timed_rekeys_at_both_ends_lose_no_ping(stage):
    theirs = connection(
        child={"rekey_time": 2, "life_time": 60, "rand_time": 0}, rekey_time=3, over_time=60, rand_time=0
    )
    stage.connect(theirs=theirs, esp_lifetime=2.1, ike_lifetime=3.1)
    assert "1000 of 1000" in finish_ping(stage.host.start(f"ping -q -c 1000 -i 0.007 {FAR_HOST}"))
    status = stage.status()
    assert status["child_rekeys"] >= 1 and status["ike_rekeys"] >= 1 and status["connections"] == 1


@pytest.mark.parametrize("limit", [{"esp_bytes": "50k"}, {"esp_packets": 200}], ids=["bytes", "sequence"])
@pytest.mark.parametrize("esp", ["aes256gcm16", "aes256gcm16-ecp256"])
def test_rekeys_by_volume_lose_nothing(stage, limit, esp):
    stage.connect(theirs=connection(child={"esp_proposals": esp}), esp=esp, **limit)
    with stage.echo().without_loss():
        stage.wait(lambda: stage.status()["child_rekeys"] >= 10, "ten rekeys")


@pytest.mark.parametrize(
    "sas", [("child", "child"), ("ike", "ike"), ("ike", "child"), ("child", "ike")], ids="-".join
)
def test_rekeys_that_cross_leave_one_pair(one_stage, sas):
    """IKE does not reach strongSwan until both requests are out."""
    stage = one_stage
    stage.connect()
    block = "table inet hold {\n chain in {\n type filter hook input priority 0\n"
    block += " udp dport 4500 @th,64,32 0 drop\n }\n}"
    with stage.echo().without_loss():
        for _ in range(2):
            before = stage.status()
            load_rules(stage, stage.peer, block)
            stage.gateway.agent.ask("rekey", tunnel="t", sa=sas[0])
            stage.charon.swanctl("--rekey", f"--{sas[1]}", "t")
            time.sleep(0.1)
            load_rules(stage, stage.peer, "")

            def settled(before=before):
                listing, status = stage.charon.swanctl("--list-sas"), stage.status()
                rekeyed = status[f"{sas[0]}_rekeys"] > before[f"{sas[0]}_rekeys"]
                return (
                    rekeyed and listing.count("IKEv2") == listing.count("INSTALLED") == len(stage.children()) == 1
                )

            stage.wait(settled, "one pair", timeout=60)
    assert stage.status()["connections"] == 1


def test_one_child_for_each_subnet_and_one_for_all_both_work(one_stage):
    stage = one_stage
    stage.peer.run("ip address add 10.3.0.2/32 dev lo")
    ours = {"remote_ts": "10.1.0.0/24"}
    each = {"a": {"local_ts": "10.2.0.0/16", **ours}, "b": {"local_ts": "10.3.0.0/16", **ours}}
    stage.connect(theirs=connection(children=each), remote_subnets=["10.2.0.0/16", "10.3.0.0/16"])
    stage.wait(lambda: len(stage.children()) == 2, "two Child SAs")
    echoes = [stage.echo(), stage.echo("10.3.0.2")]
    with echoes[0].without_loss(), echoes[1].without_loss():
        stage.rekey("enclavegw", "child")
        stage.rekey("strongswan", "ike")

    stop(stage.charon.process)
    stage.start_charon(connection(child={"local_ts": "0.0.0.0/0"}))
    stage.wait(
        lambda: [child["remote"] for child in stage.children()] == ["10.2.0.0/16 10.3.0.0/16"], "one for all"
    )
    stage.rekey("strongswan", "child")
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
def test_through_a_nat_whose_mapping_changes(stage, behind):
    nat = stage.lab.namespace()
    stage.join(nat)
    subprocess.run(
        [*nat.wrapper, "tee", "/proc/sys/net/ipv4/ip_forward"], input=b"1", capture_output=True, check=True
    )
    inner_side, outer_side = ("far", "near") if behind == "strongswan" else ("near", "far")
    nat.run(f"ip address add 192.168.0.254/24 dev {inner_side}")
    nat.run(f"ip address add {THEIRS if behind == 'strongswan' else OURS}/24 dev {outer_side}")
    load_rules(stage, nat, nat_rules(inner_side, 20000))
    if behind == "strongswan":
        stage.peer.run("ip address add 192.168.0.7/24 dev eth0")
        stage.peer.run("ip route add default via 192.168.0.254")
        stage.start_charon(
            connection(local_addrs="192.168.0.7", local={"auth": "psk", "id": THEIRS}), options="keep_alive = 1s"
        )
        stage.start_gateway(start="respond", liveness=0)
        stage.initiate()
    else:
        stage.peer.run(f"ip address add {THEIRS}/24 dev eth0")
        stage.start_charon()
        outside = {"interface": "eth0", "address": "192.168.0.1/24", "gateway": "192.168.0.254"}
        stage.start_gateway(outside=outside, local_id=OURS, liveness=1, keepalive=1)
    stage.wait_up()
    echo = stage.echo()
    assert echo.works()

    load_rules(stage, nat, nat_rules(inner_side, 30000))
    nat.run("conntrack -F")
    if behind == "strongswan":
        with stage.gateway.router() as router:
            keepalives = router.read_json("ike.keepalives")
            stage.wait(lambda: router.read_json("ike.keepalives") > keepalives, "a keepalive")
        assert stage.status()["ike_sas"][0]["peer_port"] == 20001
        assert echo.back()
        stage.wait(lambda: stage.status()["ike_sas"][0]["peer_port"] == 30001, "the move")
    else:
        stage.wait(lambda: f"{OURS}[30001]" in stage.charon.swanctl("--list-sas"), "strongSwan to follow")
    echo.wait()
    with echo.without_loss():
        stage.rekey_every_way()
    assert stage.status()["connections"] == 1


@both_roles
def test_with_a_fifth_of_the_ike_datagrams_lost(stage, initiator):
    """Each way, and every fifth, so that a run can be repeated. ESP is spared, and none of it may be lost."""
    rules = "".join(
        f"chain {hook} {{\n type filter hook {hook} priority 0\n udp dport 500 jump lose_{hook}\n"
        f" udp dport 4500 @th,64,32 0 jump lose_{hook}\n}}\n"
        f"chain lose_{hook} {{\n numgen inc mod 5 == {turn} counter drop\n}}\n"
        for hook, turn in (("input", 1), ("output", 0))
    )
    load_rules(stage, stage.peer, f"table inet lossy {{\n{rules}}}")
    stage.start_charon(options="retransmit_timeout = 0.3\nretransmit_base = 1\nretransmit_tries = 30")
    stage.start_gateway(start="always" if initiator == "enclavegw" else "respond")
    if initiator == "strongswan":
        stage.initiate()
    echo = stage.echo()
    echo.wait()
    with echo.without_loss():
        stage.rekey_every_way()
    assert "counter packets 0 " not in stage.peer.run("nft list ruleset")


def test_it_returns_after_the_peer_the_agent_or_the_router_is_killed(stage):
    stage.connect(liveness=1, timeout=2)
    echo = stage.echo()
    for service in ("agent", "router"):
        stage.gateway.kill(service)
        stage.wait_up()
        echo.wait()
        stage.rekey_every_way()

    stage.charon.kill()
    stage.wait(lambda: stage.status()["state"] != "up", "the liveness check")
    assert stage.error() == f"no answer from {THEIRS}"
    stage.charon.start()
    echo.wait()
    stage.rekey_every_way()

    stage.charon.swanctl("--terminate", "--child", "t")
    echo.wait()
    stage.charon.swanctl("--terminate", "--ike", "t")
    echo.wait()


def test_a_responder_that_was_killed_takes_the_peer_back(one_stage):
    stage = one_stage
    theirs = connection(child={"dpd_action": "restart", "start_action": "start"}, dpd_delay=1, keyingtries=0)
    stage.start_charon(theirs, options="retransmit_timeout = 0.3\nretransmit_base = 1\nretransmit_tries = 3")
    stage.start_gateway(start="respond")
    echo = stage.echo()
    for service in ("router", "agent"):
        echo.wait()
        stage.gateway.kill(service)
        stage.wait_up()
    echo.wait()
    stage.rekey_every_way()


def test_a_stopped_agent_holds_up_no_traffic(stage):
    stage.connect()
    agent = stage.gateway.pid("agent")
    knocker = stage.peer.open_socket()
    request = (b"\1" * 8 + bytes(8) + bytes([0, 0x20, 34, 8, 0, 0, 0, 0]) + (1400).to_bytes(4)).ljust(1400, b"\0")
    echo = stage.echo()
    os.kill(agent, signal.SIGSTOP)
    try:
        with stage.gateway.router() as router:
            for _ in range(100):
                for _ in range(50):
                    knocker.sendto(request, (OURS, 500))
                assert echo.works()
            assert router.read_json("ike.drop_reasons")["agent_busy"] > 0
            stage.charon.swanctl("--rekey", "--child", "t")  # there is still room for the tunnel's own messages
            assert echo.works()
    finally:
        os.kill(agent, signal.SIGCONT)
    stage.wait(lambda: stage.status()["child_rekeys"] == 1, "the rekey")
    assert "retransmit" not in stage.charon.log


@both_roles
def test_a_hot_swap_in_mid_handshake(stage, initiator):
    """IKE_AUTH is held back until the graph has been swapped, and then swaps go on through every rekey."""
    hook = "input" if initiator == "enclavegw" else "output"
    load_rules(
        stage,
        stage.peer,
        f"table inet hold {{\n chain c {{\n type filter hook {hook} priority 0\n"
        f" udp dport 4500 counter drop\n }}\n}}",
    )
    stage.start_gateway(start="traffic" if initiator == "enclavegw" else "respond")
    start = {"start_action": "start" if initiator == "strongswan" else "none"}
    stage.start_charon(
        connection(child=start), options="retransmit_timeout = 0.3\nretransmit_base = 1\nretransmit_tries = 30"
    )
    echo = stage.echo()
    stage.wait(lambda: echo.forth(0.05) or "packets 0 " not in stage.peer.run("nft list ruleset"), "IKE_AUTH")

    graph = (stage.gateway.run_folder / "gateway.click").read_text()
    with stage.gateway.router() as router:
        router.hot_swap(graph)
        assert stage.status()["state"] != "up"
        load_rules(stage, stage.peer, "")
        echo.wait()
        with echo.without_loss(), repeatedly(partial(router.hot_swap, graph)):
            stage.rekey_every_way()
    assert stage.charon.log.count("IKE_SA_INIT request") == 1
    assert stage.gateway.log.count("paired with") == 1 and "refused" not in stage.gateway.log
