"""A gateway in kernel mode, against strongSwan and against another gateway."""

import os
import re
import signal

import pytest

from enclavegw.processes import stop
from enclavegw_lab.capture import Capture
from enclavegw_lab.charon import Charon
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import ping
from harness import operating
from harness.kernel_mode import (
    BOTH,
    BOTH_AT_PEER,
    FAR_HOST6,
    HOST6,
    OURS6,
    THEIRS6,
    add_addresses,
    over_ipv6,
    transfer_both_ways,
)
from harness.leaks import nft
from harness.testbed import OURS, THEIRS, connection

pytestmark = pytest.mark.usefixtures("strongswan")


def carries_tcp_in_both_versions(testbed):
    for near, far in (("10.1.0.2", FAR_HOST), (HOST6, FAR_HOST6)):
        transfer_both_ways((testbed.host, near), (testbed.peer, far))


def outbound_sas(gateway):
    with gateway.router() as router:
        return [sa for sa in router.read_json("esp.sas") if sa["direction"] == "out"]


@pytest.mark.quick
@pytest.mark.parametrize(("outside", "initiator"), [(4, "enclavegw"), (6, "strongswan")])
def test_both_versions_travel_in_either_through_rekeys_and_a_hot_swap(kernel_testbed, outside, initiator):
    testbed = kernel_testbed
    theirs = connection(**over_ipv6(**BOTH_AT_PEER) if outside == 6 else {"child": BOTH_AT_PEER})
    testbed.connect(initiator, theirs, peer=THEIRS6 if outside == 6 else THEIRS, **BOTH)
    carries_tcp_in_both_versions(testbed)
    testbed.machine.start(f"ping -c 1 -W 1 -s 3000 {FAR_HOST6}").wait()  # IPv6 must first learn the path MTU
    for address in (FAR_HOST, FAR_HOST6):  # with no source address given
        assert "2 of 2" in ping(testbed.machine, f"-s 3000 {address}", 2)
    for address in ("10.1.0.1", "fd01::1"):
        assert ping(testbed.peer, address)
    with testbed.echo().without_loss(), testbed.echo6().without_loss():
        testbed.rekey("enclavegw", "child")
        testbed.rekey("enclavegw", "ike")
        operating.run(testbed, "swap", "run/gateway.click")
    assert not operating.status(testbed)["problems"] and "had gone" not in testbed.gateway.log


@pytest.mark.parametrize(
    ("peers", "encap", "in_udp"),
    [
        ((THEIRS, OURS), None, True),
        ((THEIRS, OURS), False, False),
        ((THEIRS6, OURS6), None, False),
        ((THEIRS6, OURS6), True, True),
    ],
    ids=["ipv4", "ipv4-bare", "ipv6", "ipv6-udp"],
)
def test_two_gateways_use_udp_over_ipv4_and_bare_esp_over_ipv6_unless_told(
    default_kernel_testbed, peers, encap, in_udp
):
    testbed = default_kernel_testbed
    mirrored = dict(zip(BOTH, reversed(BOTH.values()), strict=True))
    testbed.start_other_gateway({"t": mirrored | {"peer": peers[1], "encap": False}})
    testbed.start_gateway(peer=peers[0], encap=encap, **BOTH)
    testbed.wait_up()
    carries_tcp_in_both_versions(testbed)
    assert all(("remote_port" in sa) == in_udp for sa in outbound_sas(testbed.gateway))


def test_a_responder_answers_from_the_address_that_was_called(default_kernel_testbed):
    testbed = default_kernel_testbed
    add_addresses(testbed.machine, "eth0", "198.51.100.2/24")
    theirs = connection(remote_addrs="198.51.100.2", remote={"auth": "psk", "id": OURS})
    testbed.connect("strongswan", theirs)
    assert testbed.echo().works() and outbound_sas(testbed.gateway)[0]["local"] == "198.51.100.2"


def test_init_for_any_peer_and_peer_config_are_all_that_it_takes(default_kernel_testbed):
    testbed, gateway = default_kernel_testbed, default_kernel_testbed.gateway
    gateway.enclavegw("init", "--peer", "any", "--local-subnets", "10.1.0.0/24", "--remote-subnets", "10.2.0.0/16")
    gateway.start()
    testbed.charon = testbed.lab.enter_context(Charon(testbed.installation, testbed.peer))
    testbed.charon.configure(gateway.enclavegw("peer-config"))
    testbed.charon.start()
    testbed.wait_up("head-office")
    testbed.echo().wait()


@pytest.mark.parametrize("behind_nat", [False, True], ids=["direct", "behind_nat"])
def test_the_address_may_change_under_a_running_gateway(default_kernel_testbed, behind_nat):
    testbed = default_kernel_testbed
    if behind_nat:  # the peer's own kernel plays it
        rule = "chain input { type nat hook input priority 100; udp dport { 500, 4500 } snat to 198.51.100.99; }"
        nft(testbed.peer, f"table ip nat {{\n{rule}\nchain output {{ type nat hook output priority -100; }}\n}}")
    testbed.connect(theirs=connection(remote_addrs="%any"))
    echo = testbed.echo()
    assert echo.works()
    testbed.machine.ip(
        f"address delete {OURS}/24 dev eth0",
        "address add 198.51.100.3/24 dev eth0",
        "route add default via 198.51.100.254",
    )
    echo.wait(timeout=10)
    testbed.rekey("enclavegw", "child")
    assert echo.works()
    testbed.gateway.await_log("our address is now 198.51.100.3", "the new address in the log")


