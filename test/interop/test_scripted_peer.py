"""What strongSwan will not do on request: odd orders, odd values, bare ESP, malformed messages and floods."""

import os
import random
import socket
import struct

import pytest
from scapy.contrib.ikev2 import IKEv2, IKEv2_Proposal
from scapy.layers.inet import IP, UDP
from scapy.layers.ipsec import ESP, SecurityAssociation

from harness import ike
from harness.ike import KeyShare, Peer, Wire, notifies, notify
from harness.resource_limits import limited
from harness.sockets import drain
from harness.testbed import OURS, THEIRS

pytestmark = pytest.mark.same_on_each_backend

SUITE = {"ike": "aes256gcm16-prfsha256-x25519-modp2048", "esp": "aes256gcm16-esn-noesn"}
CRITICAL = 0x80


@pytest.fixture
def testbed(backend_testbed):
    return backend_testbed


@pytest.fixture
def wire(testbed):
    """To a gateway that waits for its peer."""
    made = Wire(testbed)
    testbed.start_gateway(start="respond", liveness=0, **SUITE)
    answers_to(made, [])  # until ARP is done, answers may not keep their order
    return made


def sa_capacity(testbed):
    with testbed.gateway.router() as router:
        return router.read_json("esp.sas")


def answers_to(wire, messages):
    """All that they get. The agent takes messages in order, so the answer to one more marks the end."""
    for message in messages:
        wire.send(message)
    last = Peer(wire)
    wire.send(last.plain([ike.proposal(1, b"", [(1, 3, 0)]), *last.init_payloads()[1:]]))
    answers = []
    while (answer := wire.receive())[:8] != last.spis[:8]:
        answers.append(answer)
    return answers


def errors_in(answers):
    return [notifies(ike.decode_payloads(answer[16], answer[28:])) for answer in answers]


def test_without_a_nat_esp_goes_bare_and_with_esn(testbed, wire):
    bare = testbed.peer.open_socket(kind=socket.SOCK_RAW, protocol=50)
    near = testbed.host.open_socket()
    near.bind(("10.1.0.2", 5000))
    peer = Peer(wire)
    their_spi = peer.connect(esn=1)[ike.SA][8:12]
    to_them, to_us = (
        SecurityAssociation(
            ESP,
            int.from_bytes(spi),
            crypt_algo="AES-GCM",
            crypt_key=key,
            esn_en=True,
            tunnel_header=IP(src=THEIRS, dst=OURS),
        )
        for spi, key in zip((their_spi, peer.child_spi), peer.child_keys(peer.nonces), strict=True)
    )
    bare.sendto(
        bytes(to_them.encrypt(IP(src="10.2.0.2", dst="10.1.0.2") / UDP(sport=6000, dport=5000) / b"there"))[20:],
        (OURS, 0),
    )
    assert near.recv(100) == b"there"
    near.sendto(b"and back", ("10.2.0.2", 6000))
    assert bytes(to_us.decrypt(IP(bare.recv(2000)))[UDP].payload) == b"and back"


def test_ike_auth_offers_no_group_and_a_rekey_uses_the_configured_one(testbed):
    peer = Peer(Wire(testbed), initiator=False)
    testbed.start_gateway(ike=SUITE["ike"], esp="aes256gcm16-modp2048")

    def transforms(body):
        """As Scapy reads them."""
        found, layer = [], IKEv2_Proposal(body).trans
        while layer:
            found.append((layer.transform_type, layer.transform_id))
            layer = layer.payload
        return found

    assert transforms(peer.accept()[ike.SA]) == [(1, 20), (5, 0)]
    assert IKEv2(peer.their_message).exch_type == ike.SA_INIT
    testbed.wait_up()
    testbed.gateway.agent.request("rekey", tunnel="t")
    rekey = dict(peer.request()[0])
    assert transforms(rekey[ike.SA]) == [(1, 20), (4, 14), (5, 0)]
    assert (rekey[ike.KE][:2], len(rekey[ike.KE])) == (b"\0\x0e", 4 + 256)


