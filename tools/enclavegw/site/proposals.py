"""Proposals, spelled as strongSwan spells them. The numbers are IANA's, for IKEv2."""

import difflib
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from enclavegw.site import values

MOST_PROPOSALS = 16  # each may become two


class Kind(IntEnum):
    CIPHER = 1
    PRF = 2
    INTEGRITY = 3
    GROUP = 4
    ESN = 5


class Transform(NamedTuple):
    kind: Kind
    number: int
    key_bits: int = 0


ALGORITHMS = {
    "null": Transform(Kind.CIPHER, 11),
    "aes128": Transform(Kind.CIPHER, 12, 128),
    "aes256": Transform(Kind.CIPHER, 12, 256),
    "aes128gcm16": Transform(Kind.CIPHER, 20, 128),
    "aes256gcm16": Transform(Kind.CIPHER, 20, 256),
    "chacha20poly1305": Transform(Kind.CIPHER, 28),
    "prfsha256": Transform(Kind.PRF, 5),
    "prfsha384": Transform(Kind.PRF, 6),
    "prfsha512": Transform(Kind.PRF, 7),
    "sha256": Transform(Kind.INTEGRITY, 12),
    "sha384": Transform(Kind.INTEGRITY, 13),
    "sha512": Transform(Kind.INTEGRITY, 14),
    "none": Transform(Kind.GROUP, 0),
    "modp2048": Transform(Kind.GROUP, 14),
    "modp3072": Transform(Kind.GROUP, 15),
    "modp4096": Transform(Kind.GROUP, 16),
    "ecp256": Transform(Kind.GROUP, 19),
    "ecp384": Transform(Kind.GROUP, 20),
    "ecp521": Transform(Kind.GROUP, 21),
    "x25519": Transform(Kind.GROUP, 31),
    "noesn": Transform(Kind.ESN, 0),
    "esn": Transform(Kind.ESN, 1),
}
COMBINED_MODES = {"aes128gcm16", "aes256gcm16", "chacha20poly1305"}
SYNONYMS = {
    "aes": "aes128",
    "curve25519": "x25519",
    "modpnone": "none",
    **{
        f"{word}{one.number}": name
        for name, one in ALGORITHMS.items()
        if one.kind == Kind.GROUP and one.number
        for word in ("dh", "group")
    },
    **{f"aes{bits}gcm{icv}": f"aes{bits}gcm16" for bits in (128, 256) for icv in ("", "128")},
    **{f"sha2_{bits}": f"sha{bits}" for bits in (256, 384, 512)},
}
WEAK = {
    **dict.fromkeys(("sha", "sha1", "sha1_160", "md5", "sha256_96", "sha2_256_96"), "sha256"),
    **dict.fromkeys(("prfsha1", "prfmd5"), "prfsha256"),
    **dict.fromkeys(("modp768", "modp1024", "modp1024s160", "modp1536"), "modp2048 (group 14)"),
    **dict.fromkeys(("des", "3des"), "aes256"),
}

_GROUPS = "x25519-ecp256-ecp384-ecp521-modp3072-modp2048-modp4096"
_COMBINED = "aes256gcm16-aes128gcm16-chacha20poly1305"
_SEPARATE = "aes256-aes128-sha256-sha384-sha512"
DEFAULTS = {
    "ike": (f"{_COMBINED}-prfsha256-prfsha384-prfsha512-{_GROUPS}", f"{_SEPARATE}-{_GROUPS}"),
    "esp": (f"{_COMBINED}-{_GROUPS}-none-esn-noesn", f"{_SEPARATE}-{_GROUPS}-none-esn-noesn"),
}


@dataclass(frozen=True)
class Proposals:
    spelling: str
    offers: tuple[tuple[Transform, ...], ...]


def _canonical(word: str) -> str:
    name = SYNONYMS.get(word, word)
    if name in WEAK:
        raise ValueError(
            f"{name} is too weak and is refused: choose {WEAK[name]} or stronger, here and on the peer"
        )
    if name not in ALGORITHMS:
        near = difflib.get_close_matches(name, ALGORITHMS, 1)
        advice = f"did you mean {near[0]}?" if near else f"expected some of {', '.join(ALGORITHMS)}"
        raise ValueError(f"{word!r} is not supported; {advice}")
    return name


def _complete(names: list[str], protocol: str) -> list[str]:
    """With what strongSwan takes as understood, and without what it ignores."""

    def having(kind: Kind) -> list[str]:
        return [name for name in names if ALGORITHMS[name].kind == kind]

    ciphers, integrity, groups = having(Kind.CIPHER), having(Kind.INTEGRITY), having(Kind.GROUP)
    combined = {cipher in COMBINED_MODES for cipher in ciphers}
    if len(combined) != 1:
        raise ValueError(
            "AES-CBC needs a proposal of its own" if ciphers else "expected a cipher, such as aes256gcm16"
        )
    if False in combined and not integrity:
        raise ValueError(f"{ciphers[0]} needs an integrity algorithm, such as sha256")
    if "null" in ciphers and (protocol == "ike" or integrity != ["sha256"]):
        raise ValueError("null is only for ESP, as null-sha256")
    kept = [*ciphers, *([] if True in combined else integrity)]
    if protocol == "esp":
        return [*kept, *groups, *(having(Kind.ESN) or ["noesn"])]
    prfs = having(Kind.PRF) or [f"prf{name}" for name in integrity]
    if not prfs:
        raise ValueError("expected a PRF, such as prfsha256")
    if not groups or "none" in groups:
        raise ValueError("IKE needs a group, such as x25519 or modp2048")
    return [*kept, *prfs, *groups]


def _with_pfs(names: list[str], pfs: bool) -> list[str]:
    groups = [name for name in names if ALGORITHMS[name].kind == Kind.GROUP and name != "none"]
    if pfs and not groups:
        raise ValueError(f"pfs = true needs a group in each proposal, as in {'-'.join(names)}-x25519")
    if not pfs and groups and "none" not in names:
        raise ValueError(f"{groups[0]} asks for PFS, but pfs = false; take one of them out")
    return [name for name in names if name != "none" and (pfs or name not in groups)]


@cache
def groups_of(proposals: Proposals) -> set[int]:
    """With 0 if one has none."""
    return {
        number
        for offer in proposals.offers
        for number in [one.number for one in offer if one.kind == Kind.GROUP] or [0]
    }


def spell(offer: tuple[Transform, ...]) -> str:
    names = {transform: name for name, transform in ALGORITHMS.items()}
    return "-".join(names[one] for one in offer)


def parse(value: object, protocol: str, pfs: bool | None = None) -> Proposals:
    """One with groups and `none` becomes two, since not every peer understands a group that is no group."""
    given = [word.lower().removesuffix("!") for word in values.words(value)]
    spellings = dict.fromkeys(
        one for word in given for one in (DEFAULTS[protocol] if word == "default" else [word])
    )
    if len(spellings) > MOST_PROPOSALS:
        raise ValueError(f"expected at most {MOST_PROPOSALS} proposals")
    offers, shown = [], []
    for spelling in spellings:
        written = list(dict.fromkeys(_canonical(word.strip()) for word in spelling.split("-")))
        written = written if pfs is None else _with_pfs(written, pfs)
        names = _complete(written, protocol)
        transforms = tuple(ALGORITHMS[name] for name in names if name != "none")
        offers.append(transforms)
        if "none" in names:
            offers.append(tuple(one for one in transforms if one.kind != Kind.GROUP))
        shown.append("-".join(written))
    return Proposals(", ".join(shown), tuple(dict.fromkeys(offers)))
