"""Reads the credential files that a site file's tunnels name, each once."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from cryptography import x509

from enclavegw import expiry
from enclavegw.site import credentials, revocation
from enclavegw.site.model import Credentials
from enclavegw.site.revocation import RevocationList
from enclavegw.site.table import MAX_WARNINGS, Table
from enclavegw.wire import limits

Content = TypeVar("Content")

PPK_BYTES = 32  # RFC 8784 6
EXPIRY_KEYS = {"certificate_expires": "cert_file", "ca_expires": "ca_file", "crl_expires": "crl_file"}


class CredentialReader:
    def __init__(self, folder: Path, tokens: Collection[object]) -> None:
        self._tokens, self._path = tokens, cache(folder.joinpath)
        self._load: Callable[[Callable[[Path], Any], str], Any] = cache(lambda read, name: read(self._path(name)))
        self.guessable: dict[bytes, str] = {}  # where each such key is first named
        self._checked: set[tuple[tuple[x509.Certificate, ...], tuple[RevocationList, ...]]] = set()
        self._revocation_bytes = 0

    def _file(self, read: Callable[[Path], Content], name: str) -> Content:
        content: Content = self._load(read, name)
        return content

    def _secret(self, table: Table, key: str, read: Callable[[Path], Content]) -> Content:
        content, path = table.load(key, partial(self._file, read)), self._path(table[key])
        if path.stat().st_mode & 0o044:
            table.warn(key, "other users can read the file; chmod 600 mends that", path)
        return content

    def _certificates(self, names: list[str]) -> tuple[x509.Certificate, ...]:
        return tuple(one for name in names for one in self._file(credentials.read_certificates, name))

    def _trusted(self, table: Table) -> tuple[tuple[x509.Certificate, ...], tuple[RevocationList, ...]]:
        if "ca_file" not in table:
            if "crl_file" in table:
                table.fail("crl_file", "it needs ca_file, with the CA that has signed it")
            return (), ()
        bundles = table.load("ca_file", lambda names: [self._file(revocation.read_bundle, name) for name in names])
        authorities = tuple(one for certificates, _ in bundles for one in certificates)
        if not authorities:
            table.fail("ca_file", "expected a certificate, and not only CRLs")
        lists = {"ca_file": [one for _, some in bundles for one in some]}
        if "crl_file" in table:
            lists["crl_file"] = table.load(
                "crl_file", lambda names: [one for name in names for one in self._file(revocation.read, name)]
            )
        every = tuple(dict.fromkeys(one for some in lists.values() for one in some))
        if every and (authorities, every) not in self._checked:
            self._checked.add((authorities, every))
            self._revocation_bytes += sum(len(one.der) for one in every)
            if self._revocation_bytes > limits.REVOCATION_LISTS_SIZE:
                table.fail([*lists][-1], f"expected at most {limits.REVOCATION_LISTS_SIZE >> 20} MB of CRLs in all")
            for key, one in ((key, one) for key, some in lists.items() for one in some):
                try:
                    revocation.check(one, authorities)
                except ValueError as error:
                    table.fail(key, str(error))
            if name := revocation.cut_off_authority(every, authorities):
                table.warn("ca_file", f"it lacks the issuer of '{name}', so no CRL is checked above that CA", name)
        return authorities, every

    def read(self, table: Table) -> Credentials:
        found = self._read(table)
        if ppk := self._ppk(table):
            found = replace(found, ppk=ppk)
        if found.ppk and found.ppk == found.shared_key:  # whoever answers IKE_SA_INIT can test guesses of that
            table.fail("ppk_file", "expected another key than the pre-shared key")
        for kind, text in expiry.warnings(found.expiry):
            table.warn(EXPIRY_KEYS[kind] if EXPIRY_KEYS[kind] in table else "ca_file", text, text)
        if (start := max((credentials.start(one).timestamp() for one in found.chain), default=0)) > time.time():
            table.warn("cert_file", f"our certificate is not valid until {expiry.spell(start)}", found.chain)
        return found

    def _ppk(self, table: Table) -> bytes:
        if ("ppk_file" in table) != ("ppk_id" in table):
            given, missing = ("ppk_file", "ppk_id") if "ppk_file" in table else ("ppk_id", "ppk_file")
            table.fail(given, f"it needs {missing} too")
        if "ppk_file" not in table:
            return b""
        ppk = self._shared_key(table, "ppk_file")
        if len(ppk) < PPK_BYTES:
            table.warn("ppk_file", f"under {PPK_BYTES} bytes, the key is too short against a quantum computer", ppk)
        return ppk

    def _shared_key(self, table: Table, key: str) -> bytes:
        shared_key = self._secret(table, key, credentials.read_shared_key)
        if shared_key in self._tokens:
            table.fail(key, "an endpoint has this key as its token, so it lies on a VM")
        if credentials.guessable(shared_key):
            if shared_key not in self.guessable and len(self.guessable) < MAX_WARNINGS:
                self.guessable[shared_key] = table.place(key)
            text = "the key could be guessed, offline too; `enclavegw keygen --psk FILE` makes a good one"
            table.warn(key, text, shared_key)
        return shared_key

    def _read(self, table: Table) -> Credentials:
        key, chain = None, tuple[x509.Certificate, ...]()
        if "cert_file" in table or "key_file" in table:
            key = signer = self._secret(table, "key_file", credentials.read_private_key)
            chain = table.load("cert_file", lambda names: credentials.chain_for(signer, self._certificates(names)))
        authorities, revocation_lists = self._trusted(table)
        if key and authorities:
            if "psk_file" in table:
                table.fail("psk_file", "it would not be used, since both ends have certificates")
            return Credentials(b"", key, chain, authorities, revocation_lists)
        if "psk_file" not in table:
            table.fail(None, "expected psk_file, or else cert_file, key_file and ca_file")
        return Credentials(self._shared_key(table, "psk_file"), key, chain, authorities, revocation_lists)
