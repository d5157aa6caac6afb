"""Signs a function's compiled rules, and may encrypt them."""

import hashlib
import hmac
from collections.abc import Sequence
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from enclavegw import Failure
from enclavegw.tenant.keys import raw
from enclavegw.tenant.manifest import sign_manifest
from enclavegw.wire import limits
from enclavegw.wire.channel import Signed
from enclavegw.wire.codec import U16, encode
from enclavegw.wire.function import RULE_SET_FORMAT, RULE_SET_LABEL, Provisions, RuleSet

MAX_BYTES = limits.RULE_SET_SIZE - 65536  # with room for the manifest


def derive(key: Ed25519PrivateKey, purpose: str, title: str) -> bytes:
    """Derives a secret from the tenant's key, so that the tenant need store nothing else."""
    seed = key.private_bytes(Encoding.Raw, PrivateFormat.Raw, NoEncryption())
    return hmac.digest(seed, f"enclavegw function {purpose}\0{title}".encode(), "sha256")


@dataclass(frozen=True)
class Rules:
    """The title names the function that the rules are for: its kind, a space and a name."""

    title: str
    secret: bytes = field(repr=False)
    body: bytes = field(repr=False)

    @classmethod
    def of(cls, key: Ed25519PrivateKey, title: str, compiled: bytes, secret: bytes = b"") -> "Rules":
        """Salts the rules. The host sees their digest, and the salt keeps it from confirming a guess."""
        if len(compiled) > MAX_BYTES:
            raise Failure(f"the rules come to {len(compiled) >> 20} MB once compiled; the most is 63")
        salt = hmac.digest(derive(key, "salt", title), compiled, "sha256")
        return cls(title, secret or derive(key, "secret", title), salt + compiled)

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
            body = AESGCM(hmac.digest(self.secret, b"rules" + self.digest, "sha256")).encrypt(bytes(12), body, None)
        rule_set = RuleSet(raw(key.public_key()), self.manifest(key, version, measurements), encrypt, body)
        return RULE_SET_LABEL + encode(RULE_SET_FORMAT, U16) + encode(rule_set)
