"""The tenant's end of the attested channel, as enclaves/wire/channel.hh and tenancy.hh describe it."""

import hashlib
import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from enclavegw import Failure
from enclavegw.tenant.evidence import REPORT_SIZE, Evidence, Finding, Judge, Trust
from enclavegw.tenant.keys import raw
from enclavegw.tenant.policy import Policy
from enclavegw.tenant.record import Reader, counted, integer, optional

VERSION, CERTIFICATE_FORMAT = 1, 1
HELLO, ANSWER, PROOF, RECORD, REPLY, ATTEST, EVIDENCE, ADDRESSED, RESTORE = (bytes([step]) for step in range(1, 10))
DRY_RUN = bytes([11])
PROOF_LABEL = b"enclavegw channel proof"
CERTIFICATE_LABEL = b"enclavegw enclave certificate"
NONCE_SIZE = 32


class Role(IntEnum):
    TENANT = 0
    IKE = 1
    ENDPOINT = 3
    FUNCTION = 4
    CLIENT = 5

    @property
    def enclave(self) -> str:
        return "esp" if self == Role.ENDPOINT else self.name.lower()


@dataclass(frozen=True)
class Reply:
    message: bytes
    quote: bytes | None = None


Exchange = Callable[[bytes], Reply]  # takes a message to the enclave


@dataclass(frozen=True)
class Statement:
    """What an enclave says of itself. Nothing in it is to be believed until `evidence` has been judged."""

    tenant: bytes | None
    gateway: str
    version: int  # of its policy; 0 for none
    evidence: Evidence


def _report_data(subject: bytes, step: bytes) -> bytes:
    return (hashlib.sha256(subject).digest() + step).ljust(64, b"\0")


def _expect(reader: Reader, step: bytes, role: Role) -> None:
    if reader.take(2) != step + integer(role, 1):
        wanted = {Role.IKE: "a gateway", Role.ENDPOINT: "an endpoint", Role.FUNCTION: "a function"}.get(
            role, "a client"
        )
        raise Failure(f"what answers is not {wanted} of this release")


def owner_in(hello: bytes) -> tuple[bytes, str]:
    """The tenant and the gateway that it claims."""
    reader = Reader(hello[4:])
    return reader.take(32), reader.counted().decode(errors="replace")


def attest(exchange: Exchange, role: Role) -> Statement:
    nonce = secrets.token_bytes(NONCE_SIZE)
    reply = exchange(ATTEST + nonce)
    reader = Reader(reply.message)
    _expect(reader, EVIDENCE, role)
    protection = reader.integer(4)
    tenant = reader.take(32) if reader.integer(1) else None
    gateway, version = reader.counted().decode(errors="replace"), reader.integer(8)
    data = _report_data(nonce + reply.message[1 : len(reply.message) - len(reader.rest)], EVIDENCE)
    return Statement(
        tenant, gateway, version, Evidence(role.enclave, protection, reader.take(REPORT_SIZE), reply.quote, data)
    )


def _open(cipher: AESGCM, reply: bytes, number: int) -> bytes:
    reader = Reader(reply)
    try:
        if reader.take(9) == REPLY + integer(number, 8):
            return cipher.decrypt(integer(1, 4) + integer(number, 8), reader.rest, None)
    except InvalidTag:
        pass
    raise Failure("the reply is not from the enclave that was attested")


class Channel:
    """To an enclave whose evidence has been judged. No secret and no certificate leaves before that."""

    def __init__(
        self,
        exchange: Exchange,
        key: Ed25519PrivateKey,
        role: Role,
        name: str,
        signed_manifest: bytes,
        trust: Judge,
    ) -> None:
        self._exchange, self._key, self._role, self._name = exchange, key, role, name
        share = X25519PrivateKey.generate()
        owner = raw(key.public_key()) + counted(name.encode())
        claims = integer(Role.TENANT, 1) + owner + raw(share.public_key())
        hello = HELLO + integer(VERSION, 2) + claims + signed_manifest + optional(None)

        answer = exchange(hello)
        reader = Reader(answer.message)
        _expect(reader, ANSWER, role)
        if reader.take(len(owner)) != owner:
            raise Failure("the enclave's answer is for another tenant or gateway")
        their_share, protection = reader.take(32), reader.integer(4)
        said = hello + answer.message[1 : len(answer.message) - len(reader.rest)]
        self.finding = trust.judge(
            Evidence(role.enclave, protection, reader.take(REPORT_SIZE), answer.quote, _report_data(said, ANSWER))
        )

        transcript = hashlib.sha256(said).digest()
        try:
            secret = share.exchange(X25519PublicKey.from_public_bytes(their_share))
        except ValueError:
            raise Failure("the enclave's key share is not valid") from None
        self._cipher = AESGCM(hmac.digest(transcript, secret, "sha256"))
        welcome = exchange(PROOF + counted(key.sign(PROOF_LABEL + transcript))).message
        self.enclave_key = Reader(_open(self._cipher, welcome, 1)).take(32)  # it has this one for life

    def deliver(self, endpoint: str, seal: bool, provisions: bytes, version: int) -> None:
        """Once."""
        names = counted(self._name.encode()) + counted(endpoint.encode())
        certificate = (
            integer(CERTIFICATE_FORMAT, 2)
            + integer(self._role, 1)
            + names
            + self.finding.measurement
            + self.enclave_key
        )
        grant = counted(certificate) + self._key.sign(CERTIFICATE_LABEL + certificate) + integer(seal, 1)
        number = integer(1, 8)
        record = self._cipher.encrypt(bytes(4) + number, grant + provisions, None)
        if _open(self._cipher, Reader(self._exchange(RECORD + number + record).message).counted(), 2) != integer(
            version, 8
        ):
            raise Failure("the enclave has put another version of the policy into force")


def provision(
    exchange: Exchange, key: Ed25519PrivateKey, policy: Policy, trust: Trust, endpoint: str = ""
) -> Finding:
    """An endpoint, given by its name and tag, gets only its certificate."""
    channel = Channel(
        exchange, key, Role.ENDPOINT if endpoint else Role.IKE, policy.gateway, policy.signed_manifest, trust
    )
    channel.deliver(endpoint, policy.seal, b"" if endpoint else policy.provisions, policy.version)
    return channel.finding
