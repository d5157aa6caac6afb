"""Finds certificates, private keys and CRLs in the folders beside a file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from cryptography import x509

from enclavegw.site import credentials, identities, revocation
from enclavegw.site.identities import Identity
from enclavegw.swanctl.syntax import Section

KEY_SECRETS = ("private", "rsa", "ecdsa", "pkcs8")

Content = TypeVar("Content")


class Folders(NamedTuple):
    certificates: Path
    authorities: Path
    revocation_lists: Path
    keys: tuple[Path, ...]


def of_swanctl(path: Path) -> Folders:
    folder = path.absolute().parent
    folder = folder.parent if folder.name == "conf.d" else folder
    return Folders(
        folder / "x509", folder / "x509ca", folder / "x509crl", tuple(folder / one for one in KEY_SECRETS)
    )


def of_ipsec_conf(path: Path) -> Folders:
    folder = path.absolute().parent
    folder = folder if folder.name == "ipsec.d" else folder / "ipsec.d"
    return Folders(folder / "certs", folder / "cacerts", folder / "crls", (folder / "private",))


def _readable(paths: Iterable[Path], read: Callable[[Path], Content]) -> Iterator[tuple[Path, Content]]:
    for path in dict.fromkeys(paths):
        with suppress(ValueError):
            yield path, read(path)


def _files(*folders: Path) -> list[Path]:
    return [path for folder in folders for path in sorted(folder.glob("*"))]


def _named(section: Section | None, key: str) -> list[str]:
    return [one.values[key] for one in (section or Section()).sections.values() if key in one.values]


class CredentialFinder:
    """Reads each file once."""

    def __init__(self, folders: Folders, root: Section) -> None:
        self.folders, self._root = folders, root
        self.read = cache(credentials.read_certificates)
        self.key_for = cache(self._key_for)
        self.revocation_lists = cache(self._revocation_lists)

    @cached_property
    def authorities(self) -> list[Path]:
        section, folder = self._root.sections.get("authorities"), self.folders.authorities
        named = [folder / name for key in ("cacert", "file") for name in _named(section, key)]
        return [path for path, _ in _readable(_files(folder) + named, self.read)]

    @cached_property
    def _lists(self) -> dict[Path, tuple[revocation.RevocationList, ...]]:
        return dict(_readable(_files(self.folders.revocation_lists), revocation.read))

    @cached_property
    def _keys(self) -> dict[Path, credentials.PrivateKey]:
        named = [self.folders.keys[0] / name for name in _named(self._root.sections.get("secrets"), "file")]
        return dict(_readable(_files(*self.folders.keys) + named, credentials.read_private_key))

    @cached_property
    def _holders(self) -> dict[Identity, Path]:
        found = _readable(reversed(_files(self.folders.certificates)), self.read)
        return {identity: path for path, chain in found for identity in identities.in_certificate(chain[0])}

    def _revocation_lists(self, trusted: tuple[Path, ...]) -> list[Path]:
        """Returns the files of CRLs that those CAs have signed."""
        authorities, found = [one for path in trusted for one in self.read(path)], []
        for path, lists in self._lists.items():
            with suppress(ValueError):
                for one in lists:
                    revocation.check(one, authorities)
                found.append(path)
        return found

    def lists_about(self, certificate: x509.Certificate) -> dict[Path, bool]:
        """Returns the files with a CRL of the certificate's issuer, each with whether it lists the certificate."""
        return {
            path: one.parsed.get_revoked_certificate_by_serial_number(certificate.serial_number) is not None
            for path, lists in self._lists.items()
            for one in lists
            if one.issuer == identities.issuer(certificate)
        }

    def certificate_for(self, identity: Identity | None) -> Path | None:
        return self._holders.get(identity) if identity else None

    def _key_for(self, certificate: Path) -> Path:
        for path, key in self._keys.items():
            with suppress(ValueError):
                credentials.chain_for(key, self.read(certificate))
                return path
        raise ValueError(
            f"no usable key in {self.folders.keys[0]} is for {certificate.name}; put it there, "
            "without a passphrase, as `openssl pkey` writes it"
        )
