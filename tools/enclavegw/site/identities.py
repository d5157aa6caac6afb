"""IKE identities (RFC 7296 3.5), spelled as strongSwan spells them or as a certificate tool prints them."""

import re
from dataclasses import dataclass, field
from ipaddress import ip_address

from cryptography import x509

from enclavegw import values
from enclavegw.site import distinguished_names
from enclavegw.wire import limits
from enclavegw.wire.policy import IdentityType

MAX_SPELLING = 8 * limits.IDENTITY_SIZE  # escapes and long attribute names take more room than DER
PREFIXES = {
    **dict.fromkeys(("fqdn:", "dns:", "dns name="), IdentityType.FQDN),
    **dict.fromkeys(("email:", "rfc822:", "userfqdn:", "@@", "rfc822 name="), IdentityType.EMAIL),
    "keyid:": IdentityType.KEY_ID,
}
ADDRESS_PREFIX = re.compile(r"(?:ip|ipv4|ipv6): *|ip address[:=] *", re.IGNORECASE)


@dataclass(frozen=True)
class Identity:
    """Two spellings of one identity are equal. `spelling` is one printable line, which `parse` takes."""

    kind: IdentityType
    canonical: str
    data: bytes = field(compare=False)
    spelling: str = field(compare=False)


def _of_der(der: bytes) -> Identity:
    name = distinguished_names.from_der(der)
    canonical, spelling = distinguished_names.canonical(name), distinguished_names.spell(name)
    return Identity(IdentityType.DISTINGUISHED_NAME, canonical, der, spelling)


def crl_issuer(revocation_list: x509.CertificateRevocationList) -> Identity:
    return _of_der(distinguished_names.crl_issuer(revocation_list))


def issuer(certificate: x509.Certificate) -> Identity:
    return _of_der(distinguished_names.issuer_and_subject(certificate)[0])


def subject(certificate: x509.Certificate) -> Identity:
    """Reads any subject, whereas `certificate.subject` raises ValueError for some."""
    return _of_der(distinguished_names.issuer_and_subject(certificate)[1])


def _of_bytes(kind: IdentityType, data: bytes, spelling: str) -> Identity:
    canonical = data.hex() if kind == IdentityType.KEY_ID else data.decode(errors="surrogateescape").lower()
    return Identity(kind, canonical, data, spelling)


def _of_address(spelling: str) -> Identity:
    address = ip_address(spelling)
    kind = IdentityType.IPV4_ADDRESS if address.version == 4 else IdentityType.IPV6_ADDRESS
    return Identity(kind, str(address), address.packed, spelling)


def _from_hex(digits: str) -> bytes:
    try:
        return bytes.fromhex(digits.replace(":", ""))
    except ValueError:
        raise ValueError("expected hex digits after #") from None


def _parse(spelling: str) -> Identity:
    if spelling.startswith("@#"):
        return _of_bytes(IdentityType.KEY_ID, _from_hex(spelling[2:]), spelling)
    for prefix, kind in PREFIXES.items():
        if spelling[: len(prefix)].lower() == prefix:
            rest = spelling[len(prefix) :]
            return _of_bytes(kind, _from_hex(rest[1:]) if rest.startswith("#") else rest.encode(), spelling)
    if spelling.lower().startswith("asn1dn:#"):
        return _of_der(_from_hex(spelling.partition("#")[2]))
    if found := ADDRESS_PREFIX.match(spelling):
        return _of_address(spelling[found.end() :])
    if spelling.startswith("%") or ("*" in spelling and "=" not in spelling):
        raise ValueError("expected one identity, with no wildcard")
    if "=" in spelling:
        return _of_der(distinguished_names.to_der(distinguished_names.parse(spelling.removeprefix("@"))))
    try:
        return _of_address(spelling)
    except ValueError:
        name = spelling.removeprefix("@")
        return _of_bytes(IdentityType.EMAIL if "@" in name else IdentityType.FQDN, name.encode(), spelling)


@values.remembering
def parse(value: object) -> Identity:
    spelling = values.text(value)
    identity = _parse(spelling) if len(spelling) <= MAX_SPELLING else None
    if identity is None or not (identity.spelling and 0 < len(identity.data) <= limits.IDENTITY_SIZE):
        raise ValueError(f"expected an identity of 1 to {limits.IDENTITY_SIZE} bytes")
    return identity


def _alternative_name(prefix: str, name: str) -> Identity:
    plain = name.isprintable() and name == name.strip() and not name.startswith("#")
    return _parse(prefix + (name if plain else f"#{name.encode().hex()}"))


def in_certificate(certificate: x509.Certificate) -> list[Identity]:
    """Returns the identities that a certificate contains: its subject unless that is empty, then its alternative
    names, and its key ID last."""
    found, key_ids = [subject(certificate)], []
    for extension in certificate.extensions:
        value = extension.value
        if isinstance(value, x509.SubjectKeyIdentifier):
            key_ids.append(_parse(f"keyid:#{value.digest.hex()}"))
        if isinstance(value, x509.SubjectAlternativeName):
            found += [_alternative_name("fqdn:", name) for name in value.get_values_for_type(x509.DNSName)]
            found += [_alternative_name("email:", name) for name in value.get_values_for_type(x509.RFC822Name)]
            found += [_parse(str(address)) for address in value.get_values_for_type(x509.IPAddress)]
    return [one for one in found + key_ids if one.spelling and 0 < len(one.data) <= limits.IDENTITY_SIZE]
