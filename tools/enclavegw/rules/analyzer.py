"""EnclaveAnalyzer's detectors and logs, for enclaves/function/kinds/analyzer.cc."""

from collections.abc import Callable
from functools import partial
from typing import Any

from enclavegw import values
from enclavegw.rules.text import Compiled, Source, Words, nanoseconds, on_or_off
from enclavegw.wire import rules as wire
from enclavegw.wire.codec import encode

RESPONSES = {one.name.lower(): one for one in wire.Response}
PROTOCOLS = ("http", "dns", "ftp", "ssh")
EVENTS = {
    "ssh": wire.SSH,
    "html": wire.HTML,
    "zip": wire.ZIP,
    "exe": wire.EXE,
    "download": wire.ZIP | wire.EXE,
    "irc": wire.IRC,
}
DIFFERENCES = {"address": 0b1010, "agent": 0b1100, "either": 0b1110, "both": 0b1000}
MAX_NAMES, MAX_STEPS = 256, 16
REVERSE_ZONES = ["in-addr.arpa", "ip6.arpa"]


def _names(text: str) -> list[str]:
    if len(names := values.words(text)) > MAX_NAMES:
        raise ValueError(f"expected at most {MAX_NAMES}")
    return names


def _steps(text: str) -> bytes:
    steps = [
        sum({EVENTS[values.choice(event, tuple(EVENTS))] for event in step.split("|")})
        for step in values.words(text)
    ]
    if not 2 <= len(steps) <= MAX_STEPS:
        raise ValueError(f"expected 2 to {MAX_STEPS}")
    return bytes(steps)


DETECTORS: dict[str, dict[str, tuple[Callable[[str], Any], str]]] = {  # their options, each with its default
    "cookies": {
        "by": (partial(values.choice, choices=tuple(DIFFERENCES)), "address"),
        "within": (nanoseconds, "1h"),
        "names": (_names, "sess,sid,auth,token"),
    },
    "dns": {
        "bytes": (values.whole_number(1, 2**31), "2000"),
        "within": (nanoseconds, "1m"),
        "except": (_names, REVERSE_ZONES[0]),
    },
    "trojan": {"within": (nanoseconds, "1h"), "steps": (_steps, "ssh,download,irc")},
}


def compile_rules(source: Source) -> Compiled:
    settings: dict[str, dict[str, Any]] = {
        name: {"response": wire.Response.OFF} | {word: parse(default) for word, (parse, default) in options.items()}
        for name, options in DETECTORS.items()
    }
    logged: set[str] = set()
    given: dict[str, bool] = {}

    def read(_: int, words: Words) -> None:
        verb = words.choose(*DETECTORS, "log", "checksums")
        if verb == "log":
            while words or not logged:
                logged.update(
                    words.take(verb, lambda text: [values.choice(one, PROTOCOLS) for one in values.words(text)])
                )
            return
        if verb in given:
            raise ValueError(f"{verb}: it is given twice")
        given[verb] = verb != "checksums" or words.take(verb, on_or_off)
        if verb in DETECTORS:
            settings[verb]["response"] = RESPONSES[words.choose(*RESPONSES)]
        for word in words.options(*DETECTORS.get(verb, ())):
            settings[verb][word] = words.take(word, DETECTORS[verb][word][0])

    count = source.each(read, 100)
    cookies, dns, trojan = settings.values()
    spared = ["." + name.strip("*.") for name in {*dns["except"], *REVERSE_ZONES}]
    rules = wire.AnalyzerRules(
        wire.CookieHijackingRules(
            cookies["response"], DIFFERENCES[cookies["by"]], cookies["within"], cookies["names"]
        ),
        wire.DnsTunnellingRules(dns["response"], dns["bytes"], dns["within"], sorted(spared)),
        wire.TrojanSequenceRules(trojan["response"], trojan["within"], trojan["steps"]),
        checksums=given.get("checksums", True),
        **{f"log_{name}": name in logged for name in PROTOCOLS},
    )
    return Compiled(
        encode(rules), count, warnings=() if count else ("there are no rules, so it looks for nothing",)
    )
