"""The signed part of a policy or a rule set, as enclaves/wire/channel.hh lays it out."""

import time
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw.tenant.record import Reader, counted, integer, listed

LABEL = b"enclavegw policy manifest"


_last_version = 0


def new_version(after: int = 0) -> int:
    """The time, in milliseconds. If the clock has been set back, it is still above `after`, and above the last."""
    global _last_version
    _last_version = max(time.time_ns() // 10**6, _last_version + 1, after + 1)
    return _last_version


def sign_manifest(
    key: Ed25519PrivateKey, version: int, name: str, measurements: Sequence[Sequence[bytes]], digest: bytes
) -> bytes:
    """The measurements are EnclaveIKE's and EnclaveESP's; then perhaps the functions'; then perhaps those of
    endpoints' programs. The format's number is that of the lists, so older enclaves read what needs no more."""
    ike, esp, *later = map(listed, measurements)
    numbers = integer(len(measurements), 2) + integer(version, 8) + integer(int(time.time()), 8)
    manifest = numbers + counted(name.encode()) + ike + esp + digest + b"".join(later)
    return counted(manifest) + key.sign(LABEL + manifest)


def read_heading(manifest: bytes) -> tuple[int, str, bytes]:
    """Its version, its name and its digest."""
    reader = Reader(manifest[2:])
    version, _, name = reader.integer(8), reader.integer(8), reader.counted().decode(errors="replace")
    for _ in range(2):
        reader.take(32 * reader.integer(4))
    return version, name, reader.take(32)
