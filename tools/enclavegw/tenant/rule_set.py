"""Signs a function's compiled rules, and may encrypt them."""

import hashlib
import hmac
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from enclavegw import Failure
from enclavegw.tenant.keys import raw
from enclavegw.tenant.manifest import sign_manifest
from enclavegw.wire import limits
from enclavegw.wire.channel import MANIFEST_LABEL, CertificateScope, Manifest, Signed
from enclavegw.wire.codec import U16, Malformed, Reader, encode
from enclavegw.wire.function import RULE_SET_FORMAT, RULE_SET_LABEL, Provisions, RuleSet

MAX_BYTES = limits.RULE_SET_SIZE - 65536  # with room for the manifest
SALT_SIZE = 32


# The secrets of this scope are derived as they have always been, so that stored files stay readable.
FIRST_SCOPE = CertificateScope(epoch=0, simulated=True)


def derive(key: Ed25519PrivateKey, purpose: str, title: str, scope: CertificateScope = FIRST_SCOPE) -> bytes:
    """Derives a secret from the tenant's key, so that the tenant need store nothing else. What a simulated enclave
    is given opens nothing of a real one's, and nothing of a later epoch (trust rule 11)."""
    seed = key.private_bytes(Encoding.Raw, PrivateFormat.Raw, NoEncryption())
    text = f"enclavegw function {purpose}\0{title}".encode()
    return hmac.digest(seed, text if scope == FIRST_SCOPE else text + b"\0" + encode(scope), "sha256")


def _cipher(secret: bytes, digest: bytes) -> AESGCM:
    return AESGCM(hmac.digest(secret, b"rules" + digest, "sha256"))


def read_stored(
    key: Ed25519PrivateKey, content: bytes, scopes: Iterable[CertificateScope]
) -> tuple[str, bytes, bool]:
    """Returns the title, the compiled rules, and whether they were encrypted, in one of those scopes."""
    reader = Reader(content.removeprefix(RULE_SET_LABEL))
    try:
        if reader.get(U16) != RULE_SET_FORMAT:
            raise Failure("the rule set is from a later release")
        _, signed, encrypted, body = reader.get(RuleSet)
        key.public_key().verify(signed.signature, MANIFEST_LABEL + signed.content)
    except (Malformed, InvalidSignature):
        raise Failure("the rule set is damaged, or signed by another key") from None
    manifest = Reader(signed.content).get(Manifest)
    for scope in scopes:
        with suppress(InvalidTag):
            cipher = _cipher(derive(key, "secret", manifest.gateway, scope), manifest.rules)
            plain = cipher.decrypt(bytes(12), body, None) if encrypted else body
            if hashlib.sha256(plain).digest() == manifest.rules:
                return manifest.gateway, plain[SALT_SIZE:], encrypted
    raise Failure("the rule set is damaged, or encrypted for another epoch")


@dataclass(frozen=True)
class Rules:
    """The title names the function that the rules are for: its kind, a space and a name."""

    title: str
    secret: bytes = field(repr=False)
    body: bytes = field(repr=False)

    @classmethod
    def of(
        cls, key: Ed25519PrivateKey, title: str, compiled: bytes, scope: CertificateScope, secret: bytes = b""
    ) -> "Rules":
        """Salts the rules. The host sees their digest, and the salt keeps it from confirming a guess."""
        if len(compiled) > MAX_BYTES:
            raise Failure(f"the rules come to {len(compiled) >> 20} MB once compiled; the most is 63")
        salt = hmac.digest(derive(key, "salt", title, scope), compiled, "sha256")
        return cls(title, secret or derive(key, "secret", title, scope), salt + compiled)

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.body).digest()

    @property
    def provisions(self) -> bytes:
        """What a standalone function is sent through the attested channel."""
        return encode(Provisions(self.secret, self.body))

    def manifest(self, key: Ed25519PrivateKey, version: int, measurements: Sequence[bytes]) -> Signed:
        return sign_manifest(key, version, self.title, ([], [], measurements), self.digest)

    def stored(self, key: Ed25519PrivateKey, version: int, measurements: Sequence[bytes], encrypt: bool) -> bytes:
        """Returns the content of a signed rule set's file. Each body has its own key, so the nonce can be zero."""
        body = self.body
        if encrypt:
            body = _cipher(self.secret, self.digest).encrypt(bytes(12), body, None)
        rule_set = RuleSet(raw(key.public_key()), self.manifest(key, version, measurements), encrypt, body)
        return RULE_SET_LABEL + encode(RULE_SET_FORMAT, U16) + encode(rule_set)
