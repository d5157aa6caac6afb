"""The chain, the identity and the signature are checked, against a peer that shows whatever it is told to."""

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from harness import ike, pki
from harness.ike import Wire, authenticate_with_certificates, notifies
from harness.testbed import THEIRS

SUITE = {"ike": "aes256gcm16-prfsha256-x25519", "esp": "aes256gcm16", "start": "respond"}


def test_only_a_good_chain_with_the_identity_and_its_own_signature_is_accepted(backend_testbed):
    testbed, root = backend_testbed, pki.issue("root", ca=True)
    (testbed.gateway.folder / "root.der").write_bytes(root.der)
    wire = Wire(testbed)
    testbed.start_gateway(ca_file="root.der", **SUITE)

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
        ([far(names=["198.51.100.8"])], {}, f'does not have its identity, the IPv4 address "{THEIRS}"'),
        ([leaf, good], {}, "does not have its identity"),
        ([good] * 9, {}, "too long"),
        ([], {"signer": root}, "the peer sent none"),
        ([good], {"signer": leaf}, "signature is not its certificate's"),
        ([good], {"digest": hashes.SHA1}, "RFC 7427 signatures with SHA-256"),
        ([good], {"method": 1}, "signature is not its certificate's"),
        ([far(kind="rsa")], {"method": 1}, "does without RFC 7427"),
        ([good], {"method": 2}, "the peer uses a pre-shared key, and a certificate is configured"),
    ):
        assert notifies(authenticate_with_certificates(wire, chain, **options)) == {24: b""}, reason
        assert reason in testbed.error()
    assert testbed.status()["connections"] == 0
    assert ike.SA in dict(authenticate_with_certificates(wire, [good]))


@pytest.mark.parametrize("sent", [True, False])
def test_a_peers_own_certificate_may_stand_in_for_a_ca(backend_testbed, sent):
    testbed, pinned = backend_testbed, pki.issue("far", names=[THEIRS])
    (testbed.gateway.folder / "far.pem").write_bytes(pinned.pem)
    wire = Wire(testbed)
    testbed.start_gateway(ca_file="far.pem", **SUITE)
    assert notifies(authenticate_with_certificates(wire, [pki.issue("far", names=[THEIRS])])) == {24: b""}
    assert ike.SA in dict(authenticate_with_certificates(wire, [pinned] if sent else [], signer=pinned))
