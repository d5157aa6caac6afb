"""A fake enclave that claims to run on SGX hardware, written from enclaves/wire/channel.hh."""

import hashlib
import hmac
import os

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from enclavegw.provisioning.target import ProvisioningTarget
from enclavegw.tenant import keys
from enclavegw.transaction import Transaction
from enclavegw.wire.channel import MessageType
from harness.by_hand import (
    ANSWER,
    ATTEST,
    CERTIFICATE_PROOF_LABEL,
    EVIDENCE,
    HELLO,
    IKE_ROLE,
    PROOF,
    REPLY,
    STATUS,
    WITH_TARGET,
    Reader,
    Share,
    counted,
    integer,
)
from harness.quotes import report

MEASUREMENT, HARDWARE = b"\x5a" * 32, (3).to_bytes(4)


class FakeEnclave:
    measurement, protection, received = MEASUREMENT, HARDWARE, b""
    esp_has_the_policy = True

    def __init__(self, role=IKE_ROLE):
        self._role, self._key, self.id = bytes([role]), Ed25519PrivateKey.generate(), os.urandom(8)

    def take(self, message, _settings=None):
        if message.startswith(WITH_TARGET):
            message = message[1 + 432 :]
        step, reader = message[:1], Reader(message[1:])
        if step == ATTEST:
            statement = self._claims(bytes(8))
            return EVIDENCE + statement + self._report(reader.rest + statement, EVIDENCE)
        if step == STATUS:
            return self._status(reader.rest)
        if step == HELLO:
            reader.take(3)
            owner = reader.take(32) + counted(reader.counted())
            share, secret = Share().respond(reader.counted())
            answer = self._role + owner + share + self.protection + self.id
            self._cipher = AESGCM(hmac.digest(hashlib.sha256(message + answer).digest(), secret, "sha256"))
            self._version = reader.counted()[2:10]
            return ANSWER + answer + self._report(message + answer, ANSWER)
        if step == PROOF:
            return self._reply(1, keys.raw(self._key.public_key()))
        self.received = self._cipher.decrypt(bytes(4) + reader.take(8), reader.rest, None)
        return counted(self._reply(2, self._version)) + counted(b"")

    def _claims(self, version):
        return self._role + self.protection + self.id + b"\0" + counted(b"") + version

    def _status(self, nonce):
        esp_version = b"\1" + self._version if self.esp_has_the_policy else b"\0"
        said = self._claims(self._version) + counted(esp_version + integer(0, 4) * 4)
        provisions = Reader(self.received)
        certificate = counted(provisions.counted()) + provisions.take(64)
        subject = hashlib.sha256(nonce + said).digest()
        return STATUS + said + certificate + self._key.sign(CERTIFICATE_PROOF_LABEL + subject + STATUS)

    def _report(self, subject, step):
        return report(self.measurement, hashlib.sha256(subject).digest() + step)

    def _reply(self, number, content):
        nonce = (1).to_bytes(4) + number.to_bytes(8)
        return REPLY + nonce[4:] + self._cipher.encrypt(nonce, content, None)


class FakeTarget(ProvisioningTarget):
    def __init__(self, tenant, file, enclave):
        super().__init__("acme", tenant, file)
        self._enclave = enclave

    def _to_enclave(self, message, settings=None):
        return b"" if message.startswith(MessageType.DRY_RUN) else self._enclave.take(message)

    def _parse_settings(self, settings):
        return settings

    def _begin_change(self, parsed):
        return Transaction()

    def _prepare(self, change, parsed):
        """It has no graph."""


# Each is given a way to make a quote, and the report that is to be quoted. Then what the refusal must say.
BAD_QUOTES = {
    "debug": (lambda make, given: make(given, debug=True), "debug"),
    "unbound": (lambda make, given: make(report(MEASUREMENT, b"another channel")), "not for this exchange"),
    "measurement": (lambda make, given: make(report(bytes(32), given[320:384])), "another build"),
    "forged": (lambda make, given: (made := make(given))[:112] + b"\0" + made[113:], "signature"),
}
