"""The tenant's key and its file, and new pre-shared keys."""

import re
import secrets
import string
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from enclavegw import Failure, as_failure, files, warn
from enclavegw.site import credentials
from enclavegw.storing import store

FORMAT = 1
SHARED_KEY_LETTERS = 45  # of 52 kinds: 256 bits


def raw(key: Ed25519PublicKey | X25519PublicKey) -> bytes:
    return key.public_bytes(Encoding.Raw, PublicFormat.Raw)


def _create(path: Path, content: bytes) -> None:
    try:
        store(path, content, secret=True, replace=False)
    except FileExistsError:
        raise Failure(f"{path} exists, and a key is never overwritten") from None
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from None


def create_tenant_key(path: Path) -> Ed25519PrivateKey:
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    _create(path, f"enclavegw tenant key, format {FORMAT}\n".encode() + pem)
    return key


def new_shared_key() -> str:
    """The key has only letters, so that every appliance takes it as text, and none as hex or base64."""
    return "".join(secrets.choice(string.ascii_letters) for _ in range(SHARED_KEY_LETTERS)) + "\n"


def create_shared_key(path: Path) -> None:
    _create(path, new_shared_key().encode())


def read_tenant_key(path: Path) -> Ed25519PrivateKey:
    """Accepts any Ed25519 private key, such as one from `openssl genpkey`."""
    with as_failure(ValueError, "the tenant's key: "):
        header = re.search(r"enclavegw tenant key, format (\d+)", files.decode(files.read_bytes(path), "replace"))
        if header and header[1] != str(FORMAT):
            raise ValueError(f"expected format {FORMAT}; the file is from a later release")
        key = credentials.read_private_key(path)
    if not isinstance(key, Ed25519PrivateKey):
        raise Failure(f"the tenant's key: expected an Ed25519 key in {str(path)!r}, as `enclavegw keygen` makes")
    if path.stat().st_mode & 0o044:
        warn(f"other users can read {path}; chmod 600 mends that")
    return key
