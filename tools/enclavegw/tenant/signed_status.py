"""An enclave's own word on what it has, signed with the key that the tenant has certified (trust rule 13)."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from enclavegw import Failure
from enclavegw.tenant.channel import NONCE_SIZE
from enclavegw.tenant.evidence import Trust
from enclavegw.tenant.remote import HostRole
from enclavegw.tenant.targets import Target
from enclavegw.wire import channel as wire
from enclavegw.wire.channel import EnclaveCertificate, EvidenceClaims, MessageType
from enclavegw.wire.codec import Reader
from enclavegw.wire.gateway_status import GatewayStatus, StageStatus


@dataclass(frozen=True)
class SignedStatus:
    claims: EvidenceClaims
    certificate: EnclaveCertificate
    gateway: GatewayStatus  # these two are empty for an endpoint
    stages: Sequence[StageStatus]
    host_role: HostRole = HostRole.ACTIVE  # not signed

    @property
    def esp_confirms(self) -> bool:
        return self.gateway.esp_serial == self.claims.serial

    def stage(self, function: str, instance: int) -> StageStatus | None:
        return next((one for one in self.stages if (one.function, one.instance) == (function, instance)), None)


def verify(message: bytes, nonce: bytes, target: Target, gateway: str) -> SignedStatus:
    if not message.startswith(MessageType.STATUS):
        raise Failure("what answers is not an enclave of this release")
    reader = Reader(message[1:])
    claims, description = reader.get(EvidenceClaims), Reader(reader.get(bytes))
    subject = hashlib.sha256(nonce + message[1 : 1 + reader.offset]).digest()
    signed, signature = reader.get(wire.CertificateProof)
    try:
        tenant = Ed25519PublicKey.from_public_bytes(target.tenant)
        tenant.verify(signed.signature, wire.CERTIFICATE_LABEL + signed.content)
        certificate = Reader(signed.content).get(EnclaveCertificate)
        text = wire.CERTIFICATE_PROOF_LABEL + subject + MessageType.STATUS
        Ed25519PublicKey.from_public_bytes(certificate.key).verify(signature, text)
    except InvalidSignature:
        raise Failure("the status is not from an enclave that you have certified, or it is replayed") from None
    if (certificate.role, certificate.gateway) != (target.role, gateway):
        raise Failure("the status is another enclave's")
    if certificate.endpoint != target.endpoint + target.tag:
        raise Failure(
            "its certificate is not for this file's address, token and program; run `enclavegw provision`"
        )
    if target.endpoint:
        return SignedStatus(claims, certificate, GatewayStatus(None, 0, 0, ()), ())
    return SignedStatus(claims, certificate, description.get(GatewayStatus), description.get(Sequence[StageStatus]))


def fetch(
    target: Target, key: Ed25519PrivateKey, gateway: str, trust: Trust, epoch: int, with_tunnels: bool = False
) -> SignedStatus:
    """The enclave's quote was verified when it was certified, so this needs no collateral."""
    nonce = secrets.token_bytes(NONCE_SIZE)
    with target.connect() as remote:
        remote.log_in(key)
        status = verify(remote.signed_status(nonce, with_tunnels), nonce, target, gateway)
    scope = status.certificate.scope
    if scope.simulated and not trust.accept_simulated:
        raise Failure(
            "the enclave was provisioned with --accept-simulated, so its host could have written this; "
            "--accept-simulated accepts that"
        )
    if scope.epoch < epoch:
        raise Failure(f"its certificate is of epoch {scope.epoch}, which is withdrawn; run `enclavegw provision`")
    return replace(status, host_role=remote.role)
