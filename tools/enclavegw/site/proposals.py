"""Parses proposals in strongSwan's syntax."""

import difflib
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

from enclavegw import values
from enclavegw.wire import limits
from enclavegw.wire.algorithms import ALGORITHMS, COMBINED_MODES, Transform, TransformType

MAX_PROPOSALS = limits.PROPOSALS // 2  # each may become several
_PLAIN = ALGORITHMS | {"none": Transform(TransformType.GROUP, 0)}
_ADDITIONAL = {  # RFC 9370's additional key exchanges
    f"ke{number}_{name}": Transform(TransformType[f"ADDKE{number}"], one.id)
    for number in range(1, 8)
    for name, one in _PLAIN.items()
    if one.type == TransformType.GROUP
}
TRANSFORMS = _PLAIN | _ADDITIONAL
ML_KEM = {ALGORITHMS["mlkem768"].id, ALGORITHMS["mlkem1024"].id}
SYNONYMS = {
    "aes": "aes128",
    "curve25519": "x25519",
    "modpnone": "none",
    **{f"ke{number}_curve25519": f"ke{number}_x25519" for number in range(1, 8)},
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
_KEMS = "ke1_mlkem768-ke1_mlkem1024-ke1_none"
_SEPARATE = "aes256-aes128-sha256-sha384-sha512"
DEFAULTS = {
    "ike": (f"{_COMBINED}-prfsha256-prfsha384-prfsha512-{_GROUPS}-{_KEMS}", f"{_SEPARATE}-{_GROUPS}-{_KEMS}"),
    "esp": (f"{_COMBINED}-{_GROUPS}-none-{_KEMS}-esn-noesn", f"{_SEPARATE}-{_GROUPS}-none-{_KEMS}-esn-noesn"),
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
        if re.search("kyber|bike|hqc|frodo|ntru|kem", name):
            near = ["x25519-" * ("+" in name) + ("ke1_mlkem1024" if "1024" in name else "ke1_mlkem768")]
        advice = f"did you mean {near[0]}?" if near else f"expected some of {', '.join(_PLAIN)}, ke1_mlkem768"
        raise ValueError(f"{word!r} is not supported; {advice}")
    return name


def _check_key_exchanges(groups: list[str], additional: list[str]) -> None:
    kems = [name for name in groups if "mlkem" in name]
    others = [name for name in groups if name not in (*kems, "none")]
    if kems and others:
        raise ValueError(f"this means {others[0]} or {kems[0]}; for both, write {others[0]}-ke1_{kems[0]}")
    kinds = Counter(TRANSFORMS[name].type for name in (*groups, *additional))
    certain = [name for name in (*groups, *additional) if kinds[TRANSFORMS[name].type] == 1]
    for method, count in Counter(name.rpartition("_")[2] for name in certain).items():
        if count > 1 and method != "none":
            raise ValueError(f"each key exchange needs a method of its own, and {method} is there twice")


def _complete(names: list[str], protocol: str) -> list[str]:
    """Adds the algorithms that strongSwan implies, and removes those that it ignores."""

    def having(kind: TransformType) -> list[str]:
        return [name for name in names if TRANSFORMS[name].type == kind]

    ciphers, integrity = having(TransformType.CIPHER), having(TransformType.INTEGRITY)
    groups, additional = having(TransformType.GROUP), [name for name in names if name in _ADDITIONAL]
    if additional and not {*groups} - {"none"}:
        raise ValueError(f"{additional[0]} follows another key exchange, as in x25519-{additional[0]}")
    _check_key_exchanges(groups, additional)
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
        return [*kept, *groups, *additional, *(having(TransformType.ESN) or ["noesn"])]
    prfs = having(TransformType.PRF) or [f"prf{name}" for name in integrity]
    if not prfs:
        raise ValueError("expected a PRF, such as prfsha256")
    if not groups or "none" in groups:
        raise ValueError("IKE needs a group, such as x25519 or modp2048")
    return [*kept, *prfs, *groups, *additional]


def _with_pfs(names: list[str], pfs: bool) -> list[str]:
    groups = [name for name in names if TRANSFORMS[name].type == TransformType.GROUP and name != "none"]
    if pfs and not groups:
        raise ValueError(f"pfs = true needs a group in each proposal, as in {'-'.join(names)}-x25519")
    if not pfs and groups and "none" not in names:
        raise ValueError(f"{groups[0]} asks for PFS, but pfs = false; take one of them out")
    return [name for name in names if name != "none" and (pfs or name not in (*groups, *_ADDITIONAL))]


def is_post_quantum(offer: tuple[Transform, ...]) -> bool:
    """Says whether every choice from the offer has ML-KEM."""
    kinds = {one.type for one in offer if one.type == TransformType.GROUP or one.type >= TransformType.ADDKE1}
    return any(all(one.id in ML_KEM for one in offer if one.type == kind) for kind in kinds)


def _offers(names: list[str]) -> tuple[list[tuple[Transform, ...]], list[tuple[Transform, ...]]]:
    """Returns the offer with additional key exchanges, if there is one, and then those with none. A peer may reject
    an offer for the group NONE, and must reject one for a transform type that it does not know."""
    additional = [TRANSFORMS[name] for name in names if name in _ADDITIONAL]
    kinds, optional = {one.type for one in additional}, {one.type for one in additional if one.id == 0}
    whole = tuple(TRANSFORMS[name] for name in names if name != "none")
    plain = tuple(one for one in whole if one not in additional)
    hybrid = tuple(one for one in whole if len(kinds) > 1 or one not in additional or one.id != 0)
    others = [plain] if optional == kinds else []
    if "none" in names:
        others.append(tuple(one for one in plain if one.type != TransformType.GROUP))
    return [hybrid] if hybrid != plain else [], others


def _with_post_quantum(names: list[str], wanted: bool) -> list[str]:
    spelling, kems = "-".join(names), [name for name in names if "mlkem" in name]
    slots = {TRANSFORMS[name].type for name in kems if name in _ADDITIONAL}
    beside_kems = [name for name in names if TRANSFORMS[name].type in slots and name not in kems]
    kept = [name for name in names if name not in (beside_kems if wanted else kems)]
    if wanted and not is_post_quantum(tuple(TRANSFORMS[name] for name in kept)):
        raise ValueError(f"post_quantum = true needs ML-KEM in each proposal, as in {spelling}-ke1_mlkem768")
    if not wanted and is_post_quantum(tuple(TRANSFORMS[name] for name in names)):
        raise ValueError(f"{kems[0]} is required here, but post_quantum = false; take one of them out")
    used = {TRANSFORMS[name].type for name in kept if TRANSFORMS[name].id != 0}
    return [name for name in kept if name not in _ADDITIONAL or TRANSFORMS[name].type in used]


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


@cache
def key_exchanges_in(suite: str) -> str:
    """Returns those of an agreed suite, as in "x25519+mlkem768"."""
    methods = (word.rpartition("_")[2] for word in suite.split("-"))
    return "+".join(one for one in methods if one in ALGORITHMS and ALGORITHMS[one].type == TransformType.GROUP)


def parse(value: object, protocol: str, pfs: bool | None = None, post_quantum: bool | None = None) -> Proposals:
    """Of neighbouring proposals whose additional key exchanges are optional, all are first offered with them."""
    given = [word.lower().removesuffix("!") for word in values.words(value)]
    spellings = dict.fromkeys(
        one for word in given for one in (DEFAULTS[protocol] if word == "default" else [word])
    )
    if len(spellings) > MAX_PROPOSALS:
        raise ValueError(f"expected at most {MAX_PROPOSALS} proposals")
    offers: list[tuple[Transform, ...]] = []
    fallbacks, shown = offers.copy(), []
    for spelling in spellings:
        written = list(dict.fromkeys(_canonical(word.strip()) for word in spelling.split("-")))
        written = written if pfs is None else _with_pfs(written, pfs)
        if post_quantum is False or (post_quantum and protocol == "ike"):
            written = _with_post_quantum(written, post_quantum)
        hybrid, others = _offers(_complete(written, protocol))
        if not (hybrid and others):
            offers += fallbacks
        offers += hybrid or others
        fallbacks += others if hybrid else []
        shown.append("-".join(written))
    distinct = tuple(dict.fromkeys(offers + fallbacks))
    if len(distinct) > limits.PROPOSALS or any(len(offer) > limits.TRANSFORMS for offer in distinct):
        raise ValueError(f"these come to over {limits.PROPOSALS} offers, or {limits.TRANSFORMS} algorithms in one")
    return Proposals(", ".join(shown), distinct)
