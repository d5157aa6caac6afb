"""Keeps account of a section's settings, so that each is either carried over or listed, in its file's own words."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import NoReturn

from enclavegw import one_line
from enclavegw.swanctl.syntax import Section, Source

MAX_VALUE = 4096  # characters

SAME_AS_OURS = {  # settings that ask for what we do anyway
    **dict.fromkeys(("aggressive", "ipcomp", "mediation", "sha256_96"), ("no", "0")),
    **dict.fromkeys(("keyingtries", "reauth_time", "inactivity", "tfc_padding"), ("0", "0s")),
    **dict.fromkeys(("rekey_bytes", "life_bytes", "rekey_packets", "life_packets"), ("0",)),
    **dict.fromkeys(("dpd_action", "close_action"), ("restart", "start")),
    "version": ("0", "2"),
    "fragmentation": ("yes",),
    "local_port": ("500",),
}
REASONS = {
    **dict.fromkeys(("dpd_action", "close_action"), "the tunnel's `start` alone says when it comes up again"),
    **dict.fromkeys(("rekey_time", "life_time"), "SAs are always rekeyed"),
    **dict.fromkeys(("aggressive", "dpd_timeout"), "only IKEv1 has it"),
    "updown": "no script is run; write firewall rules for the TUN device instead",
    "reauth_time": "the IKE SA is rekeyed instead",
    "mobike": "the gateway always follows a peer that moves by MOBIKE, and never moves itself",
    "keyingtries": "it never stops trying",
    "ipcomp": "packets are not compressed",
    "unique": "a tunnel has one peer at a time",
    "local_port": "the gateway takes IKE on ports 500 and 4500",
}
NO_EQUIVALENT = "enclavegw has no equivalent"
UNSUPPORTED = {
    **dict.fromkeys(("vips", "pools"), "virtual addresses are for remote access; give both sides' subnets instead"),
    **dict.fromkeys(
        ("groups", "cert_policy"), "that condition on the peer cannot be checked; name its certificate"
    ),
    "interface": "it needs the kernel to choose its traffic by interface; make it route-based instead",
    "ah_proposals": "there is no AH; use ESP on both ends",
    "pubkeys": "there are no raw public keys; use certificates or a pre-shared key on both ends",
    "label": "there are no security labels; take them out on both ends",
}


@dataclass(frozen=True)
class Options:
    """What the command line says, since the file does not."""

    ports: bool = False  # for port mode
    outside: IPv4Address | None = None
    public_address: str | None = None
    local_side: str | None = None  # left or right
    secrets: str | None = None
    local_subnets: str | None = None
    remote_subnets: str | None = None


def normalised(value: str) -> str:
    return {"true": "yes", "enabled": "yes", "false": "no", "disabled": "no"}.get(value.lower(), value.lower())


def is_yes(value: str) -> bool:
    return normalised(value) in ("yes", "1")


def refuse(source: Source, cause: str) -> NoReturn:
    """Raises ValueError, quoting the setting. Further settings on its line might hold a secret."""
    if "=" not in source.value.partition(" ")[0] and re.search(r"[ ;][a-z_]+ = ", source.value):
        raise ValueError(f"{source.place}: {source.key} runs to the end of its line; give each setting its own")
    said = f"{source.place}: {source.key} = {one_line(source.value, 80)}: " if source.place else ""
    raise ValueError(said + cause)


class Settings:
    """One section's settings. Each is removed as it is converted, and `finish` reports the rest."""

    def __init__(self, name: str, section: Section, notes: list[str]) -> None:
        self.name, self.notes = section.title or name, notes
        self._section, self._values = section, dict(section.values)
        for key, value in self._values.items():
            if len(value) > MAX_VALUE:
                self.refuse(key, f"expected at most {MAX_VALUE} characters")
            if key in UNSUPPORTED and value != "0":
                self.refuse(key, UNSUPPORTED[key])

    def __contains__(self, key: str) -> bool:
        return key in self._section.values

    def source(self, key: str) -> Source:
        return self._section.sources.get(key, Source(key))

    def term(self, key: str) -> str:
        """Returns the name that the file's format has for a key."""
        return self.source(key).key

    def take(self, key: str, default: str = "") -> str:
        return self._values.pop(key, default)

    def listed(self, key: str, default: str = "") -> list[str]:
        return [word.strip() for word in self.take(key, default).split(",") if word.strip()]

    def note(self, key: str, text: str) -> None:
        self.notes.append(f"{self.name}{', ' if self._section.title else '.'}{self.term(key)}: {text}")

    def refuse(self, key: str, cause: str) -> NoReturn:
        refuse(self.source(key), cause)

    @contextmanager
    def blaming(self, key: str, advice: str = "") -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.refuse(key, f"{error}; {advice}" if advice else str(error))

    def carry(self, key: str, check: Callable[[str], object]) -> str | None:
        try:
            if value := self.take(key):
                check(value)
            return value or None
        except ValueError as error:
            self.note(key, f"the default is used: {error}")
            return None

    def lowest(self, keys: tuple[str, ...], parse: Callable[[str], float]) -> str | None:
        """Returns the lower of a rekey limit and a hard limit. 0 means no limit."""
        given = [key for key in keys if self._values.get(key, "0").rstrip("smhd") != "0"]
        found = list(filter(None, (self.carry(key, parse) for key in given)))
        return min(found, key=parse, default=None)

    def keep_supported(self, key: str, words: list[str], convert: Callable[[str], str]) -> list[str]:
        kept, cause = [], "expected at least one"
        for word in words:
            try:
                kept.append(convert(word))
            except ValueError as error:
                self.note(key, f"{word} is left out: {(cause := str(error))}")
        if not kept:
            self.refuse(key, cause)
        return list(dict.fromkeys(kept))

    def finish(self, *known_sections: str) -> None:
        for key, value in self._values.items():
            if normalised(value) not in SAME_AS_OURS.get(key, ()):
                self.note(key, REASONS.get(key, NO_EQUIVALENT))
        for name in self._section.sections:
            if not name.startswith(known_sections):
                self.note(name, NO_EQUIVALENT)
