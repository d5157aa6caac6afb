"""Where libreswan's ipsec.conf differs from strongSwan's: how to tell them apart, and how it spells proposals."""

import re
from collections.abc import Iterable

from enclavegw.importing.ipsec_syntax import Block
from enclavegw.site import proposals

KEYS = re.compile(
    r"ikev2|phase2(alg)?|salifetime|encapsulation|narrowing|esn|ppk(-ids)?|vti-.*|ipsec-.*|ike-.*|.*shunt"
    r"|(left|right)(subnets|vti|interface-ip|addresspool|modecfg.*)|protostack|logfile|nssdir|(crl|ocsp)-.*"
)
STRONGSWAN_KEYS = re.compile(r"charon.*|closeaction|(left|right)firewall|installpolicy|margin.*")
SIZED_CIPHER = re.compile(r"aes(?:_cbc|(_gcm)(?:_c|_16)?)?_?(128|192|256)?")
WORDS = {
    "sha2": "sha256",
    "chacha20_poly1305": "chacha20poly1305",
    "ml_kem_768": "mlkem768",
    "dh2": "modp1024",
    "dh5": "modp1536",
    **{f"ecp_{bits}": f"ecp{bits}" for bits in (256, 384, 521)},
}
METHODS = {**dict.fromkeys(("rsasig", "rsa", "rsa-sha2"), "rsa"), **dict.fromkeys(("ecdsa", "ecdsa-sha2"), "ecdsa")}
GROUP = re.compile(r"modp|ecp|dh\d|curve|x25519")
DEFAULT_GROUPS = ["modp2048", "modp3072", "modp4096", "ecp256", "ecp384", "ecp521", "x25519"]
DEFAULT_HASHES = ["sha512", "sha256"]


def has_written(blocks: Iterable[Block], has_version: bool) -> bool:
    """Says whether the file has words that only libreswan knows, and none that only strongSwan knows."""
    sources = {source for block in blocks for source in block.values()}
    keys = {source.key.lower() for source in sources}
    suites = " ".join(source.value for source in sources if source.key in ("ike", "esp"))
    if "!" in suites or any(map(STRONGSWAN_KEYS.fullmatch, keys)):
        return False
    return has_version or any(map(KEYS.fullmatch, keys)) or bool(re.search(r";|\+|aes_|dh\d|sha2\b", suites))


def _names(word: str) -> list[str]:
    if cipher := SIZED_CIPHER.fullmatch(word):
        return [f"aes{bits}{'gcm16' if cipher[1] else ''}" for bits in ([cipher[2]] if cipher[2] else [256, 128])]
    return [WORDS.get(word) or proposals.SYNONYMS.get(word, word)]


def _proposal(spelling: str) -> tuple[list[str], list[str]]:
    """Returns its cipher with any hashes, and its groups."""
    words = [name for word in re.split(r"[-;+]", spelling.strip().lower()) for name in _names(word)]
    words = words[:1] + [word for word in words[1:] if word not in ("null", "none")]
    return [word for word in words if not GROUP.match(word)], list(filter(GROUP.match, words))


def _hashes(words: list[str], protocol: str) -> list[str]:
    combined = "gcm" in words[0] or "chacha" in words[0]
    has_one = any(re.match(r"sha|md5|aes_(xcbc|cmac)", word) for word in words)
    return [] if has_one or (combined and protocol == "esp") else DEFAULT_HASHES


def ike(text: str) -> str:
    """Spells IKE proposals as strongSwan does, with all that libreswan implies."""
    found = (_proposal(one) for one in text.split(","))
    return ", ".join(
        "-".join(words + _hashes(words or [""], "ike") + (groups or DEFAULT_GROUPS)) for words, groups in found
    )


def esp(text: str, ike_text: str, pfs: bool, esn: str) -> str:
    """With PFS, a proposal that names no group takes the IKE SA's."""
    of_ike = [group for one in ike_text.split(",") for group in _proposal(one)[1] or DEFAULT_GROUPS]
    sequence = {"yes": ["esn"], "either": ["esn", "noesn"]}.get(esn, [])
    return ", ".join(
        "-".join(words + _hashes(words or [""], "esp") + (groups or [*dict.fromkeys(of_ike)]) * pfs + sequence)
        for words, groups in map(_proposal, text.split(","))
    )
