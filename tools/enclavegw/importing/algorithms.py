"""Keeps those of a file's proposals that the gateway has, and never one that has lost a key exchange."""

import re

from enclavegw.importing.settings import Settings
from enclavegw.site import proposals

KEY_EXCHANGE = re.compile(r"(ke\d_)|modp|ecp|x\d|curve|dh\d|ntru|newhope|mlkem|kyber|frodo|bike|hqc")


def _exchanges(words: list[str]) -> set[str]:
    """Returns the key exchanges that a proposal makes: "" for the first, and "ke1_" and so on."""
    return {found[1] or "" for word in words if (found := KEY_EXCHANGE.match(word)) and not word.endswith("none")}


def carry(settings: Settings, key: str, protocol: str) -> list[str]:
    def supported_part(spelling: str) -> str:
        words = [word.strip() for word in spelling.lower().removesuffix("!").split("-")]
        kept = [word for word in words if proposals.SYNONYMS.get(word, word) in proposals.TRANSFORMS]
        if words == ["default"]:
            return "default"
        lost = [word for word in words if word not in kept]
        missing = _exchanges(lost) - _exchanges(kept)
        gone = [word for word in lost if _exchanges([word]) & missing]
        try:
            if gone:
                raise ValueError
            proposals.parse("-".join(kept), protocol)
        except ValueError:
            if not lost:
                raise
            if (word := (gone or lost)[0]) in proposals.WEAK:
                proposals.parse(word, protocol)  # which says what to choose
            raise ValueError(f"enclavegw has no {word}; choose another algorithm, here and on the peer") from None
        if lost:
            settings.note(key, f"{', '.join(lost)} left out of {spelling}")
        return "-".join(kept)

    given = settings.listed(key, "default")
    kept = settings.keep_supported(key, given, supported_part)
    if kept == ["default"] != given:
        settings.note(key, "only the default proposals remain, so check that the peer accepts one of them")
    with settings.blaming(key, "list fewer"):
        proposals.parse(kept, protocol)
    return kept
