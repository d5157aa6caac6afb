"""Compiles each function's rules from the text that people write to what enclaves/function/ reads."""

from collections.abc import Callable, Mapping
from pathlib import Path

from enclavegw import files
from enclavegw.rules import analyzer, balancer, bridge, firewall, lookup, macsec, rate_limit
from enclavegw.rules.snort import compiler as snort
from enclavegw.rules.text import Compiled, Source

KINDS: dict[str, tuple[str, Callable[[Source], Compiled]]] = {  # each with its element
    "firewall": ("EnclaveFirewall", firewall.compile_rules),
    "ids": ("EnclaveIDS", snort.compile_rules),
    "analyzer": ("EnclaveAnalyzer", analyzer.compile_rules),
    "ratelimit": ("EnclaveRateLimit", rate_limit.compile_rules),
    "lookup": ("EnclaveIPLookup", lookup.compile_rules),
    "switch": ("EnclaveEtherSwitch", bridge.compile_rules),
    "macsec": ("EnclaveMACsec", macsec.compile_rules),
    "balancer": ("EnclaveLoadBalancer", balancer.compile_rules),
}
CHAINED = ("firewall", "ids", "analyzer", "ratelimit", "balancer")
SYNONYMS = {
    "snort": "ids",
    "analyser": "analyzer",
    "iplookup": "lookup",
    "etherswitch": "switch",
    "loadbalancer": "balancer",
}
FIRST_WORDS = {
    **dict.fromkeys(("allow", "deny", "default"), "firewall"),
    **dict.fromkeys(("alert", "ipvar", "portvar", "var", "include", "config"), "ids"),
    **dict.fromkeys(("cookies", "dns", "trojan", "log", "checksums"), "analyzer"),
    **dict.fromkeys(("total", "source", "repeated"), "ratelimit"),
    **dict.fromkeys(("service", "others"), "balancer"),
    "port": "macsec",
}


def parse_kind(value: object) -> str:
    """Parses a function's kind, or its element's name."""
    word = "".join(filter(str.isalpha, str(value))).lower().removeprefix("enclave")
    if SYNONYMS.get(word, word) not in KINDS:
        raise ValueError(f"expected {' or '.join(KINDS)}")
    return SYNONYMS.get(word, word)


def guess_kind(source: Source) -> str:
    """Decides by the first line that only one kind of rules could contain."""
    found = None
    for line in files.as_windows_1252(source.text).split("\n"):
        if not (words := line.partition("#")[0].lower().split()):
            continue
        if any(mark in "".join(words) for mark in ("->", "<>", "(")):
            return "ids"
        if words[0] in bridge.VERBS:
            found = "switch"
        elif ("." in words[0] or ":" in words[0]) or (
            words[0] == "default" and words[1:2] and words[1] not in firewall.ALLOW + firewall.DENY
        ):
            return "lookup"
        elif words[0] in FIRST_WORDS:
            return FIRST_WORDS[words[0]]
    return found or ("ids" if "sid:" in source.text else "firewall")


def compile_file(
    path: Path, kind: str | None = None, variables: Mapping[str, str] | None = None, chained: bool = False
) -> tuple[str, Compiled]:
    """Raises Failure, with the line of each rule that is broken."""
    source = Source.read(path, variables or {})
    source.chained = chained
    kind = kind or guess_kind(source)
    compiled = KINDS[kind][1](source)
    source.finish()
    return kind, compiled
