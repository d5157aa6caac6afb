"""IKE identities (RFC 7296 3.5), spelled as strongSwan spells them."""

import re
from dataclasses import dataclass, field
from ipaddress import ip_address

from cryptography import x509
from cryptography.x509.oid import NameOID

from enclavegw import values
from enclavegw.wire import limits
from enclavegw.wire.policy import IdentityType

ATTRIBUTES = {
    "C": NameOID.COUNTRY_NAME,
    "ST": NameOID.STATE_OR_PROVINCE_NAME,
    "L": NameOID.LOCALITY_NAME,
    "O": NameOID.ORGANIZATION_NAME,
    "OU": NameOID.ORGANIZATIONAL_UNIT_NAME,
    "CN": NameOID.COMMON_NAME,
    "DC": NameOID.DOMAIN_COMPONENT,
    "UID": NameOID.USER_ID,
    "SERIALNUMBER": NameOID.SERIAL_NUMBER,
    **dict.fromkeys(("E", "EMAIL", "EMAILADDRESS"), NameOID.EMAIL_ADDRESS),
}


@dataclass(frozen=True)
class Identity:
    """Two spellings of one identity are equal."""

    kind: IdentityType
    canonical: str
    data: bytes = field(compare=False)
    spelling: str = field(compare=False)


def of_name(name: x509.Name) -> Identity:
    short = {oid: key for key, oid in reversed(ATTRIBUTES.items())}
    spelling = ", ".join(f"{short.get(part.oid, part.oid.dotted_string)}={part.value!s}" for part in name)
    return Identity(IdentityType.DISTINGUISHED_NAME, spelling.lower(), name.public_bytes(), spelling)


def _key_id(data: bytes, spelling: str) -> Identity:
    return Identity(IdentityType.KEY_ID, data.hex(), data, spelling)


def _distinguished_name(spelling: str) -> Identity:
    """Parses a DN whose attributes are in the order in which a certificate has them."""
    parts = re.split(r"/(?=\w+=)" if spelling.startswith("/") else r",(?= *\w+ *=)", spelling.removeprefix("/"))
    attributes = []
    for part in parts:
        key, _, value = (piece.strip() for piece in part.partition("="))
        value = value.removeprefix('"').removesuffix('"').replace("\\,", ",")
        if key.upper() not in ATTRIBUTES or not value:
            raise ValueError(f'expected a name such as "C=CH, O=Example, CN=gw", made of {", ".join(ATTRIBUTES)}')
        attributes.append(x509.NameAttribute(ATTRIBUTES[key.upper()], value))
    return of_name(x509.Name(attributes))


def _parse(spelling: str) -> Identity:
    prefix, _, rest = spelling.partition(":")
    prefix = prefix.lower()
    if spelling.startswith("@#") or (prefix == "keyid" and rest.startswith("#")):
        try:
            return _key_id(bytes.fromhex(spelling.partition("#")[2].replace(":", "")), spelling)
        except ValueError:
            raise ValueError("expected hex digits after #") from None
    if prefix == "keyid":
        return _key_id(rest.encode(), spelling)
    if prefix in ("fqdn", "dns", "email", "rfc822"):
        kind = IdentityType.FQDN if prefix in ("fqdn", "dns") else IdentityType.EMAIL
        return Identity(kind, rest.lower(), rest.encode(), spelling)
    if spelling.startswith("%") or "*" in spelling:
        raise ValueError("expected one identity, with no wildcard")
    if "=" in spelling:
        return _distinguished_name(spelling)
    try:
        address = ip_address(spelling)
    except ValueError:
        name = spelling.removeprefix("@")
        kind = IdentityType.EMAIL if "@" in name else IdentityType.FQDN
        return Identity(kind, name.lower(), name.encode(), spelling)
    kind = IdentityType.IPV4_ADDRESS if address.version == 4 else IdentityType.IPV6_ADDRESS
    return Identity(kind, str(address), address.packed, spelling)


def parse(value: object) -> Identity:
    identity = _parse(values.text(value))
    if not 0 < len(identity.data) <= limits.IDENTITY_SIZE:
        raise ValueError(f"expected an identity of 1 to {limits.IDENTITY_SIZE} bytes")
    return identity


def in_certificate(certificate: x509.Certificate) -> list[Identity]:
    """Returns the identities that a certificate contains, with its subject first."""
    found = [of_name(certificate.subject)]
    for extension in certificate.extensions:
        value = extension.value
        if isinstance(value, x509.SubjectKeyIdentifier):
            found.append(_key_id(value.digest, f"keyid:#{value.digest.hex()}"))
        if isinstance(value, x509.SubjectAlternativeName):
            found += [_parse(f"fqdn:{name}") for name in value.get_values_for_type(x509.DNSName)]
            found += [_parse(f"email:{name}") for name in value.get_values_for_type(x509.RFC822Name)]
            found += [_parse(str(address)) for address in value.get_values_for_type(x509.IPAddress)]
    return found
