"""Reads the credential files that a site file's tunnels name, each once."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from cryptography import x509

from enclavegw.site import credentials
from enclavegw.site.model import Credentials
from enclavegw.site.table import MAX_WARNINGS, Table

Content = TypeVar("Content")


def _expiry(certificate: x509.Certificate) -> datetime:
    return getattr(certificate, "not_valid_after_utc", None) or certificate.not_valid_after.replace(tzinfo=UTC)


class CredentialReader:
    def __init__(self, folder: Path, tokens: Collection[object]) -> None:
        self._folder, self._tokens = folder, tokens
        self._load: Callable[[Callable[[Path], Any], Path], Any] = cache(lambda read, path: read(path))
        self.guessable: dict[bytes, str] = {}  # where each such key is first named

    def _file(self, read: Callable[[Path], Content], name: str) -> Content:
        content: Content = self._load(read, self._folder / name)
        return content

    def _secret(self, table: Table, key: str, read: Callable[[Path], Content]) -> Content:
        content, path = table.load(key, partial(self._file, read)), self._folder / table[key]
        if path.stat().st_mode & 0o044:
            table.warn(key, "other users can read the file; chmod 600 mends that", path)
        return content

    def _certificates(self, names: list[str]) -> tuple[x509.Certificate, ...]:
        return tuple(one for name in names for one in self._file(credentials.read_certificates, name))

    def read(self, table: Table) -> Credentials:
        key, chain = None, tuple[x509.Certificate, ...]()
        if "cert_file" in table or "key_file" in table:
            key = signer = self._secret(table, "key_file", credentials.read_private_key)
            chain = table.load("cert_file", lambda names: credentials.chain_for(signer, self._certificates(names)))
            if _expiry(chain[0]) < datetime.now(UTC):
                table.warn("cert_file", f"the certificate expired on {_expiry(chain[0]):%Y-%m-%d}", chain[0])
        authorities = table.load("ca_file", self._certificates) if "ca_file" in table else ()
        if key and authorities:
            if "psk_file" in table:
                table.fail("psk_file", "it would not be used, since both ends have certificates")
            return Credentials(b"", key, chain, authorities)
        if "psk_file" not in table:
            table.fail(None, "expected psk_file, or else cert_file, key_file and ca_file")
        shared_key = self._secret(table, "psk_file", credentials.read_shared_key)
        if shared_key in self._tokens:
            table.fail("psk_file", "an endpoint has this key as its token, so it lies on a VM")
        if credentials.guessable(shared_key):
            if shared_key not in self.guessable and len(self.guessable) < MAX_WARNINGS:
                self.guessable[shared_key] = table.place("psk_file")
            text = "the key could be guessed, offline too; `enclavegw keygen --psk FILE` makes a good one"
            table.warn("psk_file", text, shared_key)
        return Credentials(shared_key, key, chain, authorities)
