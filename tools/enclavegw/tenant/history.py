"""Which provisioning of a gateway was the last: its policy's version, and which files it came from.

The tenant signs that record, and it is kept both beside the site file and by the host. So a later run, on any
machine and whatever its clock says, can go on from the version, and can tell whether its files are the ones."""

import hmac
import threading
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import warn
from enclavegw.site.model import Site
from enclavegw.storing import folder_locked, store
from enclavegw.tenant.rule_set import derive
from enclavegw.wire.codec import U64, encode

LABEL = b"enclavegw provisioning record 1"
CONTENT_SIZE, MAX_FILE_SIZE = 8 + 32, 1 << 20


class History:
    """A record is hex: the version in 8 bytes, an HMAC of the version and the files, and the signature.

    The file has a line for each gateway, with the record and then the gateway's name."""

    def __init__(self, site_file: Path, key: Ed25519PrivateKey, gateway: str) -> None:
        self._path = site_file.with_name(f".{site_file.name}.provisioned")
        self._key, self._gateway = key, gateway
        self._newest, self._lock = bytes(CONTENT_SIZE), threading.RLock()
        self._warned = False
        self._seen = self._stored()  # what the file had when this run last followed it or wrote it
        self._raise_to(self._seen)

    @property
    def version(self) -> int:
        """The last provisioned version, or 0 if there has been none."""
        return int.from_bytes(self._newest[:8])

    def is_from(self, site: Site) -> bool:
        return self._is_from(self._newest, site)

    def _is_from(self, content: bytes, site: Site) -> bool:
        return hmac.compare_digest(content, self._content(int.from_bytes(content[:8]), site))

    def _content(self, version: int, site: Site) -> bytes:
        secret = derive(self._key, "provisioning record", self._gateway)
        return encode(version, U64) + hmac.digest(secret, encode(version, U64) + site.files_digest, "sha256")

    def _signed_text(self, content: bytes) -> bytes:
        return LABEL + encode(self._gateway) + content

    def sign(self, version: int, site: Site) -> str:
        content = self._content(version, site)
        return (content + self._key.sign(self._signed_text(content))).hex()

    def _verified(self, record: str) -> bytes | None:
        with suppress(ValueError, InvalidSignature):
            given = bytes.fromhex(record)
            self._key.public_key().verify(given[CONTENT_SIZE:], self._signed_text(given[:CONTENT_SIZE]))
            return given[:CONTENT_SIZE]
        return None

    def learn(self, record: str) -> None:
        """Takes a record from any source. It is ignored unless this tenant signed it for this gateway."""
        self._raise_to(self._verified(record))

    def _raise_to(self, content: bytes | None) -> None:
        with self._lock:
            if content and content[:8] > self._newest[:8]:
                self._newest = content

    def _lines(self) -> dict[str, str]:
        """Returns the file's records by gateway. The name is only an index, since the signature covers it too."""
        with suppress(OSError, ValueError), self._path.open(encoding="ascii") as file:
            lines = (line.partition(" ") for line in file.read(MAX_FILE_SIZE).splitlines())
            return {gateway: record for record, _, gateway in lines}
        return {}

    def _stored(self) -> bytes | None:
        records = self._lines()
        return self._verified(records.get(self._gateway) or records.get("", ""))

    def read(self) -> None:
        self._raise_to(self._stored())

    def follow_file(self, site: Site) -> bool:
        """Reads the file, and says whether a run with other files than `site`'s has written it meanwhile. That
        run is then the last, whatever its version."""
        with self._lock:
            before, self._seen = self._seen, self._stored()
            if self._seen and self._seen != before and not self._is_from(self._seen, site):
                self._newest = self._seen
                return True
            self._raise_to(self._seen)
            return False

    def keep(self, record: str, may_lower: bool = False, by_watch: bool = False) -> bool:
        """Stores the record of our own provisioning, unless a later one is known. `may_lower` is for a fresh
        enclave. Neither that nor a watch replaces a record that this run has not seen."""
        content = self._verified(record)
        assert content is not None
        with self._lock, folder_locked(self._path.parent):
            stored = self._stored()
            unseen = stored not in (None, self._seen, content)
            if unseen and by_watch:
                return False
            self._raise_to(stored)
            if content[:8] < self._newest[:8] and (unseen or not may_lower):
                return False
            self._newest, records = content, self._lines() | {self._gateway: record}
            try:
                store(self._path, "".join(f"{its} {gateway}\n" for gateway, its in records.items()).encode())
                self._seen = content
            except OSError as error:
                if not self._warned:
                    warn(f"cannot write {self._path}: {error.strerror}; only the gateway's host has the record")
                self._warned = True
            return True
