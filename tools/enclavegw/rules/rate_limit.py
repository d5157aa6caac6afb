"""EnclaveRateLimit's rules, for enclaves/function/kinds/rate_limit.cc."""

import re
from collections.abc import Sequence
from fractions import Fraction

from enclavegw import values
from enclavegw.rules.text import Compiled, Source, Words
from enclavegw.wire.codec import encode
from enclavegw.wire.rules import FRACTION_BITS, Per, RateRule

PER_WORDS = {one.name.lower(): one for one in Per}
COST_UNITS = 10**9 << FRACTION_BITS  # in a second
PERIODS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
MIN_BURST_BYTES = 3000
QUANTITY = r"(\d{1,15}(?:\.\d{1,9})?)([kmg]?)(packets?|p|bits?|bytes?|)"


def _quantity(words: Words, name: str) -> str:
    """A number with its unit, which may be the next word."""
    text = words.take(name, str)
    return (
        text + words.take(name, str) if text[-1].isdigit() and words.peek() not in ("", "burst", "prefix") else text
    )


def _amount(number: str, scale: str, unit: str) -> Fraction:
    return Fraction(number) * Fraction(1000 ** " kmg".index(scale or " "), 8 if unit.startswith("bit") else 1)


def _rate(words: Words) -> tuple[Fraction, bool]:
    """Returns the rate per second, and whether it is in bytes."""
    match = re.fullmatch(
        rf"{QUANTITY}/(\w+)", _quantity(words, "rate").replace("bps", "bit/s").replace("pps", "p/s")
    )
    if match is None or not match[3] or match[4] not in PERIODS:
        raise ValueError("expected a rate such as 1000 packets/s, 100 Mbit/s or 5 kbytes/min")
    rate = _amount(match[1], match[2], match[3]) / PERIODS[match[4]]
    in_bytes = match[3].startswith("b")
    if not Fraction(1, 600) <= rate <= (125 * 10**8 if in_bytes else 10**9):
        raise ValueError("expected a rate from 6 an hour to 100 Gbit/s, or to 1,000,000,000 packets/s")
    return rate, in_bytes


def _burst(words: Words, rate: Fraction, in_bytes: bool) -> int:
    match = re.fullmatch(QUANTITY, re.sub(r"b$", "bytes", _quantity(words, "burst")))
    if match is None or (match[3] and match[3].startswith("b") != in_bytes):
        raise ValueError(f"burst: expected a number of {'bytes' if in_bytes else 'packets'}, as the rate has")
    burst = int(_amount(*match.groups()))
    if not 1 <= burst <= max(int(rate * 86400), 1):
        raise ValueError("burst: expected at least 1, and no more than a day's worth")
    return burst


def _prefixes(text: str) -> tuple[int, int]:
    ipv4, _, ipv6 = text.replace("/", "").partition(",")
    return values.whole_number(0, 32)(ipv4), values.whole_number(0, 128)(ipv6 or 64)


def compile_rules(source: Source) -> Compiled:
    rules: dict[tuple[str, bool], RateRule] = {}

    def read(line: int, words: Words) -> None:
        per = words.choose(*PER_WORDS)
        rate, in_bytes = _rate(words)
        burst, prefixes = max(int(rate), MIN_BURST_BYTES if in_bytes else 1), (32, 64)
        for word in words.options("burst", *(["prefix"] if per == "source" else [])):
            if word == "burst":
                burst = _burst(words, rate, in_bytes)
            else:
                prefixes = words.take(word, _prefixes)
        if (per, in_bytes) in rules:
            raise ValueError(f"{per}: expected one limit in {'bytes' if in_bytes else 'packets'} at most")
        rules[per, in_bytes] = RateRule(line, PER_WORDS[per], in_bytes, round(COST_UNITS / rate), burst, *prefixes)

    count = source.each(read, 100)
    return Compiled(encode(list(rules.values()), Sequence[RateRule]), count)
