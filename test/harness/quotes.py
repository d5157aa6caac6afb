"""SGX quotes and their collateral under a fresh root, as a machine with SGX and Intel's service would make them.

The formats are those of Intel's "SGX ECDSA Quote Library API" (the quote), "SGX PCK Certificate and CRL Profile"
(the certificates) and version 4 of the Provisioning Certification Service's API (TCB info and QE identity).
"""

import hashlib
import json
import struct
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from harness.pki import issue

INTEL_VENDOR = bytes.fromhex("939a7233f79c4ca9940a0db3957f0607")
SGX_OID = "1.2.840.113741.1.13.1"
SGX_OID_BYTES = bytes.fromhex("2a864886f84d010d01")
INITIALISED, DEBUG, MODE_64_BIT, PROVISION_KEY, X87_AND_SSE = 1, 2, 4, 16, 3
ECDSA_P256, PCK_CHAIN = 2, 5

FMSPC = bytes.fromhex("00112233aa00")
CPU_SVN, PPID = bytes(range(1, 17)), bytes(range(32, 48))
PCE_SVN, QE_SVN, QE_PRODUCT = 13, 8, 1
QE_SIGNER = hashlib.sha256(b"the quoting enclave's signer").digest()
YEAR = (-365, 365)


def report(measurement, data):
    """A REPORT of 432 bytes with nothing but MRENCLAVE and REPORTDATA."""
    return struct.pack("64x32s224x64s48x", measurement, data)


def _with_flags(report, flags):
    return report[:48] + struct.pack("<QQ", flags, X87_AND_SSE) + report[64:384]


def _sign(key, message):
    numbers = utils.decode_dss_signature(key.sign(message, ec.ECDSA(hashes.SHA256())))
    return b"".join(number.to_bytes(32) for number in numbers)


def _der(tag, *parts):
    body = b"".join(parts)
    size = len(body).to_bytes(1 if len(body) < 256 else 2)
    return bytes([tag]) + (size if len(body) < 128 else bytes([0x80 | len(size)]) + size) + body


def _sgx_extension():
    integer, octets, identifier, enumerated, sequence = 2, 4, 6, 10, 0x30

    def field(arcs, tag, *value):
        return _der(sequence, _der(identifier, SGX_OID_BYTES, bytes(arcs)), _der(tag, *value))

    versions = [field([2, arc], integer, bytes([svn])) for arc, svn in enumerate([*CPU_SVN, PCE_SVN], 1)]
    fields = [
        field([1], octets, PPID),
        field([2], sequence, *versions, field([2, 18], octets, CPU_SVN)),
        field([3], octets, bytes(2)),  # PCE-ID
        field([4], octets, FMSPC),
        field([5], enumerated, b"\0"),  # SGX type: standard
    ]
    return x509.UnrecognizedExtension(x509.ObjectIdentifier(SGX_OID), _der(sequence, *fields))