@pytest.mark.parametrize("delete_first", [True, False])
def test_the_new_child_sa_survives_the_old_ones_delete_in_either_order(testbed, delete_first):
    peer = Peer(Wire(testbed), initiator=False)
    testbed.start_gateway(liveness=0, **SUITE)
    peer.accept()
    testbed.wait_up()
    testbed.gateway.agent.request("rekey", tunnel="t")
    request, answer = peer.request()
    old, peer.child_spi = peer.child_spi, b"\xc2\0\0\1"
    steps = [
        lambda: peer.send_request(ike.INFORMATIONAL, [ike.delete(old)]),
        lambda: answer([*peer.child_payloads(False), (ike.NONCE, os.urandom(32))]),
    ]
    for step in steps if delete_first else reversed(steps):
        step()
    new = int.from_bytes(dict(request)[ike.SA][8:12])
    testbed.wait(
        lambda: [(child["spi"], child["sending"]) for child in testbed.children()] == [(new, True)], "the new one"
    )
    assert [(sa["spi"], sa["state"]) for sa in sa_capacity(testbed) if sa["direction"] == "out"] == [
        (0xC2000001, "active")
    ]


def test_a_child_sa_with_an_spi_that_is_in_use_is_deleted_and_the_first_stays(testbed, wire):
    peer = Peer(wire)
    peer.connect()
    first = sa_capacity(testbed)
    second = dict(peer.send_request(ike.CREATE_CHILD_SA, [*peer.child_payloads(True), (ike.NONCE, os.urandom(32))]))
    request, answer = peer.request()
    assert request == [ike.delete(second[ike.SA][8:12])]
    answer([])
    testbed.wait(lambda: len(testbed.children()) == 1, "the second to go")
    assert sa_capacity(testbed) == first and len(first) == 2
    testbed.gateway.await_log("an SA with this SPI and direction exists", "the reason")


@pytest.mark.parametrize("wider", [{"far": "10.0.0.0/8"}, {"near": "0.0.0.0/0"}, {"far": "10.3.0.0/16"}], ids=str)
def test_a_widened_answer_is_refused(testbed, wider):
    peer = Peer(Wire(testbed), initiator=False)
    testbed.start_gateway(**SUITE)
    peer.accept(**wider)
    assert "the peer answered with subnets that we did not ask for" in testbed.error()
    assert (ike.DELETE, b"\1\0\0\0") in peer.request()[0]
    assert sa_capacity(testbed) == []


def test_esp_that_overtakes_the_response_that_makes_its_sa_is_not_lost(testbed):
    peer = Peer(Wire(testbed), initiator=False)
    bare, near = (
        testbed.peer.open_socket(kind=socket.SOCK_RAW, protocol=50),
        testbed.host.open_socket(),
    )
    near.bind(("10.1.0.2", 5000))
    testbed.start_gateway(**SUITE)
    peer.accept()
    testbed.wait_up()
    testbed.gateway.agent.request("rekey", tunnel="t")
    (request, answer), nonce, peer.child_spi = peer.request(), os.urandom(32), b"\xc2\0\0\1"
    key = peer.child_keys(dict(request)[ike.NONCE] + nonce)[1]
    sa = SecurityAssociation(
        ESP,
        int.from_bytes(dict(request)[ike.SA][8:12]),
        crypt_algo="AES-GCM",
        crypt_key=key,
        tunnel_header=IP(src=THEIRS, dst=OURS),
    )
    for number in range(10):
        if number == 5:
            answer([*peer.child_payloads(False), (ike.NONCE, nonce)])
        bare.sendto(
            bytes(sa.encrypt(IP(src="10.2.0.2", dst="10.1.0.2") / UDP(dport=5000) / bytes([number])))[20:],
            (OURS, 0),
        )
    assert sorted(near.recv(9)[0] for _ in range(10)) == list(range(10))


def test_another_group_for_a_child_sa_that_is_gone_harms_nothing(testbed):
    peer = Peer(Wire(testbed), initiator=False)
    testbed.start_gateway(ike=SUITE["ike"], esp="aes256gcm16-x25519-modp2048-none")
    peer.accept()
    testbed.wait_up()
    testbed.gateway.agent.request("rekey", tunnel="t")
    answer, old, peer.child_spi = peer.request()[1], peer.child_spi, b"\xc2\0\0\1"
    peer.send_request(
        ike.CREATE_CHILD_SA,
        [notify(ike.REKEY_SA, spi=old), *peer.child_payloads(True), (ike.NONCE, os.urandom(32))],
    )
    peer.send_request(ike.INFORMATIONAL, [ike.delete(old)])
    answer([notify(17, b"\0\x0e")])
    assert peer.send_request(ike.INFORMATIONAL, []) == []
    assert (testbed.status()["last_error"], len(testbed.children())) == (None, 1)


