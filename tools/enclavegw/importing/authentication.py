"""Converts a connection's identities and credentials. No tunnel accepts a peer that its connection would refuse."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from enclavegw import values
from enclavegw.importing.children import Keys
from enclavegw.importing.credentials import CredentialFinder
from enclavegw.importing.secrets import ANY, Secrets
from enclavegw.importing.settings import Settings, is_yes
from enclavegw.site import identities
from enclavegw.site.identities import Identity
from enclavegw.swanctl.syntax import Section

LEAST_BITS = {"rsa": 2048, "ecdsa": 256}  # that the gateway accepts
NSS_ADVICE = "if it is in libreswan's NSS database, export it there as PEM"


@dataclass(frozen=True)
class Credentials:
    """All that a file's connections can authenticate with."""

    finder: CredentialFinder
    shared_keys: Secrets
    ppks: Secrets


class _Round:
    """One side's only round of authentication."""

    def __init__(self, connection: Settings, section: Section, side: str, finder: CredentialFinder) -> None:
        rounds = [title for title in section.sections if title.startswith(side)] or [side]
        if len(rounds) > 1:
            raise ValueError(f"it has several rounds of authentication, {' and '.join(rounds[:2])}; keep only one")
        self._section, self._finder = section.sections.get(rounds[0], Section()), finder
        self.settings = Settings(f"{connection.name}.{rounds[0]}", self._section, connection.notes)
        self.method = self.settings.take("auth", "pubkey").lower()
        if not re.fullmatch(r"psk|(ike:)?(pubkey|rsa|ecdsa|ed25519)([-/][\w:/-]*)?", self.method):
            self.settings.refuse(
                "auth", "enclavegw has only pre-shared keys and certificates; use one on both ends"
            )
        self.signs = self.method != "psk"
        self.certificates = self.files("cert", finder.folders.certificates) if self.signs else []

    def files(self, kind: str, folder: Path) -> list[Path]:
        parts = [one for title, one in self._section.sections.items() if title.startswith(kind)]
        if not all("file" in one.values for one in parts):
            raise ValueError(f"a {kind} section has no file, and enclavegw reads no smartcard; give a file")
        paths = [folder / name for name in self.settings.listed(f"{kind}s") + [one.values["file"] for one in parts]]
        from_nss = self._section.title and not folder.exists()
        with self.settings.blaming(f"{kind}s", NSS_ADVICE if from_nss else "put the certificate there"):
            for path in paths:
                self._finder.read(path)
        return paths

    def identity(self) -> Identity | None:
        """Returns the identity that the file gives, or else the certificate's subject."""
        spelling = self.settings.take("id", "%any")
        if spelling not in ANY:
            with self.settings.blaming("id", "write the one identity that this end has"):
                if re.fullmatch(r"[\d.]+/\d+", spelling):
                    raise ValueError("expected one identity, with no wildcard")
                return identities.parse(spelling)
        return self.certified()[0] if self.certificates else None

    def certified(self) -> list[Identity]:
        return identities.in_certificate(self._finder.read(self.certificates[0])[0])

    def finish(self) -> None:
        self.settings.finish(*(("cert", "cacert") if self.signs else ()))


def _check_constraints(theirs: _Round) -> None:
    """Refuses limits on the peer's signatures that are stricter than the gateway's."""
    sizes = re.findall(r"(rsa|ecdsa)(?:/pss)?-(\d{1,5})", theirs.method)
    hashes = set(re.findall(r"sha\d+", theirs.method))
    if any(int(bits) > LEAST_BITS[kind] for kind, bits in sizes) or (hashes and not hashes & {"sha1", "sha256"}):
        theirs.settings.refuse(
            "auth", "enclavegw would accept RSA-2048, P-256 and SHA-256 too; write pubkey if those will do"
        )
    if theirs.method != "pubkey":
        theirs.settings.note("auth", f"any strong signature is accepted, not just {theirs.method}")


def _own_certificate(ours: _Round, own: Identity | None, finder: CredentialFinder) -> tuple[Identity, Keys]:
    settings = ours.settings
    if not ours.certificates:
        if not (found := finder.certificate_for(own)):
            default = "" if "auth" in settings else f"; for a pre-shared key, write {settings.term('auth')} = psk"
            raise ValueError(
                f"no certificate in {finder.folders.certificates} is for {own.spelling if own else 'this end'}; "
                f"name it in {settings.term('certs')}{default}"
            )
        ours.certificates = [found]
    if len(ours.certificates) > 1:
        settings.note("certs", f"only {ours.certificates[0].name} is used")
    if own is None or own not in ours.certified():
        own = ours.certified()[0]
        settings.note("id", f"the certificate does not have it, so its subject is used: {own.spelling}")
    if ours.method != "pubkey":
        settings.note("auth", "the gateway chooses the signature that fits its key")
    return own, {"cert_file": str(ours.certificates[0]), "key_file": str(finder.key_for(ours.certificates[0]))}


def _authorities(theirs: _Round, ours: _Round, finder: CredentialFinder) -> list[Path]:
    settings = theirs.settings
    trusted = theirs.files("cacert", finder.folders.authorities) or finder.authorities
    if name := settings.take("ca_id"):
        with settings.blaming("ca_id"):
            same = name == "%same" and ours.certificates
            wanted = identities.issuer(finder.read(same[0])[0]) if same else identities.parse(name)
        trusted = [
            path for path in trusted if all(wanted in identities.in_certificate(one) for one in finder.read(path))
        ]
    if not trusted:
        settings.refuse("ca_id", f"the peer's CA is not in {finder.folders.authorities}; put its certificate there")
    return trusted


