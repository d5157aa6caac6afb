"""The enclaves' message encoding, written out by hand, so that tests do not depend on the tool's wire package."""

import time

from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey, MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

HELLO, ANSWER, PROOF, RECORD, REPLY, ATTEST, EVIDENCE, WITH_TARGET = (bytes([number]) for number in range(1, 9))
STATUS, CHANNEL_VERSION = b"\x0c", b"\0\2"
IKE_ROLE, CLIENT_ROLE = 1, 5
CERTIFICATE_LABEL, CERTIFICATE_PROOF_LABEL = b"enclavegw enclave certificate", b"enclavegw channel voucher"


def integer(value, size):
    return value.to_bytes(size, "big")


def counted(data):
    return integer(len(data), 4) + data


def listed(items):
    return integer(len(items), 4) + b"".join(items)


def address(ipv4):
    return bytes(24) if ipv4 is None else ipv4.packed.ljust(16, b"\0") + integer(4, 8)


def sign_manifest(key, version, name, measurements, digest):
    ike, esp, *further = map(listed, measurements)
    numbers = integer(len(measurements), 2) + integer(version, 8) + integer(int(time.time()), 8)
    manifest = numbers + counted(name.encode()) + ike + esp + digest + b"".join(further)
    return counted(manifest) + key.sign(b"enclavegw policy manifest" + manifest)


class Share:
    """One end of the channel's key exchange."""

    ANSWER_SIZE = 1088 + 32

    def __init__(self):
        self._kem, self._curve = MLKEM768PrivateKey.generate(), X25519PrivateKey.generate()
        self._own = self._curve.public_key().public_bytes_raw()
        self.value = counted(self._kem.public_key().public_bytes_raw() + self._own)

    def _agree(self, theirs):
        return self._curve.exchange(X25519PublicKey.from_public_bytes(theirs[-32:]))

    def respond(self, theirs):
        """Gives the answer's share, and the secret."""
        secret, ciphertext = MLKEM768PublicKey.from_public_bytes(theirs[:-32]).encapsulate()
        return counted(ciphertext + self._own), secret + self._agree(theirs)

    def complete(self, hello_response):
        theirs = hello_response[-12 - self.ANSWER_SIZE : -12]
        return self._kem.decapsulate(theirs[:-32]) + self._agree(theirs)


class Reader:
    def __init__(self, data):
        self.rest = data

    def take(self, size):
        assert size <= len(self.rest), "the message is cut short"
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def integer(self, size):
        return int.from_bytes(self.take(size), "big")

    def counted(self):
        return self.take(self.integer(4))
