"""The attested channel, and what a tenant sends through it to provision an enclave.

C++: wire/channel.hh, wire/provisioning.hh, wire/status.hh"""

from collections.abc import Sequence
from enum import Enum, IntEnum
from typing import Annotated, NamedTuple

from enclavegw.wire.codec import U16, U32, U64, Array, Integer

CHANNEL_VERSION = 2
FIRST_POLICY_FORMAT = 2
POLICY_FORMAT = 5
CERTIFICATE_FORMAT = 2
PROOF_LABEL = b"enclavegw channel proof"
MANIFEST_LABEL = b"enclavegw policy manifest"
CERTIFICATE_LABEL = b"enclavegw enclave certificate"
CERTIFICATE_PROOF_LABEL = b"enclavegw channel voucher"
REPORT_SIZE = 432

Digest = Annotated[bytes, Array(32)]
PublicKey = Annotated[bytes, Array(32)]
Signature = Annotated[bytes, Array(64)]
ReportData = Annotated[bytes, Array(64)]


class MessageType(bytes, Enum):
    """The first byte of a message."""

    HELLO = b"\x01"
    ANSWER = b"\x02"
    PROOF = b"\x03"
    RECORD = b"\x04"
    REPLY = b"\x05"
    ATTEST = b"\x06"
    EVIDENCE = b"\x07"
    WITH_TARGET = b"\x08"
    RESTORE = b"\x09"
    REFUSAL = b"\x0a"
    DRY_RUN = b"\x0b"
    STATUS = b"\x0c"


class Role(IntEnum):
    TENANT, IKE, ESP, ENDPOINT, FUNCTION, CLIENT = range(6)

    @property
    def enclave(self) -> str:
        """The name under which a measurements file lists this role's image."""
        return "esp" if self == Role.ENDPOINT else self.name.lower()


class Protection(IntEnum):
    NONE, SIMULATED, DEBUG_HARDWARE, HARDWARE = range(4)


class Report(NamedTuple):
    """SGX's REPORT, or the soft backend's imitation of one."""

    bytes: Annotated[bytes, Array(REPORT_SIZE)]

    @property
    def measurement(self) -> Digest:
        return self.bytes[64:96]

    @property
    def data(self) -> ReportData:
        return self.bytes[320:384]


class Manifest(NamedTuple):
    """Formats 3 and 4 each append one more list of measurements, and format 5 a CertificateScope."""

    format: U16
    serial: U64
    issued: U64
    gateway: str
    ike_measurements: Sequence[Digest]
    esp_measurements: Sequence[Digest]
    rules: Digest


class Signed(NamedTuple):
    content: bytes
    signature: Signature


class CertificateScope(NamedTuple):
    epoch: U32
    simulated: bool


class EnclaveCertificate(NamedTuple):
    format: U16
    role: Role
    gateway: str
    endpoint: str
    measurement: Digest
    key: PublicKey
    scope: CertificateScope
    serial: U64


class CertificateProof(NamedTuple):
    certificate: Signed
    signature: Signature


class Claims(NamedTuple):
    role: Role
    tenant: PublicKey
    gateway: str
    share: bytes


class Hello(NamedTuple):
    version: U16
    claims: Claims
    manifest: Signed
    target: Report | None = None


class HelloResponse(NamedTuple):
    claims: Claims
    protection: Annotated[Protection, Integer("I")]
    enclave: U64


class EvidenceClaims(NamedTuple):
    role: Role
    protection: Annotated[Protection, Integer("I")]
    enclave: U64
    tenant: PublicKey | None
    gateway: str
    serial: U64


class ProvisioningHeader(NamedTuple):
    certificate: Signed
    seal: bool


class Receipt(NamedTuple):
    reply: bytes
    sealed_state: bytes
