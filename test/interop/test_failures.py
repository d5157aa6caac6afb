"""A tunnel that strongSwan and the gateway cannot agree on stays down, and the gateway says why."""

import base64
import contextlib

import pytest

from enclavegw import Failure
from harness.sockets import drain, open_tap
from harness.testbed import THEIRS, connection

pytestmark = pytest.mark.usefixtures("strongswan")

WEAK = "SHA-1, MD5, DES and groups under 2048 bits such as modp1024 are refused: on the peer, choose SHA-256"
NO_MATCH = "the pre-shared key or identity does not match"

# Our keys, strongSwan's, and what we say as initiator and as responder.
MISMATCHES = {
    "ike": (
        {"ike": "aes256gcm16-prfsha256-x25519"},
        {"proposals": "aes128-sha256-ecp256"},
        "accepts none of our IKE proposals, or has no tunnel for our address: offered aes256gcm16-prfsha256-x25519",
        "offered aes128-sha256-prfsha256-ecp256; configured aes256gcm16-prfsha256-x25519",
    ),
    "sha1": ({}, {"proposals": "aes128-sha1-modp2048"}, "If it wants SHA-1 or modp1024, which are refused", WEAK),
    "modp1024": ({}, {"proposals": "aes256-sha256-modp1024"}, "choose SHA-256 and modp2048 (group 14) there", WEAK),
    "esp": ({}, {"child": {"esp_proposals": "aes128-sha1"}}, "accepts none of our ESP proposals", WEAK),
    "subnets": (
        {"remote_subnets": "10.9.0.0/16"},
        {},
        "accepts none of these subnets: offered local 10.1.0.0/24, remote 10.9.0.0/16",
        "offered local 10.1.0.0/24, remote 10.2.0.0/16; configured local 10.1.0.0/24, remote 10.9.0.0/16",
    ),
    "key": ({"psk_file": "other"}, {}, NO_MATCH, NO_MATCH),
    "identity": (
        {"remote_id": "hq.example"},
        {"local": {"auth": "psk", "id": THEIRS}},
        NO_MATCH,
        f'the peer is the IPv4 address "{THEIRS}", and remote_id is the FQDN hq.example',
    ),
}


def try_to_connect(testbed, initiator, **keys):
    testbed.start_gateway(start="always" if initiator == "enclavegw" else "respond", **keys)
    if initiator == "strongswan":
        with contextlib.suppress(Failure):
            testbed.initiate()
    error = testbed.error()
    testbed.gateway.await_log(error, "the same error in the log")
    assert testbed.status()["state"] != "up"
    with testbed.gateway.router() as router:
        assert router.read_json("esp.sas") == []
    return error


@pytest.mark.parametrize("initiator", ["enclavegw", "strongswan"])
@pytest.mark.parametrize("name", MISMATCHES)
def test_a_mismatch_is_named(default_testbed, name, initiator):
    ours, theirs, as_initiator, as_responder = MISMATCHES[name]
    default_testbed.gateway.write_secret("other", b"Jm4Tq9Zx2Lw7Rb5Nc8Vd3Kf6Hs1Gp0Ya")
    default_testbed.start_charon(connection(**theirs))
    assert (as_initiator if initiator == "enclavegw" else as_responder) in try_to_connect(
        default_testbed, initiator, **ours
    )


def test_a_pfs_mismatch_is_named_at_the_first_rekey_from_either_side(default_testbed):
    testbed = default_testbed
    testbed.connect(theirs=connection(child={"esp_proposals": "aes256gcm16-ecp256"}), esp="aes256gcm16")
    testbed.gateway.agent.request("rekey", tunnel="t")
    assert "the likely cause is the PFS group" in testbed.error()
    testbed.charon.swanctl("--rekey", "--child", "t")
    named = "offered aes256gcm16-ecp256-noesn; configured aes256gcm16. The peer offers PFS"
    testbed.wait(lambda: named in testbed.error(), "the other message")
    assert testbed.echo().works()


def test_with_no_peer_it_says_so_and_sends_nothing_in_the_clear(default_testbed):
    testbed = default_testbed
    testbed.join()
    wire = open_tap(testbed.peer, "eth0")
    testbed.start_gateway(timeout=1)
    assert not testbed.echo().forth(0.2)
    assert testbed.error() == f"no answer from {THEIRS}"
    packets = [frame[14:] for frame in drain(wire) if frame[12:14] == b"\x08\x00"]
    assert packets and all(packet[9] == 17 and packet[22:24] == (500).to_bytes(2) for packet in packets)


def test_every_spelling_of_one_key_authenticates(default_testbed):
    testbed, key = default_testbed, b"one key, spelled five ways #7~"
    spellings = [
        key,
        key + b"\r\n",
        b'"' + key + b'"\n',
        b"0x" + key.hex().encode() + b"\n",
        b"0s" + base64.b64encode(key),
    ]
    tunnels, connections = {}, {}
    for number, spelling in enumerate(spellings):
        testbed.gateway.write_secret(f"key{number}", spelling)
        own = {"local_id": f"near{number}", "backup_for": "t0" if number else None}
        tunnels[f"t{number}"] = {"psk_file": f"key{number}"} | own
        connections |= connection(f"t{number}", remote={"auth": "psk", "id": f"near{number}"})
    testbed.start_charon(connections, secret=f"0x{key.hex()}")
    testbed.start_gateway(tunnels)
    for name in tunnels:
        testbed.wait_up(name)


def test_a_responders_error_about_subnets_outlasts_the_peers_delete(default_kernel_testbed):
    testbed = default_kernel_testbed
    testbed.start_gateway(start="respond")
    testbed.start_other_gateway({"t": {"start": "traffic", "local_subnets": "10.3.0.0/16"}}).attempt(
        "connect", "t", "--run-dir", "run"
    )
    testbed.gateway.await_log("closed an IKE SA", "the peer's Delete")
    assert "no subnets match" in testbed.error()
