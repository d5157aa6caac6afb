"""Signing the manifest of a policy, a rule set or a client configuration."""

import time
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw.wire.channel import (
    FIRST_POLICY_FORMAT,
    MANIFEST_LABEL,
    POLICY_FORMAT,
    CertificateScope,
    Digest,
    Manifest,
    Signed,
)
from enclavegw.wire.codec import encode

_last_version = 0


def new_version(after: int = 0) -> int:
    """Returns the time in milliseconds. Even if the clock was set back, the result is above `after` and above the
    last result."""
    global _last_version
    _last_version = version = max(time.time_ns() // 10**6, _last_version + 1, after + 1)
    return version


def sign_manifest(
    key: Ed25519PrivateKey,
    version: int,
    name: str,
    measurements: Sequence[Sequence[bytes]],
    digest: bytes,
    scope: CertificateScope | None = None,
) -> Signed:
    """`measurements` has a list for EnclaveIKE and one for EnclaveESP. A list for the functions may follow, and
    then one for the endpoints' programs. Each further list raises the format by one. A scope needs all four."""
    ike, esp, *further = measurements
    manifest = Manifest(
        POLICY_FORMAT if scope else FIRST_POLICY_FORMAT + len(further),
        version,
        int(time.time()),
        name,
        ike,
        esp,
        digest,
    )
    content = encode(manifest) + encode_measurements(further) + (encode(scope) if scope else b"")
    return Signed(content, key.sign(MANIFEST_LABEL + content))


def encode_measurements(lists: Sequence[Sequence[bytes]]) -> bytes:
    return b"".join(encode(one, Sequence[Digest]) for one in lists)