def test_failed_authentications_count_against_their_address_alone(testbed):
    wire = Wire(testbed)
    testbed.peer.run("ip address add 198.51.100.66/24 dev eth0")
    stranger = Wire(testbed, "198.51.100.66")
    testbed.start_gateway(peer="any", remote_id=THEIRS, **SUITE)
    for _ in range(64):
        peer = Peer(stranger)
        peer.init()
        assert notifies(peer.send_request(ike.IKE_AUTH, [(ike.IDI, ike.identity(OURS))])) == {24: b""}
    stranger.socket.settimeout(0.5)
    with pytest.raises(TimeoutError):
        Peer(stranger).init()
    Peer(wire).connect()


def test_values_and_secrets_that_start_with_zero_authenticate(testbed):
    wire = Wire(testbed)
    testbed.start_gateway(ike="aes256gcm16-prfsha256-modp2048", esp=SUITE["esp"])
    request = wire.receive()
    theirs = dict(ike.decode_payloads(request[16], request[28:]))[ike.KE][4:]
    shares = (KeyShare(ike.MODP2048) for _ in range(100_000))
    Peer(wire, False, next(share for share in shares if share.agree(theirs)[0] == 0)).accept()
    testbed.wait_up()
    Peer(wire, True, next(share for share in shares if share.value[0] == 0)).connect()


def test_a_bad_key_share_gets_no_sa(testbed, wire):
    def with_value(group, value):
        peer = Peer(wire, share=KeyShare(group))
        peer.share.value = value
        return peer.plain(peer.init_payloads())

    numbers = [0, 1, ike.PRIME - 1, ike.PRIME]
    bad = [with_value(ike.MODP2048, number.to_bytes(256)) for number in numbers]
    bad += [
        with_value(ike.MODP2048, os.urandom(255)),
        with_value(ike.X25519, bytes(32)),
        with_value(ike.X25519, b""),
    ]
    assert answers_to(wire, bad) == []
    testbed.gateway.await_log("key exchange value is not valid", "the reason")
    Peer(wire).connect()


def test_messages_outside_an_sa_get_the_rfcs_answer_or_silence(testbed, wire):
    peer = Peer(wire)
    good = peer.plain(peer.init_payloads())

    def changed(offset, data):
        return good[:offset] + data + good[offset + len(data) :]

    assert errors_in(answers_to(wire, [changed(17, b"\x30")])) == [{5: b""}]
    assert errors_in(answers_to(wire, [peer.plain([*peer.init_payloads(), (201, b"?", CRITICAL)])])) == [
        {1: b"\xc9"}
    ]
    assert errors_in(answers_to(wire, [changed(8, b"\1" * 8)])) == [{4: b""}]
    silent = [
        b"",
        good[:27],
        good[:-1],
        changed(17, b"\x10"),  # IKEv1
        changed(8, b"\1" * 8)[:19] + b"\x20" + good[20:],  # a response for no SA
        changed(0, bytes(8)),
        changed(20, b"\0\0\0\1"),
        changed(30, b"\0\0"),
        changed(30, b"\xff\xff"),
        peer.plain(peer.init_payloads()[:2]),
        peer.plain([*peer.init_payloads()[:2], (ike.NONCE, bytes(15))]),
        peer.plain([*peer.init_payloads(), (ike.VENDOR, bytes(4096))]),
    ]
    assert answers_to(wire, silent) == []
    assert testbed.gateway.agent.status()["half_open"] == 0
    testbed.gateway.await_log("speaks IKEv1", "the warning")

    # What is unknown and not critical is passed over, and a repeated request gets the same response.
    odd = peer.plain([(201, b"?"), *reversed(peer.init_payloads()), notify(40000)])
    first, again = answers_to(wire, [odd, odd])
    assert first == again and first[8:16] != bytes(8)