def test_a_gateway_that_starts_before_its_network_connects_once_that_is_there(default_kernel_testbed):
    testbed = default_kernel_testbed
    testbed.machine.ip("address flush dev eth0")
    testbed.start_charon()
    testbed.start_gateway(local_id=OURS)
    assert testbed.error() == f"this machine has no route to {THEIRS}"
    add_addresses(testbed.machine, "eth0", f"{OURS}/24")
    testbed.echo().wait(timeout=10)


def test_another_ike_daemon_is_named_and_nothing_is_changed(default_kernel_testbed):
    testbed = default_kernel_testbed
    other = testbed.lab.enter_context(Charon(testbed.installation, testbed.machine))
    other.configure("")
    other.start()
    testbed.write_site()
    assert "UDP port 500 is in use by charon; stop the other IKE daemon" in operating.failure(testbed, "up")
    assert "enclavegw" not in testbed.machine.run("nft list tables") and "egw0" not in testbed.machine.run(
        "ip link"
    )
    assert re.search(
        r"^error +UDP ports +UDP port 500 is in use by charon", testbed.gateway.attempt("doctor").stdout, re.M
    )


def test_doctor_and_up_name_what_stands_in_a_tunnels_way(default_kernel_testbed):
    testbed = default_kernel_testbed

    def finds(pattern):
        return re.search(f"(?m)^{pattern}", testbed.gateway.attempt("doctor").stdout)

    testbed.machine.ip("link add docker0 type bridge", "address add 10.2.7.1/24 dev docker0", "route del default")
    testbed.write_site(tables={"kernel": {"device": "docker0"}}, peer="203.0.113.9")
    assert finds("error +devices +docker0 exists") and finds("error +routes .* no route to the peer 203.0.113.9")
    assert finds("warning +subnets +docker0 is on 10.2.7.0/24") and not finds("warning +guard")
    testbed.start_gateway()
    assert "docker0 is on 10.2.7.0/24" in testbed.gateway.log and not finds("warning +guard")
    stop(testbed.gateway.process)
    assert finds("warning +guard +a guard is up with no gateway")


def test_the_status_names_the_subnets_that_the_peer_refuses(default_kernel_testbed):
    testbed = default_kernel_testbed
    testbed.connect(remote_subnets=["10.2.0.0/16", "10.3.0.0/16"])
    assert "warning: t: it does not carry 10.1.0.0/24 to 10.3.0.0/16\n" in operating.run(testbed, "status")


def test_captures_and_nftables_see_what_they_would_with_any_device(default_kernel_testbed):
    testbed = default_kernel_testbed
    testbed.connect()
    echo, marker = testbed.echo(), (1).to_bytes(4) * 50  # the first datagram's payload
    with (
        Capture([(testbed.machine, "egw0")], marker) as inside,
        Capture([(testbed.machine, "eth0")], marker) as outside,
    ):
        assert echo.works()
    assert inside.matches == 1 and inside.frames >= 2 and outside.matches == 0 and outside.frames >= 2
    nft(
        testbed.machine,
        'table inet own { chain forward { type filter hook forward priority 0; policy drop; oifname "egw0" '
        "accept; }; }",
    )
    assert echo.forth() and not echo.back(0.3)
    assert re.search(r"^warning +firewall +the chain inet own forward", testbed.gateway.enclavegw("doctor"), re.M)


def test_the_device_outlives_a_crash_and_comes_back_if_it_is_deleted(default_kernel_testbed):
    testbed = default_kernel_testbed
    testbed.connect()
    testbed.machine.ip("address add 192.168.7.1/24 dev egw0", "route add 192.168.8.0/24 dev egw0")
    before, echo = testbed.machine.run("ip -4 route show dev egw0"), testbed.echo()
    pairings = testbed.gateway.log.count("paired with")
    os.kill(testbed.gateway.pid("router"), signal.SIGKILL)
    testbed.gateway.await_log("paired with", "a new router", pairings)
    echo.wait()
    assert testbed.machine.run("ip -4 route show dev egw0") == before
    testbed.machine.run("ip link delete egw0")
    testbed.gateway.await_log("egw0 has been deleted", "a new device")
    echo.wait()
    testbed.gateway.process.kill()  # the testbed takes a killed router for a fault
    testbed.gateway.process.wait()


def test_apply_adds_a_tunnel_in_another_version_at_no_loss_to_the_first(default_kernel_testbed):
    testbed = default_kernel_testbed
    second = {"local_ts": "fd02::/64", "remote_ts": "fd01::/64"}
    testbed.connect(theirs=connection() | connection("u", **over_ipv6(**second)))
    testbed.write_site(
        {"t": {}, "u": {"peer": THEIRS6, "local_subnets": "fd01::/64", "remote_subnets": "fd02::/64"}}
    )
    with testbed.echo().without_loss():
        operating.run(testbed, "apply")
        testbed.echo6().wait()
