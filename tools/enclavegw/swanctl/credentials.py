"""Finding what a connection authenticates with: in the file's secrets, and in the folders beside it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from enclavegw import files
from enclavegw.site import credentials, identities, revocation
from enclavegw.site.identities import Identity
from enclavegw.swanctl.syntax import Section

KEY_FOLDERS = ("private", "rsa", "ecdsa", "pkcs8")

Content = TypeVar("Content")


class CredentialFinder:
    def __init__(self, folder: Path, secrets: Section) -> None:
        self._folder = folder.parent if folder.name == "conf.d" else folder
        self._secrets = {name: one for name, one in secrets.sections.items() if name.startswith("ike")}
        self.warnings: list[str] = []
        self.unused = dict.fromkeys(secrets.sections)

    def shared_key(self, own: Identity, peers: Identity) -> str:
        """Chooses a secret as strongSwan does: by the peer's identity, and then by ours. Returns it as the content
        of a psk_file."""

        def rank(name: str) -> tuple[int, ...]:
            owners = [value for key, value in self._secrets[name].values.items() if key.startswith("id")]
            return tuple(max(_match(owner, wanted) for owner in owners or ["%any"]) for wanted in (peers, own))

        best = max(reversed(self._secrets), key=rank, default=None)
        if best is None or not any(rank(best)) or "secret" not in self._secrets[best].values:
            raise ValueError(f"no secret is for {own.spelling} and {peers.spelling}")
        self.unused.pop(best, None)
        if rank(best)[0] == 0:
            self.warnings.append(f"secrets.{best} is taken for {peers.spelling}, though it names only our identity")
        secret = self._secrets[best].values["secret"]
        if secret[:2].lower() in ("0x", "0s"):
            return secret
        return f'"{secret}"' if secret.isprintable() else f"0x{files.encode(secret).hex()}"

    def path(self, kind: str, name: str) -> Path:
        return (self._folder / kind / name).absolute()

    def _readable(self, kinds: tuple[str, ...], read: Callable[[Path], Content]) -> Iterator[tuple[Path, Content]]:
        for path in (path for kind in kinds for path in sorted((self._folder / kind).glob("*"))):
            with suppress(ValueError):
                yield path.absolute(), read(path)

    def authorities(self) -> list[Path]:
        return [path for path, _ in self._readable(("x509ca",), credentials.read_certificates)]

    def revocation_lists(self, trusted: list[Path]) -> list[Path]:
        """Returns the files of CRLs that those CAs have signed."""
        authorities, found = [one for path in trusted for one in credentials.read_certificates(path)], []
        for path, lists in self._readable(("x509crl",), revocation.read):
            with suppress(ValueError):
                for one in lists:
                    revocation.check(one, authorities)
                found.append(path)
        return found

    def certificate_for(self, identity: Identity) -> Path:
        for path, found in self._readable(("x509",), credentials.read_certificates):
            if identity in identities.in_certificate(found[0]):
                return path
        raise ValueError(f"no certificate in {self._folder / 'x509'} is for {identity.spelling}")

    def key_for(self, certificate: Path) -> Path:
        chain = credentials.read_certificates(certificate)
        for path, key in self._readable(KEY_FOLDERS, credentials.read_private_key):
            with suppress(ValueError):
                credentials.chain_for(key, chain)
                return path
        raise ValueError(
            f"no key in {self._folder}'s {', '.join(KEY_FOLDERS)} is for {certificate.name}, without a passphrase"
        )


def _match(owner: str, wanted: Identity) -> int:
    """Returns 2 for the same identity, 1 for a wildcard that covers it, and otherwise 0."""
    if owner in ("%any", "*") or (owner.startswith("*") and wanted.canonical.endswith(owner[1:].lower())):
        return 1
    with suppress(ValueError):
        return 2 * (identities.parse(owner) == wanted)
    return 0
