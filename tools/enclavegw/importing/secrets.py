"""Chooses among a file's pre-shared keys and PPKs, as strongSwan does."""

from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase

from enclavegw import Failure, files
from enclavegw.importing.settings import MAX_VALUE
from enclavegw.site import credentials, identities
from enclavegw.site.identities import Identity
from enclavegw.swanctl.syntax import Section
from enclavegw.wire.policy import IdentityType

MAX_WILDCARDS = 100
ANY = ("%any", "%any4", "%any6", "*", "0.0.0.0", "::")

Numbers = dict[int, None]  # a set, in rising order


def literal(text: str) -> str:
    """Returns a `secret` that means this text, even if the text looks like hex or base64."""
    return f"0x{files.encode(text).hex()}" if text[:2].lower() in ("0x", "0s") else text


def _covers(pattern: str, wanted: Identity) -> bool:
    name = wanted.spelling if wanted.kind == IdentityType.DISTINGUISHED_NAME else wanted.canonical
    ours, theirs = (text.lower().replace(" ", "").removeprefix("@") for text in (pattern, name))
    return fnmatchcase(theirs, ours.replace("[", "[[]").replace("?", "[?]"))


class Secrets:
    """The secrets of one kind, by their owners. A secret's number is its place in the file."""

    def __init__(self, section: Section, kind: str, notes: list[str], named: Collection[Identity] = ()) -> None:
        found = {name: one for name, one in section.sections.items() if name.startswith(kind)}
        self._secrets = [one for one in found.values() if "secret" in one.values]
        self._names = [one.title or f"secrets.{name}" for name, one in found.items() if "secret" in one.values]
        self._notes = notes
        self.used: set[str] = set()
        self._owners: dict[Identity, Numbers] = {}
        self._wildcards: dict[str, int] = {}
        self._for_any: Numbers = {}
        for number, secret in enumerate(self._secrets):
            for owner in [value for key, value in secret.values.items() if key.startswith("id")] or ["%any"]:
                self._add(owner[:MAX_VALUE], number)
            if len(self._wildcards) > MAX_WILDCARDS:
                raise Failure(f"{self._names[number]}: expected at most {MAX_WILDCARDS} identities with wildcards")
        self._unnamed = [one for one in self._owners if one not in named][:3]

    def _add(self, owner: str, number: int) -> None:
        if owner in ANY:
            self._for_any[number] = None
        elif "*" in owner:
            self._wildcards[owner] = number
        else:
            with suppress(ValueError):
                self._owners.setdefault(identities.parse(owner), {})[number] = None

    def _matches(self, wanted: Identity | None) -> Numbers:
        """Returns the secrets that match an identity most closely."""
        if wanted is None:
            return self._for_any
        return (
            self._owners.get(wanted)
            or dict.fromkeys(sorted(at for pattern, at in self._wildcards.items() if _covers(pattern, wanted)))
            or self._for_any
        )

    def has(self, wanted: Identity | None) -> bool:
        return bool(self._matches(wanted))

    def only_other_owner(self, own: Identity | None) -> Identity | None:
        """Returns the one identity that has a secret, and that no connection names."""
        others = [one for one in self._unnamed if one != own]
        return others[0] if len(others) == 1 else None

    def choose(self, own: Identity | None, peers: Identity) -> str:
        """Chooses by the peer's identity, then by ours, and then the last. Returns the content of a key file."""
        theirs, ours = self._matches(peers), self._matches(own)
        fewer, more = sorted((theirs, ours), key=len)
        both = theirs if theirs is ours else {number: None for number in fewer if number in more}
        if not (best := both or theirs or ours):
            raise ValueError(f"no secret is for {f'{own.spelling} and ' if own else ''}{peers.spelling}")
        first, last = next(iter(best)), next(reversed(best))
        name, secret = self._names[last], self._secrets[last].values["secret"]
        if not theirs:
            self._notes.append(f"{name} is taken for {peers.spelling}, though it names only our identity")
        elif self._secrets[first].values["secret"] != secret:
            self._notes.append(f"{name} is taken for {peers.spelling}, though {self._names[first]} fits as well")
        self.used.add(name)
        if len(secret) > 3 * credentials.MAX_KEY_BYTES:
            raise ValueError(f"{name} is longer than {credentials.MAX_KEY_BYTES} bytes")
        if secret[:2].lower() in ("0x", "0s"):
            return secret
        return f'"{secret}"' if secret.isprintable() else f"0x{files.encode(secret).hex()}"
