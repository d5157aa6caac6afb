"""The tenant's end of the attested channel, as enclaves/wire/channel.hh describes it."""

import hashlib
import hmac
from collections.abc import Callable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from enclavegw import Failure
from enclavegw.tenant.policy import Policy
from enclavegw.tenant.record import counted, integer, optional

VERSION = 1
HELLO, ANSWER, PROOF, RECORD = b"\1", b"\2", b"\3", b"\4"
TENANT_ROLE, IKE_ROLE = b"\0", b"\1"
PROOF_LABEL = b"enclavegw channel proof"
REPORT_SIZE, MEASUREMENT, REPORT_DATA = 432, slice(64, 96), slice(320, 384)


def _raw(key: Ed25519PublicKey | X25519PublicKey) -> bytes:
    return key.public_bytes(Encoding.Raw, PublicFormat.Raw)


def provision(exchange: Callable[[bytes], bytes], key: Ed25519PrivateKey, policy: Policy) -> None:
    """`exchange` takes a message to EnclaveIKE and brings back its reply.

    Only another enclave can check that a report is genuine. So this is for a tenant who trusts the host that
    it runs on; it shows that the right build answers, not that an enclave does.
    """
    share = X25519PrivateKey.generate()
    owner = _raw(key.public_key()) + counted(policy.gateway.encode())
    hello = (
        HELLO
        + integer(VERSION, 2)
        + TENANT_ROLE
        + owner
        + _raw(share.public_key())
        + policy.signed_manifest
        + optional(None)
    )

    answer = exchange(hello)
    start = ANSWER + IKE_ROLE + owner
    claims, report = answer[1:-REPORT_SIZE], answer[-REPORT_SIZE:]
    transcript = hashlib.sha256(hello + claims).digest()
    if not answer.startswith(start) or len(answer) != len(start) + 32 + 4 + REPORT_SIZE:
        raise Failure("the enclave's answer is not EnclaveIKE's, for this tenant and gateway")
    if report[REPORT_DATA] != (transcript + ANSWER).ljust(64, b"\0"):
        raise Failure("the enclave's report is not for this exchange")
    if report[MEASUREMENT] not in policy.ike_measurements:
        raise Failure(f"the policy does not name the enclave's measurement, {report[MEASUREMENT].hex()}")

    secret = share.exchange(X25519PublicKey.from_public_bytes(answer[len(start) : len(start) + 32]))
    exchange(PROOF + counted(key.sign(PROOF_LABEL + transcript)))
    number = integer(1, 8)
    exchange(
        RECORD
        + number
        + AESGCM(hmac.digest(transcript, secret, "sha256")).encrypt(bytes(4) + number, policy.provisions, None)
    )