class Platform:
    """Stands in for a `Quoter`. `root` and `collateral` are the files that verify its quotes."""

    def __init__(self, folder, status="UpToDate", advisories=()):
        self.status, self.advisories = status, list(advisories)
        self.made = datetime.now(UTC).replace(microsecond=0)
        self.root_ca = issue("Test SGX Root CA", ca=True, days=YEAR)
        self.pck_ca = issue("Test SGX PCK Processor CA", self.root_ca, ca=True, days=YEAR)
        self.pck = issue("Test SGX PCK Certificate", self.pck_ca, days=YEAR, extensions=[_sgx_extension()])
        self.tcb_signer = issue("Test SGX TCB Signing", self.root_ca, days=YEAR)
        self.attestation_key = ec.generate_private_key(ec.SECP256R1())
        folder.mkdir(parents=True, exist_ok=True)
        self.root, self.collateral = folder / "sgx-root.pem", folder / "collateral.json"
        self.root.write_bytes(self.root_ca.pem)
        self.publish()

    def addressee(self):
        return bytes(432)

    def quote(self, report, debug=False):
        header = struct.pack("<HHIHH16s20x", 3, ECDSA_P256, 0, QE_SVN, PCE_SVN, INTEL_VENDOR)
        signed = header + _with_flags(report, INITIALISED | MODE_64_BIT | (DEBUG if debug else 0))
        key = self.attestation_key.public_key().public_bytes(
            serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
        )[1:]
        authentication = bytes(range(32))
        binding = hashlib.sha256(key + authentication).digest()
        qe_report = _with_flags(
            struct.pack("<128x32s96xHH60x64s", QE_SIGNER, QE_PRODUCT, QE_SVN, binding),
            INITIALISED | MODE_64_BIT | PROVISION_KEY,
        )
        chain = self.pck.pem + self.pck_ca.pem + self.root_ca.pem + b"\0"
        proof = _sign(self.attestation_key, signed) + key + qe_report + _sign(self.pck.key, qe_report)
        proof += struct.pack("<H32sHI", len(authentication), authentication, PCK_CHAIN, len(chain)) + chain
        return signed + struct.pack("<I", len(proof)) + proof

    def publish(self, revoked=(), fmspc=FMSPC, pce_svn=PCE_SVN, crl_days=60):
        """Writes the collateral: valid from yesterday for 30 days, for platforms from `pce_svn` on."""
        common = {"issueDate": self.date(-1), "nextUpdate": self.date(30), "tcbEvaluationDataNumber": 1}
        level = {
            "tcb": {"sgxtcbcomponents": [{"svn": svn} for svn in CPU_SVN], "pcesvn": pce_svn},
            "tcbDate": self.date(-100),
            "tcbStatus": self.status,
            "advisoryIDs": self.advisories,
        }
        tcb_info = {"id": "SGX", "version": 3, **common, "fmspc": fmspc.hex(), "pceId": "0000", "tcbType": 0}
        qe_identity = {
            "id": "QE",
            "version": 2,
            **common,
            "miscselect": "00000000",
            "miscselectMask": "FFFFFFFF",
            "attributes": struct.pack("<Q8x", INITIALISED | PROVISION_KEY).hex(),
            "attributesMask": struct.pack("<q8x", ~MODE_64_BIT).hex(),
            "mrsigner": QE_SIGNER.hex(),
            "isvprodid": QE_PRODUCT,
            "tcbLevels": [{"tcb": {"isvsvn": QE_SVN}, "tcbDate": self.date(-100), "tcbStatus": "UpToDate"}],
        }
        collateral = {
            "root_ca_crl": self._crl(self.root_ca, revoked, crl_days),
            "pck_crl": self._crl(self.pck_ca, revoked, crl_days),
            "pck_crl_issuer_chain": (self.pck_ca.pem + self.root_ca.pem).decode(),
        }
        for name, document in {"tcb_info": tcb_info | {"tcbLevels": [level]}, "qe_identity": qe_identity}.items():
            collateral[name] = json.dumps(document, separators=(",", ":"))
            collateral[f"{name}_signature"] = _sign(self.tcb_signer.key, collateral[name].encode()).hex()
            collateral[f"{name}_issuer_chain"] = (self.tcb_signer.pem + self.root_ca.pem).decode()
        self.collateral.write_text(json.dumps(collateral, indent=2))

    def date(self, days):
        return f"{self.made + timedelta(days=days):%Y-%m-%dT%H:%M:%SZ}"

    def _crl(self, issuer, revoked, days):
        start, name = self.made - timedelta(days=2), issuer.certificate.subject
        builder = x509.CertificateRevocationListBuilder(name, start, self.made + timedelta(days=days))
        builder = builder.add_extension(x509.CRLNumber(1), critical=False)
        for holder in revoked:
            if holder.certificate.issuer == name:
                entry = x509.RevokedCertificateBuilder(holder.certificate.serial_number, start)
                builder = builder.add_revoked_certificate(entry.build())
        return builder.sign(issuer.key, hashes.SHA256()).public_bytes(serialization.Encoding.DER).hex()
