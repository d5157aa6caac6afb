"""Raw ESP with extended sequence numbers against Linux's own, which strongSwan's user-space ESP cannot stand for.

Each peer, role and case makes one tunnel, which all the tests then use.
"""

from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

from enclavegw.processes import stop
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import ping
from harness.sockets import drain, open_tap
from kernel.peers import PEERS
from kernel.testbed import GuestLab, GuestTestbed

ESP = 50
PING_HEADERS = 28


@dataclass
class Suite:
    algorithms: dict  # the kernel's names, and the bits of key and salt
    inner: int  # the largest packet that fits an MTU of 1500


SUITES = {
    "aes256gcm16": Suite({"rfc4106(gcm(aes))": 288}, 1446),
    "aes128-sha256": Suite({"cbc(aes)": 128, "hmac(sha256)": 256}, 1438),
    "chacha20poly1305": Suite({"rfc7539esp(chacha20,poly1305)": 288}, 1446),
    "aes256-sha256": Suite({"cbc(aes)": 256, "hmac(sha256)": 256}, 1438),
}
EXACT = ("aes256gcm16-esn", "chacha20poly1305-esn", "aes256-sha256-esn", "aes256gcm16-noesn")
CASES = {  # our `esp`, and theirs
    **{esp: (esp, esp) for esp in EXACT},
    "our-defaults": (None, "aes256gcm16-esn"),
    "both-defaults": (None, None),
}
# By the peer, and our role in the exchange: the responder chooses. strongSwan offers no ESN unless told to.
BY_DEFAULT = {
    ("strongswan", "initiator"): "aes128-sha256-noesn",
    ("strongswan", "responder"): "aes256gcm16-noesn",
    ("libreswan", "initiator"): "aes256gcm16-esn",
    ("libreswan", "responder"): "aes256gcm16-esn",
}


@pytest.fixture(
    scope="module",
    params=[(peer, role, case) for peer in PEERS for role in ("initiator", "responder") for case in CASES],
    ids="-".join,
)
def testbed(request, guest, installation, backend):
    peer, role, case = request.param
    (ours, theirs), daemon = CASES[case], PEERS[peer](guest)
    with GuestLab(guest) as lab:
        testbed = GuestTestbed(lab, installation, backend, guest, daemon)
        testbed.peer_name, testbed.role, testbed.their_esp = peer, role, theirs
        expect(testbed, role)
        lab.callback(daemon.kill)
        daemon.start(theirs)
        testbed.start_gateway(start="always" if role == "initiator" else "respond", esp=ours)
        if role == "responder":
            daemon.initiate()
        testbed.wait_up()
        testbed.wait(lambda: len(guest.states()) == 2, "the kernel's SAs")
        yield testbed
        stop(testbed.gateway.process)
        assert testbed.gateway.process.returncode == 0 and "ended with" not in testbed.gateway.log, (
            testbed.gateway.log
        )


def expect(testbed, role):
    testbed.expected = testbed.their_esp or BY_DEFAULT[testbed.peer_name, role]


def suite_of(testbed):
    return SUITES[testbed.expected.rpartition("-")[0]]


def assert_both_ends_hold_the_expected_sas(testbed, states):
    (child,) = testbed.children()
    suite, _, esn = testbed.expected.rpartition("-")
    # A rekey may add a group between the two.
    assert child["suite"].startswith(f"{suite}-") and child["suite"].endswith(f"-{esn}")
    assert len(states) == 2 and child["spi"] in [state.spi for state in states]
    for state in states:
        assert (state.algorithms, state.esn) == (suite_of(testbed).algorithms, esn == "esn"), state.text
        assert "mode tunnel" in state.text and "encap" not in state.text, state.text


def ping_and_capture(testbed, size, count):
    """The protocol, size and fragment bits of each IP packet from the gateway, and of each from the guest."""
    with ExitStack() as resources:
        taps = [resources.enter_context(open_tap(testbed.guest.namespace, port)) for port in ("gateway", "guest")]
        ping(testbed.host, f"-M do -s {size - PING_HEADERS} {FAR_HOST}", count)
        arrivals = [[frame[IP] for frame in map(Ether, drain(tap)) if IP in frame] for tap in taps]
    return [[(ip.proto, ip.len, bool(ip.flags.MF or ip.frag)) for ip in packets] for packets in arrivals]


def test_the_kernel_holds_the_suite_and_esn_flag_with_no_udp(testbed):
    assert_both_ends_hold_the_expected_sas(testbed, testbed.guest.states())
    (sa,) = testbed.status()["ike_sas"]
    assert (sa["initiator"], sa["local_nat"], sa["remote_nat"]) == (testbed.role == "initiator", False, False)


def test_the_largest_packets_cross_whole_as_protocol_50(testbed):
    errors, before = testbed.guest.errors(), sum(state.packets for state in testbed.guest.states())
    assert ping_and_capture(testbed, suite_of(testbed).inner, count=10) == [[(ESP, 1500, False)] * 10] * 2
    assert sum(state.packets for state in testbed.guest.states()) == before + 20
    assert testbed.guest.errors() == errors


def test_one_byte_more_is_too_big(testbed):
    inner = suite_of(testbed).inner
    process = testbed.host.start(f"ping -c 1 -W 5 -M do -s {inner + 1 - PING_HEADERS} {FAR_HOST}")
    assert f"Frag needed and DF set (mtu = {inner})" in process.communicate(timeout=30)[0]


@pytest.mark.parametrize(
    ("who", "sa"), [("enclavegw", "child"), ("peer", "ike"), ("peer", "child"), ("enclavegw", "ike")]
)
def test_a_rekey_loses_no_ping(testbed, who, sa):
    errors, old_spis = testbed.guest.errors(), {state.spi for state in testbed.guest.states()}
    with testbed.pinging() as lost:
        testbed.rekey(who, sa)

    new = [state for state in testbed.guest.states() if state.spi not in old_spis]
    if sa == "child":
        expect(testbed, "initiator" if who == "enclavegw" else "responder")
        assert_both_ends_hold_the_expected_sas(testbed, new)
    else:
        assert not new
    status = testbed.status()
    assert (status["last_error"], status["connections"]) == (None, 1), testbed.logs()
    assert testbed.guest.errors() == errors
    assert not lost, testbed.logs()
