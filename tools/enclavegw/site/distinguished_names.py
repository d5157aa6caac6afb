"""Distinguished names (DNs), in DER and in the text that certificate tools print.

x509.Name is not used. It refuses names that real certificates have, such as a TeletexString in Latin-1, and its
parser takes only RFC 4514's strict form."""

import difflib
import re
from contextlib import suppress
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat import asn1

from enclavegw.site.name_attributes import NAMES, OIDS

OBJECT_IDENTIFIER, UTF8_STRING, PRINTABLE_STRING, IA5_STRING, SEQUENCE, SET = 6, 12, 19, 22, 0x30, 0x31
# By tag. NumericString, TeletexString and VisibleString are read as OpenSSL reads them.
CODECS = {UTF8_STRING: "utf-8", 28: "utf-32-be", 30: "utf-16-be"} | dict.fromkeys((18, 19, 20, 22, 26), "latin-1")
STRING_TYPES = {  # where RFC 5280 asks for another type than UTF8String
    **{OIDS[name]: PRINTABLE_STRING for name in ("c", "jurisdictionc", "serialnumber", "dnqualifier")},
    **{OIDS[name]: IA5_STRING for name in ("e", "dc")},
}
ALPHABETS = {PRINTABLE_STRING: r"[A-Za-z0-9 '()+,./:=?-]*", IA5_STRING: r"[\0-\x7f]*"}

LABEL = re.compile(r"(?:subject(?: name)? *[=:]|dirname:|asn1dn:|dn:) *", re.IGNORECASE)
KEY = re.compile(r" *([\w.:-]+) *= *", re.ASCII)
QUOTED = re.compile(r'"((?>\\.|""|[^"\\])*+)" *')
SEPARATOR = re.compile(r"\\.|[,;+/]")
ESCAPE = re.compile(
    r"(?P<pairs>(?:\\[0-9A-Fa-f]{2})+)|\\(?:U(?P<short>[0-9A-F]{4})|W(?P<long>[0-9A-F]{8})|(?P<sign>[ -/:-@\\]))"
)
RAW_BYTE = re.compile(rb"\\x([0-9A-F]{2})|\\([/+,])")


def _encode(tag: int, content: bytes) -> bytes:
    return bytes([tag]) + asn1.encode_der(content)[1:]


def _members(der: bytes, tag: int = SEQUENCE) -> list[bytes]:
    """Returns the encodings of what a SEQUENCE or a SET holds. OpenSSL takes a SET in any order, so we do too."""
    if der[:1] != bytes([tag]):
        raise ValueError(f"expected the tag {tag}")
    return [asn1.encode_der(one) for one in asn1.decode_der(list[asn1.TLV], bytes([SEQUENCE]) + der[1:])]


class Attribute(NamedTuple):
    oid: x509.ObjectIdentifier
    value: bytes  # in DER

    @property
    def content(self) -> bytes:
        return bytes(asn1.decode_der(asn1.TLV, self.value).data)

    @property
    def text(self) -> str | None:
        """None if the value is not a string."""
        with suppress(KeyError, UnicodeDecodeError):
            return self.content.decode(CODECS[self.value[0]])
        return None


Name = tuple[tuple[Attribute, ...], ...]  # its relative distinguished names (RDNs)


def from_der(der: bytes) -> Name:
    with suppress(ValueError):
        name = tuple(
            tuple(
                Attribute(asn1.decode_der(x509.ObjectIdentifier, oid), value)
                for oid, value in map(_members, _members(rdn, SET))
            )
            for rdn in _members(der)
        )
        if all(name):
            return name
    raise ValueError("expected a distinguished name in DER")


def to_der(name: Name) -> bytes:
    rdns = (sorted(_encode(SEQUENCE, asn1.encode_der(oid) + value) for oid, value in rdn) for rdn in name)
    return _encode(SEQUENCE, b"".join(_encode(SET, b"".join(rdn)) for rdn in rdns))


def issuer_and_subject(certificate: x509.Certificate) -> tuple[bytes, bytes]:
    """Returns them in DER, as the certificate has them (RFC 5280 4.1)."""
    fields = _members(certificate.tbs_certificate_bytes)
    _algorithm, issuer, _validity, subject, *_ = (one for one in fields if one[0] == SEQUENCE)
    return issuer, subject


def crl_issuer(revocation_list: x509.CertificateRevocationList) -> bytes:
    """Returns it in DER (RFC 5280 5.1)."""
    _algorithm, issuer, *_ = (one for one in _members(revocation_list.tbs_certlist_bytes) if one[0] == SEQUENCE)
    return issuer


def _spell_value(attribute: Attribute) -> str:
    text = attribute.text
    if text is None or attribute.oid not in NAMES:  # RFC 4514 2.4
        return f"#{attribute.value.hex()}"
    escaped = "".join(
        letter if letter.isprintable() else "".join(f"\\{byte:02X}" for byte in letter.encode())
        for letter in re.sub(r'["\\]', r"\\\g<0>", text)
    )
    return f'"{escaped}"' if re.search(r'^[ #]|[,;+"\\]|/.*=| $|^\*?$', text) else escaped


def spell(name: Name) -> str:
    """Returns one printable line, which `parse` reads as the same name."""
    return ", ".join(
        " + ".join(f"{NAMES.get(one.oid, one.oid.dotted_string)}={_spell_value(one)}" for one in rdn)
        for rdn in name
    )