def test_authentic_requests_that_are_wrong_get_the_rfcs_answer(testbed, wire):
    peer = Peer(wire)
    peer.connect()
    child = [*peer.child_payloads(True), (ike.NONCE, os.urandom(32))]
    rekey = [
        ike.proposal(1, os.urandom(8), [ike.GCM_256, ike.PRF_SHA256, (4, 14, 0)]),
        KeyShare().payload,
        child[-1],
    ]
    for payloads, expected in (
        ([(201, b"", CRITICAL), *child], {1: b"\xc9"}),
        ([notify(ike.REKEY_SA, spi=b"none"), *child], {44: b""}),
        ([*peer.child_payloads(True, far="10.9.0.0/16"), child[-1]], {38: b""}),
        ([*peer.child_payloads(True, group=2), child[-1]], {14: b""}),
        (rekey, {17: b"\0\x0e"}),
    ):
        assert notifies(peer.send_request(ike.CREATE_CHILD_SA, payloads)) == expected
    assert peer.send_request(ike.INFORMATIONAL, [ike.delete(b"none")]) == []
    assert (
        answers_to(wire, [peer.encrypt(0, b"", ike.INFORMATIONAL, peer.next_id + step) for step in (1, -2)]) == []
    )
    assert testbed.status()["state"] == "up"

    assert notifies(peer.send_request(ike.CREATE_CHILD_SA, child[:-1])) == {
        7: b""
    }  # with no nonce; this one is fatal
    testbed.wait(lambda: sa_capacity(testbed) == [], "the SAs to go")


def test_no_change_to_an_authentic_message_harms_the_agent(testbed, wire):
    dice = random.Random(3)

    def mutated(data):
        data = bytearray(data)
        for _ in range(dice.randint(1, 3)):
            data[dice.randrange(len(data))] = dice.choice([0, 1, 4, 255, dice.randrange(256)])
        return bytes(data)

    for turn in range(100):  # fewer failures than one address may have
        peer = Peer(wire)
        if turn % 2:
            peer.connect()
            exchange, payloads = (
                ike.CREATE_CHILD_SA,
                [notify(ike.REKEY_SA, spi=peer.child_spi), (ike.NONCE, peer.nonce)],
            )
            peer.child_spi = b"\xc3" + os.urandom(3)
            payloads += peer.child_payloads(True)
        else:
            peer.init()
            exchange, payloads = ike.IKE_AUTH, peer.auth_payloads()
        first, body = ike.encode_payloads(payloads)
        wire.send(peer.encrypt(first, mutated(body), exchange, peer.next_id))
        assert peer.decrypt(peer.response(peer.next_id))
    other = Peer(wire)
    for _ in range(15):
        answers_to(wire, [mutated(other.plain(other.init_payloads())) for _ in range(3)])
    assert "starting it again" not in testbed.gateway.log


def fragments(peer, payloads, total):
    first, body = ike.encode_payloads(payloads)
    size = -(-len(body) // total)
    return [
        peer.encrypt(
            0 if index else first,
            body[index * size :][:size],
            ike.IKE_AUTH,
            1,
            fragment=struct.pack("!HH", index + 1, total),
        )
        for index in range(total)
    ]


def test_fragments_come_in_any_order_within_limits_on_count_and_bytes(testbed, wire):
    peer = Peer(wire)
    peer.init()
    padded = [*peer.auth_payloads(), (ike.VENDOR, bytes(15000))]
    assert answers_to(wire, fragments(peer, padded, 65)) == []
    assert answers_to(wire, fragments(peer, [*padded, (ike.VENDOR, bytes(2000))], 20)) == []

    smaller = fragments(peer, padded, 64)
    forged = smaller[0][:-1] + bytes([smaller[0][-1] ^ 1])
    assert answers_to(wire, [*reversed(smaller[1:]), smaller[5], forged, fragments(peer, padded, 30)[0]]) == []
    (response,) = answers_to(wire, [smaller[0]])
    assert ike.AUTH in dict(peer.decrypt(response))
    assert answers_to(wire, [smaller[1], smaller[0]]) == [response]


def test_a_flood_of_ike_sa_init_leaves_live_tunnels_and_honest_peers_working(testbed):
    wire = Wire(testbed)
    testbed.peer.run("ip address add 198.51.100.66/24 dev eth0")
    flooder = Wire(testbed, "198.51.100.66")
    testbed.start_gateway(peer="any", remote_id=THEIRS, liveness=0, **SUITE)
    live = Peer(wire)
    live.connect()
    request = Peer(flooder).plain(live.init_payloads())
    with limited(testbed.gateway.pid("agent"), 8), limited(testbed.gateway.pid("router"), 16):
        for _ in range(10):
            for _ in range(5):
                for _ in range(100):
                    flooder.send(os.urandom(8) + request[8:])
                assert live.send_request(ike.INFORMATIONAL, []) == []
            honest = Peer(wire)
            honest.connect()
            drain(flooder.socket)
    status = testbed.gateway.agent.status()
    assert 0 < status["half_open"] <= 32 and status["cookies_sent"] > 1000 and status["ecalls"] < 200
    assert len(testbed.gateway.log.splitlines()) < 50
