"""Reads pre-shared keys, private keys and certificates. No error message shows a key file's content."""

import base64
import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from enclavegw import files
from enclavegw.wire import limits

MAX_KEY_BYTES = 1024
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f]")  # but for a tab
MAX_CHAIN_BYTES = limits.CERTIFICATE_CHAIN_SIZE - 240  # a margin below the enclave's limit
DER = serialization.Encoding.DER

PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey


def read_shared_key(path: Path) -> bytes:
    """Reads text, text in double quotes, hex after 0x or base64 after 0s, as strongSwan does. Surrounding space is
    ignored. Text keeps the bytes that it has in the file."""
    spelling = files.decode(data := files.read_bytes(path)).strip()
    binary = 0 in data[:2] and not spelling.isascii()  # such bytes can pass for UTF-16
    prefix, digits = spelling[:2].lower(), "".join(spelling[2:].split())
    if prefix in ("0x", "0s"):
        try:
            padded = digits.rstrip("=") + "=" * (-len(digits.rstrip("=")) % 4)
            hex_digits = digits.replace(":", "")
            key = bytes.fromhex(hex_digits) if prefix == "0x" else base64.b64decode(padded, validate=True)
        except ValueError:
            expected = "pairs of hex digits" if prefix == "0x" else "base64"
            raise ValueError(
                f"expected {expected} after {prefix}; if the key is text, put it in double quotes"
            ) from None
    elif binary or CONTROL_CHARACTER.search(spelling):
        raise ValueError("expected the key alone, on one line; write a binary key as 0x and hex digits")
    else:
        quoted = len(spelling) >= 2 and spelling[0] == spelling[-1] == '"'
        key = files.encode(spelling[1:-1] if quoted else spelling)
    if not 0 < len(key) <= MAX_KEY_BYTES:
        raise ValueError(f"expected a key of 1 to {MAX_KEY_BYTES} bytes")
    return key


@cache
def guessable(key: bytes) -> bool:
    """Says whether a key is too short to hold 112 bits, or is made of words, runs and repeats. This is a heuristic:
    only a key from a random source is known to be good."""
    if len(key) < (20 if key.isascii() else 14) or len(set(key)) < 7:
        return True
    hexadecimal = re.fullmatch(rb"[0-9a-fA-F]+", key)
    bits = [4.0 if hexadecimal else 6.0 if key.isascii() else 8.0] * len(key)
    for word in re.finditer(rb"[A-Z]?[a-z]{3,}|[A-Z]{4,}", key):
        pronounceable = re.search(rb"(?i)[aeiouy]", word[0]) and not re.search(rb"(?i)[^aeiouy]{4}", word[0])
        if pronounceable and not hexadecimal:
            bits[word.start() : word.end()] = [2.0] * len(word[0])
    for at in range(2, len(key)):
        step = key[at] - key[at - 1]
        if (abs(step) <= 1 and step == key[at - 1] - key[at - 2]) or key.find(key[at - 2 : at + 1]) < at - 2:
            bits[at] = 0.5
    return sum(bits) < 72


def pem_blocks(path: Path, label: str) -> list[bytes] | bytes:
    """Returns the PEM blocks whose label ends with `label`, or the file's bytes if it is not PEM."""
    data = files.read_bytes(path)
    if "-----BEGIN" not in (text := files.decode(data, "replace")):
        return data
    if re.search(r"[\0-\x08]", text):
        raise ValueError(f"{str(path)!r} has binary data beside its PEM; give DER a file of its own")
    lines = "\n".join(filter(None, map(str.strip, text.splitlines())))
    blocks = re.findall(rf"-----BEGIN [A-Z\d ]*{label}-----\n[^-]*(?:-[^-]+)*-----END [A-Z\d ]*{label}-----", lines)
    if len(blocks) != len(re.findall(rf"-----BEGIN [A-Z\d ]*{label}-----", lines)):
        raise ValueError(f"a PEM block in {str(path)!r} is cut short, or has no lines of its own")
    return [files.encode(f"{block}\n") for block in blocks]


def read_certificates(path: Path) -> tuple[x509.Certificate, ...]:
    blocks = pem_blocks(path, "CERTIFICATE")
    try:
        found = (
            [x509.load_der_x509_certificate(blocks)]
            if isinstance(blocks, bytes)
            else list(map(x509.load_pem_x509_certificate, blocks))
        )
        for certificate in found:
            certificate.public_key()
            len(certificate.extensions)
    except (ValueError, UnsupportedAlgorithm, x509.DuplicateExtension, x509.InvalidVersion):
        found = []
    if not found:
        raise ValueError(f"expected X.509 certificates in {str(path)!r}, as PEM or DER")
    return tuple(found)


def expiry(certificate: x509.Certificate) -> datetime:
    return getattr(certificate, "not_valid_after_utc", None) or certificate.not_valid_after.replace(tzinfo=UTC)


def start(certificate: x509.Certificate) -> datetime:
    return getattr(certificate, "not_valid_before_utc", None) or certificate.not_valid_before.replace(tzinfo=UTC)


def read_private_key(path: Path) -> PrivateKey:
    blocks = pem_blocks(path, "PRIVATE KEY")
    try:
        if isinstance(blocks, bytes):
            key = serialization.load_der_private_key(blocks, None)
        elif b"ENCRYPTED" in blocks[0]:
            raise TypeError
        else:
            key = serialization.load_pem_private_key(blocks[0], None)
    except TypeError:
        raise ValueError("the key has a passphrase; `openssl pkey` writes it without one") from None
    except (ValueError, IndexError, UnsupportedAlgorithm):
        raise ValueError(f"expected a private key in {str(path)!r}, as PEM or DER") from None
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size >= 2048:
        return key
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in ("secp256r1", "secp384r1", "secp521r1"):
        return key
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return key
    raise ValueError("expected RSA of 2048 bits or more, ECDSA on P-256, P-384 or P-521, or Ed25519")


def chain_for(key: PrivateKey, certificates: tuple[x509.Certificate, ...]) -> tuple[x509.Certificate, ...]:
    """Returns the certificates with the key's own first, wherever the file has it."""
    form = DER, serialization.PublicFormat.SubjectPublicKeyInfo
    own = [
        one for one in certificates if one.public_key().public_bytes(*form) == key.public_key().public_bytes(*form)
    ]
    if not own:
        raise ValueError("the certificate is not for the key in key_file")
    size = sum(len(one.public_bytes(DER)) for one in certificates)
    if len(certificates) > limits.CERTIFICATES or size > MAX_CHAIN_BYTES:
        raise ValueError(f"expected at most {limits.CERTIFICATES} certificates, of {MAX_CHAIN_BYTES} bytes in all")
    return (own[0], *(one for one in certificates if one not in own))
