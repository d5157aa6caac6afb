"""MUSTs of RFC 7296 that no peer of ours happens to try."""

import os

import pytest

from harness import ike
from harness.ike import Peer, Wire, notifies, notify
from harness.sockets import drain

SUITE = {"ike": "aes256gcm16-prfsha256-x25519", "esp": "aes256gcm16", "liveness": 0}
TS_UNACCEPTABLE, INVALID_SYNTAX, INVALID_IKE_SPI = 38, 7, 4


@pytest.fixture
def testbed(default_testbed):
    return default_testbed


def answering(testbed, **keys):
    peer = Peer(Wire(testbed), initiator=False)
    testbed.start_gateway(**SUITE | keys)
    return peer


def asking(testbed):
    peer = Peer(Wire(testbed))
    testbed.start_gateway(start="respond", **SUITE)
    peer.connect()
    return peer


def rekey(peer, spi, **subnets):
    peer.child_spi = b"\xc2" + os.urandom(3)
    nonce = (ike.NONCE, os.urandom(32))
    return peer.send_request(
        ike.CREATE_CHILD_SA, [notify(ike.REKEY_SA, spi=spi), *peer.child_payloads(True, **subnets), nonce]
    )


def test_2_9_2_a_rekey_may_not_narrow_and_2_25_a_missing_sa_is_named(testbed):
    peer = asking(testbed)
    old = peer.child_spi
    assert TS_UNACCEPTABLE in notifies(rekey(peer, old, far="10.2.0.0/24"))
    assert rekey(peer, b"none") == [notify(44, spi=b"none")]
    assert ike.SA in dict(rekey(peer, old))


def test_2_9_2_nor_may_its_answer(testbed):
    peer = answering(testbed)
    peer.accept()
    testbed.wait_up()
    testbed.gateway.agent.request("rekey", tunnel="t")
    peer.request()[1]([*peer.child_payloads(False, far="10.2.0.0/24"), (ike.NONCE, os.urandom(32))])
    assert "or fewer in a rekey" in testbed.error()


def test_2_9_an_answer_may_join_adjacent_subnets(testbed):
    subnets = ["10.2.0.0/17", "10.2.128.0/18", "10.2.192.0/18"]
    answering(testbed, remote_subnets=subnets).accept()
    testbed.wait_up()
    assert [child["remote"].split() for child in testbed.children()] == [subnets]


def test_2_21_2_a_bad_child_sa_is_no_failure_of_authentication(testbed):
    peer = answering(testbed)
    peer.accept(far="10.0.0.0/8")
    assert peer.request()[0] == [(ike.DELETE, b"\1\0\0\0")]


def test_2_21_3_invalid_syntax_in_answer_to_a_probe_ends_the_sa(testbed):
    peer = answering(testbed, liveness=1, timeout="1h")
    peer.accept()
    testbed.wait_up()
    peer.request()[1]([notify(INVALID_SYNTAX)])
    testbed.wait(lambda: not testbed.children(), "the end of its Child SA")


def test_2_4_an_unprotected_notify_ends_nothing_and_1_5_gets_no_answer(testbed):
    peer = answering(testbed, liveness=1, timeout="1h")
    peer.accept()
    testbed.wait_up()
    probe = peer.wire.receive(lambda it: it[18] == ike.INFORMATIONAL)
    first, body = ike.encode_payloads([notify(INVALID_IKE_SPI)])
    peer.wire.send(peer.header(first, ike.INFORMATIONAL, int.from_bytes(probe[20:24]), True, len(body)) + body)
    peer.wire.send(os.urandom(16) + peer.header(first, ike.INFORMATIONAL, 0, False, len(body))[16:] + body)
    heard = []
    while heard.count(probe) < 5:  # over 6 seconds
        heard.append(peer.wire.receive())
    assert {message[18] for message in heard if message != probe} == {ike.SA_INIT} and testbed.children()


def test_2_4_a_replayed_request_draws_few_responses(testbed):
    peer = asking(testbed)
    replayed = peer.encrypt(0, b"", ike.INFORMATIONAL, peer.next_id)
    for _ in range(100):
        peer.wire.send(replayed)
    peer.wire.send(peer.encrypt(0, b"", ike.INFORMATIONAL, peer.next_id + 1))
    heard = []
    peer.wire.receive(lambda it: heard.append(it) or int.from_bytes(it[20:24]) == peer.next_id + 1)
    assert 2 < len(heard + drain(peer.wire.socket)) < 50
