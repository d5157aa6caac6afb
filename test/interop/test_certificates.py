"""The chain, the identity and the signature are checked, against a peer that shows whatever it is told to."""

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from harness import ike, pki
from harness.ike import Peer, Wire, notifies
from harness.stage import THEIRS

# RFC 7427 A.3.
ECDSA_WITH = {"sha1": bytes.fromhex("300906072a8648ce3d0401"), "sha256": bytes.fromhex("300a06082a8648ce3d040302")}
SUITE = {"ike": "aes256gcm16-prfsha256-x25519", "esp": "aes256gcm16", "start": "respond"}


def attempt(wire, chain, signer=None, digest=hashes.SHA256, method=14):
    peer = Peer(wire)
    peer.init()
    me = ike.identity(THEIRS)
    key = (signer or chain[0]).key
    signature = key.sign(peer.signed_octets(True, me), ec.ECDSA(digest())) if hasattr(key, "curve") else bytes(128)
    algorithm = ECDSA_WITH[digest.name]
    auth = ike.AUTH, bytes([method, 0, 0, 0, len(algorithm)]) + algorithm + signature
    certificates = [(ike.CERT, b"\4" + holder.der) for holder in chain]
    return peer.ask(ike.IKE_AUTH, [(ike.IDI, me), *certificates, auth, *peer.child_payloads(True)])


def test_only_a_good_chain_with_the_identity_and_its_own_signature_is_accepted(backend_stage):
    stage, root = backend_stage, pki.issue("root", ca=True)
    (stage.gateway.folder / "root.der").write_bytes(root.der)
    wire = Wire(stage)
    stage.start_gateway(ca_file="root.der", **SUITE)

    def far(issuer=root, **options):
        return pki.issue("far", issuer, **{"names": [THEIRS], **options})

    good, impostor, leaf = far(), pki.issue("root", ca=True), pki.issue("leaf", root)
    enciphers = x509.KeyUsage(False, False, True, False, False, False, False, False, False)
    for chain, options, reason in (
        ([far(impostor), impostor], {}, "is not trusted"),
        ([far(None)], {}, "self-signed"),
        ([far(leaf), leaf], {}, "invalid CA"),
        ([far(days=(-9, -1))], {}, "has expired"),
        ([far(days=(1, 9))], {}, "not yet valid"),
        ([far(kind="rsa1024")], {}, "key too weak"),
        ([far(extensions=[enciphers])], {}, "key usage"),
        ([far(names=["198.51.100.8"])], {}, f"does not have its identity {THEIRS}"),
        ([leaf, good], {}, "does not have its identity"),
        ([good] * 9, {}, "too long"),
        ([], {"signer": root}, "the peer sent none"),
        ([good], {"signer": leaf}, "signature is not its certificate's"),
        ([good], {"digest": hashes.SHA1}, "RFC 7427 signatures with SHA-256"),
        ([good], {"method": 1}, "signs without RFC 7427"),
        ([good], {"method": 2}, "the peer uses a pre-shared key, and a certificate is configured"),
    ):
        assert notifies(attempt(wire, chain, **options)) == {24: b""}, reason
        assert reason in stage.error()
    assert stage.status()["connections"] == 0
    assert ike.SA in dict(attempt(wire, [good]))


@pytest.mark.parametrize("sent", [True, False])
def test_a_peers_own_certificate_may_stand_in_for_a_ca(backend_stage, sent):
    stage, pinned = backend_stage, pki.issue("far", names=[THEIRS])
    (stage.gateway.folder / "far.pem").write_bytes(pinned.pem)
    wire = Wire(stage)
    stage.start_gateway(ca_file="far.pem", **SUITE)
    assert notifies(attempt(wire, [pki.issue("far", names=[THEIRS])])) == {24: b""}
    assert ike.SA in dict(attempt(wire, [pinned] if sent else [], signer=pinned))
