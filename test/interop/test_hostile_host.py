"""Trust rules 1 and 9, against a host that runs key exchanges of its own and reads its processes' memory."""

import os

import pytest

from enclavegw_lab.memory import ProcessMemory
from harness import ike
from harness.ike import KeyShare, Peer, Wire, notifies
from harness.testbed import KEY, OURS, THEIRS

SUITE = {"ike": "aes256gcm16-prfsha256-x25519", "esp": "aes256gcm16-x25519"}


@pytest.fixture
def testbed(backend_testbed):
    return backend_testbed


def test_the_host_gets_no_auth_for_a_key_share_of_its_own(testbed):
    """It answers the enclave's IKE_SA_INIT, and so reads an AUTH. That is the AUTH of the enclave's own
    message, key share and all, and no second response gets another."""
    wire = Wire(testbed)
    testbed.start_gateway(**SUITE)
    facing_enclave = Peer(wire, initiator=False)
    facing_enclave.answer_init()
    payloads, answer = facing_enclave.request()
    obtained = dict(payloads)[ike.AUTH]
    assert obtained == facing_enclave.auth(own=False, address=OURS)[1]

    other = Peer(wire, initiator=False)
    other.spis = facing_enclave.spis[:8] + os.urandom(8)
    wire.send(other.plain(other.init_payloads(), response=True))
    assert wire.receive()[:16] == facing_enclave.spis  # only the same IKE_AUTH again

    # Nor does the enclave take its own AUTH back as the peer's.
    answer([(ike.IDR, ike.identity(THEIRS)), (ike.AUTH, obtained), *facing_enclave.child_payloads(False)])
    assert testbed.error() == "the pre-shared key or identity does not match"
    assert 24 in notifies(facing_enclave.request()[0])


def test_the_host_gets_no_child_sa_and_no_auth_without_the_peers(testbed):
    wire = Wire(testbed)
    testbed.start_gateway(start="respond", **SUITE)
    for proof in (
        lambda peer: [],
        lambda peer: [peer.auth(key="a guess")],
        lambda peer: [(ike.AUTH, b"\2\0\0\0")],
        lambda peer: [(ike.AUTH, peer.auth()[1][:-1])],
        lambda peer: [(ike.AUTH, b"\x0d" + peer.auth()[1][1:])],  # RFC 7619's, which proves nothing
        lambda peer: [peer.auth(own=False)],
    ):
        peer = Peer(wire)
        peer.init()
        answer = peer.send_request(
            ike.IKE_AUTH, [(ike.IDI, ike.identity(THEIRS)), *proof(peer), *peer.child_payloads(True)]
        )
        assert answer == [ike.notify(24)]

    skipping = Peer(wire)
    skipping.init()
    child = [*skipping.child_payloads(True), (ike.NONCE, os.urandom(32))]
    wire.send(skipping.encrypt(*ike.encode_payloads(child), ike.CREATE_CHILD_SA, 1))
    assert skipping.send_request(ike.IKE_AUTH, skipping.auth_payloads()[:1]) == [ike.notify(24)]
    with testbed.gateway.router() as router:
        assert router.read_json("esp.sas") == []


def found_in(pid, secrets):
    """The names of those of which the process has 16 bytes, in or out of its enclave."""
    halves = {f"{name}/{at}": secret[at : at + 16] for name, secret in secrets.items() for at in (0, 16)}
    memory = ProcessMemory(pid)
    return {name.rpartition("/")[0] for name in memory.search(memory.outside([]), halves)[0]}


@pytest.mark.parametrize("initiator", [True, False], ids=["as-responder", "as-initiator"])
def test_after_an_exchange_only_the_keys_for_messages_remain(testbed, backend, initiator):
    if backend == "sgx" or os.geteuid() != 0:
        pytest.skip("reading an enclave's memory needs root and a simulation")
    peer = Peer(Wire(testbed), initiator)
    testbed.start_gateway(start="respond" if initiator else "always", liveness=0, **SUITE)
    peer.connect() if initiator else peer.accept()
    testbed.wait_up()
    secrets = peer.secrets | dict(zip(("child i", "child r"), peer.child_keys(peer.nonces), strict=True))
    secrets["psk"] = KEY.encode()
    remaining = {"SK_ei", "SK_er", "psk"}  # that they are found shows that the search works
    assert found_in(testbed.gateway.pid("agent"), secrets) == remaining

    share, nonce, peer.child_spi = KeyShare(), os.urandom(32), b"\xc2\0\0\1"
    request = [*peer.child_payloads(True, group=ike.X25519), (ike.NONCE, nonce), share.payload]
    answer = dict(peer.send_request(ike.CREATE_CHILD_SA, request))
    secrets["pfs"] = share.agree(answer[ike.KE][4:])
    keys = peer.child_keys(secrets["pfs"] + nonce + answer[ike.NONCE])
    secrets |= dict(zip(("second i", "second r"), keys, strict=True))
    assert found_in(testbed.gateway.pid("agent"), secrets) == remaining
    assert found_in(testbed.gateway.pid("router"), secrets) == {"child i", "child r", "second i", "second r"}

    peer.send_request(ike.INFORMATIONAL, [(ike.DELETE, b"\1\0\0\0")])
    with testbed.gateway.router() as router:
        testbed.wait(lambda: router.read_json("esp.sas") == [], "the SAs to go")
    assert found_in(testbed.gateway.pid("router"), secrets) == set()