def _trust(theirs: _Round, ours: _Round, finder: CredentialFinder) -> Keys:
    settings = theirs.settings
    _check_constraints(theirs)
    trusted = theirs.certificates or _authorities(theirs, ours, finder)
    lists = finder.revocation_lists(tuple(trusted))
    for path in theirs.certificates:
        for crl, revoked in finder.lists_about(finder.read(path)[0]).items():
            if revoked:
                settings.refuse("certs", f"{crl} revokes it; give the peer a new certificate")
            if crl not in lists:
                settings.note("certs", f"the certificate itself is trusted, so {crl.name} is no longer checked")
    if settings.take("revocation", "relaxed").lower() != "relaxed":
        bare = [path for path in trusted if not finder.revocation_lists((path,))]
        if bare:
            advice = f"put its CA's CRL in {finder.folders.revocation_lists}"
            advice = "trust its CA instead" if theirs.certificates else advice
            settings.refuse("revocation", f"no CRL goes with {bare[0].name}, and enclavegw fetches none; {advice}")
        settings.note("revocation", "only crl_file is checked, even once it is out of date; keep it renewed")
    return {
        "ca_file": list(map(str, trusted)),
        "crl_file": list(map(str, lists)) or None,
        "sha1_signatures": "sha1" in re.split(r"\W", theirs.method) or None,
    }


def _expected_peer(theirs: _Round, own: Identity | None, peer: str | None, known: Credentials) -> Identity:
    """A tunnel has one peer, where strongSwan would accept any identity."""
    settings, address = theirs.settings, identities.parse(peer) if peer else None
    unnamed = not theirs.signs and not known.shared_keys.has(address)
    if unnamed and (owner := known.shared_keys.only_other_owner(own)):
        settings.note("id", f"any is not allowed, so {owner.spelling} is expected, which has a secret")
        return owner
    if not address:
        raise ValueError(f"it is for any peer, and a tunnel has one; give that peer's {settings.term('id')}")
    settings.note("id", "any is not allowed, so its address is expected; set remote_id if it says another")
    return address


def _ppk(settings: Settings, ppks: Secrets) -> tuple[Keys, dict[str, str]]:
    required, name = is_yes(settings.take("ppk_required")), settings.take("ppk_id")
    if not (name or required):
        return {}, {}
    try:
        if not name:
            raise ValueError("it does not say which")
        only = ppks.only_other_owner(None) if "*" in name else None
        identity = only or identities.parse(name)
        secret = ppks.choose(None, identity)
    except ValueError as error:
        if required:
            advice = f"give {settings.term('ppk_id')}, and a PPK with that ID"
            settings.refuse("ppk_required", f"it needs a post-quantum pre-shared key: {error}; {advice}")
        settings.note("ppk_id", f"no PPK is used: {error}")
        return {}, {}
    if not required:
        settings.note("ppk_id", "the PPK is now mandatory; take out ppk_id and ppk_file if the peer lacks it")
    return {"ppk_id": identity.spelling}, {"ppk": secret}


def named_identities(connections: Section) -> set[Identity]:
    """Returns the identities and addresses that the connections give for either end."""
    found = set()
    for connection in connections.sections.values():
        parts = [one.values.get("id") for one in connection.sections.values()]
        for spelling in (*parts, connection.values.get("local_addrs"), connection.values.get("remote_addrs")):
            with suppress(ValueError):
                found.add(identities.parse(spelling and spelling[:1000]))
    return found


def read(
    settings: Settings, section: Section, addresses: tuple[str | None, str | None], known: Credentials
) -> tuple[Keys, dict[str, str]]:
    """Returns the tunnel's keys, and the contents of its psk and ppk files."""
    ours, theirs = (_Round(settings, section, side, known.finder) for side in ("local", "remote"))
    address, peer = addresses
    own, keys = ours.identity(), Keys()
    if not own:
        own = identities.parse(address) if address else None
        if "local_addrs" not in settings:
            used = f"its address, {address}" if address else "its address"
            ours.settings.note("id", f"none is given, so the gateway sends {used}; set local_id if that is wrong")
    if ours.signs:
        own, keys = _own_certificate(ours, own, known.finder)
    given = theirs.identity()
    peers = given or _expected_peer(theirs, own, peer, known)
    if peers == own:
        theirs.settings.refuse("id", f"both ends are {peers.spelling}; give each an identity of its own")
    if theirs.signs:
        keys |= _trust(theirs, ours, known.finder)
    ppk, secrets = _ppk(settings, known.ppks)
    if not (ours.signs and theirs.signs):
        try:
            secrets["psk"] = known.shared_keys.choose(own, peers)
        except ValueError as error:
            raise ValueError(f"{error}; add one to {settings.term('secrets')}") from None
    ours.finish()
    theirs.finish()
    is_address = peers.spelling == peer and (not given or not isinstance(values.host(peer), str))
    return {
        "local_id": own and own.spelling,
        "remote_id": None if is_address else peers.spelling,
    } | keys | ppk, secrets
