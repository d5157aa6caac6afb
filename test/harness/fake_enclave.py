"""A fake enclave that claims to run on SGX hardware, written from enclaves/wire/channel.hh."""

import hashlib
import hmac

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from enclavegw.tenant import keys
from harness.by_hand import ANSWER, ATTEST, EVIDENCE, HELLO, IKE_ROLE, PROOF, REPLY, WITH_TARGET, Reader, counted
from harness.quotes import report

MEASUREMENT, HARDWARE = b"\x5a" * 32, (3).to_bytes(4)


class FakeEnclave:
    measurement, received = MEASUREMENT, b""

    def __init__(self, role=IKE_ROLE):
        self._role = bytes([role])

    def take(self, message, _settings=None):
        if message.startswith(WITH_TARGET):
            message = message[1 + 432 :]
        step, reader = message[:1], Reader(message[1:])
        if step == ATTEST:
            statement = self._role + HARDWARE + b"\0" + counted(b"") + bytes(8)
            return EVIDENCE + statement + self._report(reader.rest + statement, EVIDENCE)
        if step == HELLO:
            reader.take(3)
            owner, share = reader.take(32) + counted(reader.counted()), X25519PrivateKey.generate()
            answer = self._role + owner + keys.raw(share.public_key()) + HARDWARE
            secret = share.exchange(X25519PublicKey.from_public_bytes(reader.take(32)))
            self._cipher = AESGCM(hmac.digest(hashlib.sha256(message + answer).digest(), secret, "sha256"))
            self._version = reader.counted()[2:10]
            return ANSWER + answer + self._report(message + answer, ANSWER)
        if step == PROOF:
            return self._reply(1, bytes(32))
        self.received = self._cipher.decrypt(bytes(4) + reader.take(8), reader.rest, None)
        return counted(self._reply(2, self._version)) + counted(b"")

    def _report(self, subject, step):
        return report(self.measurement, hashlib.sha256(subject).digest() + step)

    def _reply(self, number, content):
        nonce = (1).to_bytes(4) + number.to_bytes(8)
        return REPLY + nonce[4:] + self._cipher.encrypt(nonce, content, None)


# Each is given a way to make a quote, and the report that is to be quoted. Then what the refusal must say.
BAD_QUOTES = {
    "debug": (lambda make, given: make(given, debug=True), "debug"),
    "unbound": (lambda make, given: make(report(MEASUREMENT, b"another channel")), "not for this exchange"),
    "measurement": (lambda make, given: make(report(bytes(32), given[320:384])), "another build"),
    "forged": (lambda make, given: (made := make(given))[:112] + b"\0" + made[113:], "signature"),
}