def canonical(name: Name) -> str:
    """Is the same whatever the case, the string types and the direction in which the RDNs are listed."""
    rdns = [
        sorted((one.oid.dotted_string, ascii(one.value if one.text is None else one.text.lower())) for one in rdn)
        for rdn in name
    ]
    return str(min(rdns, rdns[::-1]))


def _unescaped(found: re.Match[str]) -> str:
    """Windows escapes nothing, so a backslash that begins no valid escape is text."""
    with suppress(ValueError):
        if found["pairs"]:
            return bytes.fromhex(found["pairs"].replace("\\", "")).decode()
        return (found["sign"] or chr(int(found["short"] or found["long"], 16))).encode().decode()
    return found[0]


def _raw_text(spelling: str) -> str:
    """OpenSSL's form with slashes shows a string's bytes, and not its type."""
    data = RAW_BYTE.sub(lambda found: found[2] or bytes.fromhex(found[1].decode()), spelling.encode())
    with suppress(UnicodeDecodeError):
        return data.decode("utf-16-be" if 0 in data else "utf-8")
    return data.decode("latin-1")


def _string(oid: x509.ObjectIdentifier, text: str) -> Attribute:
    tag = STRING_TYPES.get(oid, UTF8_STRING)
    return Attribute(
        oid, _encode(tag if re.fullmatch(ALPHABETS.get(tag, ""), text) else UTF8_STRING, text.encode())
    )


class _Parser:
    """Several tools neither quote nor escape. So a separator counts only if an attribute's name and = follow it."""

    def __init__(self, text: str) -> None:
        label = LABEL.match(text)
        self._printed = label is not None  # by a tool, so it has no typing mistake and no wildcard
        text = text[label.end() if label else 0 :]
        text = text[1:-1].strip() if text[:1] + text[-1:] in ('""', "''", "[]") else text
        self._slashes = text.startswith("/")
        self._text, self._at = text, int(self._slashes)

    def _oid(self, key: str) -> x509.ObjectIdentifier | None:
        if self._printed and key == "uid":  # to OpenSSL, that is not UID
            return OIDS["uniqueidentifier"]
        with suppress(ValueError):
            if ":" in key:  # strongSwan prints the bytes of an OID that it does not know
                der = _encode(OBJECT_IDENTIFIER, bytes.fromhex(key.replace(":", "")))
                return asn1.decode_der(x509.ObjectIdentifier, der)
            return OIDS.get(key.lower()) or x509.ObjectIdentifier(key.lower().removeprefix("oid."))
        return None

    def _separates(self, at: int) -> bool:
        if at == len(self._text):
            return True
        sign, key = self._text[at], KEY.match(self._text, at + 1)
        if key is None:
            return False
        known = self._oid(key[1]) is not None
        if sign == ("/" if self._slashes else ","):
            return known or not self._printed
        if sign == "/":  # OpenSSL 1.0's -text has "CN=gw/emailAddress=gw@example.org"
            return known and len(key[1]) > 2
        return known and sign in ("+" if self._slashes else "+;")

    def _key(self) -> x509.ObjectIdentifier:
        found = KEY.match(self._text, self._at)
        if found is None:
            raise ValueError('expected a name such as "C=CH, O=Example, CN=gw"')
        if (oid := self._oid(found[1])) is None:
            near = difflib.get_close_matches(found[1].lower(), OIDS, 1)
            advice = f"did you mean {NAMES[OIDS[near[0]]]}?" if near else "write its OID, as in 2.5.4.3=gw"
            raise ValueError(f"{found[1]!r} is not a known attribute of a name; {advice}")
        self._at = found.end()
        return oid

    def _attribute(self) -> Attribute:
        oid = self._key()
        if (quoted := QUOTED.match(self._text, self._at)) and self._separates(quoted.end()):
            self._at = quoted.end()
            undoubled = re.sub(r'(\\.)|""', lambda found: found[1] or '"', quoted[1])
            return _string(oid, ESCAPE.sub(_unescaped, undoubled))
        signs = (one.start() for one in SEPARATOR.finditer(self._text, self._at))
        start, self._at = self._at, next(filter(self._separates, signs), len(self._text))
        spelling = self._text[start : self._at]
        if not (self._slashes and self._printed):
            spelling = "".join(re.findall(r"\\.| +(?=[^ ])|[^ ]", spelling))  # drops unescaped spaces at the end
        if not self._printed and spelling in ("", "*"):
            raise ValueError(f"expected a value for {NAMES.get(oid, oid.dotted_string)}, with no wildcard")
        if self._slashes:
            return _string(oid, _raw_text(spelling))
        if spelling.startswith("#"):
            with suppress(ValueError):
                return Attribute(oid, asn1.encode_der(asn1.decode_der(asn1.TLV, bytes.fromhex(spelling[1:]))))
        return _string(oid, ESCAPE.sub(_unescaped, spelling))

    def name(self) -> Name:
        rdns = [[self._attribute()]]
        while self._at < len(self._text):
            if self._text[self._at] != "+":
                rdns.append([])
            self._at += 1
            rdns[-1].append(self._attribute())
        return tuple(map(tuple, rdns))


def parse(text: str) -> Name:
    """Keeps the RDNs in the order in which they are written."""
    return _Parser(text).name()
