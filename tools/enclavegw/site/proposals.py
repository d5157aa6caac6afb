"""Parses proposals in strongSwan's syntax."""

import difflib
from dataclasses import dataclass
from functools import cache

from enclavegw import values
from enclavegw.wire import limits
from enclavegw.wire.algorithms import ALGORITHMS, COMBINED_MODES, Transform, TransformType

MAX_PROPOSALS = limits.PROPOSALS // 2  # each may become two
TRANSFORMS = ALGORITHMS | {"none": Transform(TransformType.GROUP, 0)}
SYNONYMS = {
    "aes": "aes128",
    "curve25519": "x25519",
    "modpnone": "none",
    **{
        f"{word}{one.id}": name
        for name, one in TRANSFORMS.items()
        if one.type == TransformType.GROUP and one.id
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
    if name not in TRANSFORMS:
        near = difflib.get_close_matches(name, TRANSFORMS, 1)
        advice = f"did you mean {near[0]}?" if near else f"expected some of {', '.join(TRANSFORMS)}"
        raise ValueError(f"{word!r} is not supported; {advice}")
    return name


def _complete(names: list[str], protocol: str) -> list[str]:
    """Adds the algorithms that strongSwan implies, and removes those that it ignores."""

    def having(kind: TransformType) -> list[str]:
        return [name for name in names if TRANSFORMS[name].type == kind]

    ciphers, integrity = having(TransformType.CIPHER), having(TransformType.INTEGRITY)
    groups = having(TransformType.GROUP)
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
        return [*kept, *groups, *(having(TransformType.ESN) or ["noesn"])]
    prfs = having(TransformType.PRF) or [f"prf{name}" for name in integrity]
    if not prfs:
        raise ValueError("expected a PRF, such as prfsha256")
    if not groups or "none" in groups:
        raise ValueError("IKE needs a group, such as x25519 or modp2048")
    return [*kept, *prfs, *groups]


def _with_pfs(names: list[str], pfs: bool) -> list[str]:
    groups = [name for name in names if TRANSFORMS[name].type == TransformType.GROUP and name != "none"]
    if pfs and not groups:
        raise ValueError(f"pfs = true needs a group in each proposal, as in {'-'.join(names)}-x25519")
    if not pfs and groups and "none" not in names:
        raise ValueError(f"{groups[0]} asks for PFS, but pfs = false; take one of them out")
    return [name for name in names if name != "none" and (pfs or name not in groups)]


@cache
def groups_of(proposals: Proposals) -> set[int]:
    """Returns the groups' numbers, including 0 if some proposal has no group."""
    return {
        number
        for offer in proposals.offers
        for number in [one.id for one in offer if one.type == TransformType.GROUP] or [0]
    }


def spell(offer: tuple[Transform, ...]) -> str:
    names = {transform: name for name, transform in TRANSFORMS.items()}
    return "-".join(names[one] for one in offer)


def parse(value: object, protocol: str, pfs: bool | None = None) -> Proposals:
    """A proposal with both groups and `none` becomes two proposals, since some peers reject the group NONE."""
    given = [word.lower().removesuffix("!") for word in values.words(value)]
    spellings = dict.fromkeys(
        one for word in given for one in (DEFAULTS[protocol] if word == "default" else [word])
    )
    if len(spellings) > MAX_PROPOSALS:
        raise ValueError(f"expected at most {MAX_PROPOSALS} proposals")
    offers, shown = [], []
    for spelling in spellings:
        written = list(dict.fromkeys(_canonical(word.strip()) for word in spelling.split("-")))
        written = written if pfs is None else _with_pfs(written, pfs)
        names = _complete(written, protocol)
        transforms = tuple(TRANSFORMS[name] for name in names if name != "none")
        offers.append(transforms)
        if "none" in names:
            offers.append(tuple(one for one in transforms if one.type != TransformType.GROUP))
        shown.append("-".join(written))
    return Proposals(", ".join(shown), tuple(dict.fromkeys(offers)))
