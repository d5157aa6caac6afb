"""The tenant's end of the attested channel, which enclaves/wire/channel.hh and provisioning.hh describe."""

import hashlib
import hmac
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from enclavegw import Failure
from enclavegw.tenant.evidence import Evidence, Trust, Verifier
from enclavegw.tenant.keys import raw
from enclavegw.tenant.policy import Policy
from enclavegw.wire import channel as wire
from enclavegw.wire.channel import CertificateScope, MessageType, PublicKey, Role, Signed
from enclavegw.wire.codec import U16, U32, U64, Reader, encode

NONCE_SIZE, X25519_SIZE = 32, 32
TO_ENCLAVE, FROM_ENCLAVE = 0, 1  # the first part of a record's nonce
ROLE_NAMES = {
    Role.IKE: "a gateway",
    Role.ENDPOINT: "an endpoint",
    Role.FUNCTION: "a function",
    Role.CLIENT: "a client",
}


@dataclass(frozen=True)
class Reply:
    message: bytes
    quote: bytes | None = None


Exchange = Callable[[bytes], Reply]  # takes a message to the enclave


@dataclass(frozen=True)
class Attestation:
    """What an enclave claims about itself. None of it can be trusted until `evidence` has been verified."""

    tenant: bytes | None
    gateway: str
    version: int  # of its policy; 0 for none
    evidence: Evidence
    enclave_id: int


def _report_data(subject: bytes, message_type: MessageType) -> bytes:
    return (hashlib.sha256(subject).digest() + message_type).ljust(64, b"\0")


def _read(message: bytes, message_type: MessageType, role: Role) -> Reader:
    """Returns a reader of what follows the message's type. Both messages with evidence start with the role."""
    if not message.startswith(message_type + encode(role)):
        raise Failure(f"what answers is not {ROLE_NAMES[role]} of this release")
    return Reader(message[1:])


def owner_in(hello: bytes) -> tuple[bytes, str]:
    """Returns the tenant and the gateway that a hello claims."""
    _version, claims = Reader(hello[1:]).get(tuple[U16, wire.Claims])
    return claims.tenant, claims.gateway


def attest(exchange: Exchange, role: Role) -> Attestation:
    nonce = secrets.token_bytes(NONCE_SIZE)
    reply = exchange(MessageType.ATTEST + nonce)
    reader = _read(reply.message, MessageType.EVIDENCE, role)
    claims = reader.get(wire.EvidenceClaims)
    data = _report_data(nonce + reply.message[1 : 1 + reader.offset], MessageType.EVIDENCE)
    evidence = Evidence(role.enclave, claims.protection, reader.get(wire.Report), reply.quote, data)
    return Attestation(claims.tenant, claims.gateway, claims.serial, evidence, claims.enclave)


def _nonce(direction: int, number: int) -> bytes:
    return encode((direction, number), tuple[U32, U64])


def _decrypt(cipher: AESGCM, reply: bytes, number: int) -> Reader:
    header = MessageType.REPLY + encode(number, U64)
    with suppress(InvalidTag):
        if reply.startswith(header):
            return Reader(cipher.decrypt(_nonce(FROM_ENCLAVE, number), reply[len(header) :], None))
    raise Failure("the reply is not from the enclave that was attested")


class Channel:
    """A channel to an enclave. No secret and no certificate is sent until its evidence has been verified."""

    def __init__(
        self, exchange: Exchange, key: Ed25519PrivateKey, role: Role, name: str, manifest: Signed, trust: Verifier
    ) -> None:
        self._exchange, self._key, self._role, self._name = exchange, key, role, name
        kem, curve = MLKEM768PrivateKey.generate(), X25519PrivateKey.generate()
        share = kem.public_key().public_bytes_raw() + raw(curve.public_key())
        ours = wire.Claims(Role.TENANT, raw(key.public_key()), name, share)
        hello = MessageType.HELLO + encode(wire.Hello(wire.CHANNEL_VERSION, ours, manifest))

        answer = exchange(hello)
        reader = _read(answer.message, MessageType.ANSWER, role)
        theirs, protection, self.enclave_id = reader.get(wire.HelloResponse)
        if (theirs.tenant, theirs.gateway) != (ours.tenant, ours.gateway):
            raise Failure("the enclave's answer is for another tenant or gateway")
        handshake = hello + answer.message[1 : 1 + reader.offset]
        data = _report_data(handshake, MessageType.ANSWER)
        self.enclave = trust.verify(Evidence(role.enclave, protection, reader.get(wire.Report), answer.quote, data))

        transcript = hashlib.sha256(handshake).digest()
        try:
            secret = kem.decapsulate(theirs.share[:-X25519_SIZE])
            secret += curve.exchange(X25519PublicKey.from_public_bytes(theirs.share[-X25519_SIZE:]))
        except ValueError:
            raise Failure("the enclave's key share is not valid") from None
        self._cipher = AESGCM(hmac.digest(transcript, secret, "sha256"))
        reply = exchange(MessageType.PROOF + encode(key.sign(wire.PROOF_LABEL + transcript))).message
        self.enclave_key: bytes = _decrypt(self._cipher, reply, 1).get(PublicKey)  # the enclave keeps it for life

    def deliver(self, endpoint: str, seal: bool, provisions: bytes, version: int, scope: CertificateScope) -> None:
        """Sends the enclave its certificate and the provisions. Call it only once, since its nonce is fixed."""
        subject = self._role, self._name, endpoint, self.enclave.measurement, self.enclave_key
        certificate = encode(wire.EnclaveCertificate(wire.CERTIFICATE_FORMAT, *subject, scope, version))
        header = wire.ProvisioningHeader(
            Signed(certificate, self._key.sign(wire.CERTIFICATE_LABEL + certificate)), seal
        )
        record = self._cipher.encrypt(_nonce(TO_ENCLAVE, 1), encode(header) + provisions, None)
        receipt = Reader(self._exchange(MessageType.RECORD + encode(1, U64) + record).message).get(wire.Receipt)
        if _decrypt(self._cipher, receipt.reply, 2).rest != encode(version, U64):
            raise Failure("the enclave has put another version of the policy into force")


def provision(exchange: Exchange, key: Ed25519PrivateKey, policy: Policy, trust: Trust) -> None:
    """Provisions a gateway that runs on this machine."""
    channel = Channel(exchange, key, Role.IKE, policy.gateway, policy.signed_manifest, trust)
    channel.deliver("", policy.seal, policy.provisions, policy.version, policy.scope)
