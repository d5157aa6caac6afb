"""Chooses among a file's pre-shared keys and PPKs, as strongSwan does."""

from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase

from enclavegw import Failure, files
from enclavegw.importing.settings import MAX_VALUE
from enclavegw.site import credentials, identities
from enclavegw.site.identities import Identity
from enclavegw.swanctl.syntax import Section

MAX_WILDCARDS = 100
ANY = ("%any", "%any4", "%any6", "*", "0.0.0.0", "::")


def literal(text: str) -> str:
    """Returns a `secret` that means this text, even if the text looks like hex or base64."""
    return f"0x{files.encode(text).hex()}" if text[:2].lower() in ("0x", "0s") else text


def _covers(pattern: str, wanted: Identity) -> bool:
    ours, theirs = (text.lower().replace(" ", "").removeprefix("@") for text in (pattern, wanted.canonical))
    return fnmatchcase(theirs, ours.replace("[", "[[]").replace("?", "[?]"))


class Secrets:
    """The secrets of one kind, by their owners. A secret's number is its place in the file."""

    def __init__(self, section: Section, kind: str, notes: list[str]) -> None:
        found = {name: one for name, one in section.sections.items() if name.startswith(kind)}
        self._secrets = [one for one in found.values() if "secret" in one.values]
        self._names = [one.title or f"secrets.{name}" for name, one in found.items() if "secret" in one.values]
        self._notes = notes
        self.used: set[str] = set()
        self.owners: dict[Identity, list[int]] = {}
        self._wildcards: dict[str, int] = {}
        self._for_any: list[int] = []
        for number, secret in enumerate(self._secrets):
            for owner in [value for key, value in secret.values.items() if key.startswith("id")] or ["%any"]:
                self._add(owner[:MAX_VALUE], number)
            if len(self._wildcards) > MAX_WILDCARDS:
                raise Failure(f"{self._names[number]}: expected at most {MAX_WILDCARDS} identities with wildcards")

    def _add(self, owner: str, number: int) -> None:
        if owner in ANY:
            self._for_any.append(number)
        elif "*" in owner:
            self._wildcards[owner] = number
        else:
            with suppress(ValueError):
                self.owners.setdefault(identities.parse(owner), []).append(number)

    def _matches(self, wanted: Identity | None) -> list[int]:
        """Returns the secrets that match an identity most closely."""
        if wanted is None:
            return self._for_any
        return (
            self.owners.get(wanted)
            or sorted(number for pattern, number in self._wildcards.items() if _covers(pattern, wanted))
            or self._for_any
        )

    def has(self, wanted: Identity | None) -> bool:
        return bool(self._matches(wanted))

    def only_other_owner(self, known: Collection[Identity], own: Identity | None) -> Identity | None:
        """Returns the one identity that has a secret, and that no connection names."""
        others = (one for one in self.owners if one not in known and one != own)
        first = next(others, None)
        return None if next(others, None) else first

    def choose(self, own: Identity | None, peers: Identity) -> str:
        """Chooses by the peer's identity, then by ours, and then the last. Returns the content of a key file."""
        theirs, ours = self._matches(peers), self._matches(own)
        both = [number for number in theirs if number in ours] if len(theirs) > 1 else theirs
        if not (best := both or theirs or ours):
            raise ValueError(f"no secret is for {f'{own.spelling} and ' if own else ''}{peers.spelling}")
        name, secret = self._names[best[-1]], self._secrets[best[-1]].values["secret"]
        if not theirs:
            self._notes.append(f"{name} is taken for {peers.spelling}, though it names only our identity")
        elif len(best) > 1 and self._secrets[best[0]].values["secret"] != secret:
            self._notes.append(f"{name} is taken for {peers.spelling}, though {self._names[best[0]]} fits as well")
        self.used.add(name)
        if len(secret) > 3 * credentials.MAX_KEY_BYTES:
            raise ValueError(f"{name} is longer than {credentials.MAX_KEY_BYTES} bytes")
        if secret[:2].lower() in ("0x", "0s"):
            return secret
        return f'"{secret}"' if secret.isprintable() else f"0x{files.encode(secret).hex()}"
