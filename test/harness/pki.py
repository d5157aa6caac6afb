"""Fresh certificates for tests."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import NameOID

KEYS = {
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
    "rsa1024": lambda: rsa.generate_private_key(65537, 1024),
    "ecdsa256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ecdsa384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "ecdsa521": lambda: ec.generate_private_key(ec.SECP521R1()),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
}


def general_name(text):
    if "@" in text:
        return x509.RFC822Name(text)
    return x509.IPAddress(ip_address(text)) if text[0].isdigit() else x509.DNSName(text)


@dataclass
class CertifiedKey:
    key: object
    certificate: x509.Certificate

    @property
    def pem(self):
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def der(self):
        return self.certificate.public_bytes(serialization.Encoding.DER)

    def key_bytes(self, encoding=serialization.Encoding.PEM, form=serialization.PrivateFormat.PKCS8, password=None):
        encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
        return self.key.private_bytes(encoding, form, encryption)

    @property
    def key_id(self):
        return x509.SubjectKeyIdentifier.from_public_key(self.key.public_key()).digest.hex()


def issue(name, issuer=None, kind="ecdsa256", names=(), ca=False, days=(-1, 365), extensions=()):
    """For "C=CH, O=Example, CN=name", valid between two days counted from today."""
    key = KEYS[kind]()
    parts = {NameOID.COUNTRY_NAME: "CH", NameOID.ORGANIZATION_NAME: "Example", NameOID.COMMON_NAME: name}
    subject = x509.Name([x509.NameAttribute(*part) for part in parts.items()])
    start, end = (datetime.now(UTC) + timedelta(days=count) for count in days)
    builder = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else subject, subject, key.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(start).not_valid_after(end)
    builder = builder.add_extension(x509.BasicConstraints(ca, None), critical=True)
    builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    for extension in [
        *extensions,
        *([x509.SubjectAlternativeName(list(map(general_name, names)))] if names else []),
    ]:
        builder = builder.add_extension(extension, critical=False)
    signer = issuer.key if issuer else key
    return CertifiedKey(
        key, builder.sign(signer, None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256())
    )


def in_seconds(seconds):
    """Returns the `days` of a certificate that ends so soon."""
    return -1, seconds / 86400


def revoke(issuer, *holders, days=(-1, 7), signer=None, encoding=serialization.Encoding.PEM, extensions=()):
    """Returns a CRL. A holder may also be a serial number."""
    start, end = (datetime.now(UTC) + timedelta(days=count) for count in days)
    serials = (one if isinstance(one, int) else one.certificate.serial_number for one in holders)
    entries = [x509.RevokedCertificateBuilder(serial, start.replace(tzinfo=None)).build() for serial in serials]
    builder = x509.CertificateRevocationListBuilder(
        issuer.certificate.subject, start, end, revoked_certificates=entries
    )
    for extension in (x509.CRLNumber(1), *extensions):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign((signer or issuer).key, hashes.SHA256()).public_bytes(encoding)
