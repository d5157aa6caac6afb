"""A rule once it has been parsed, and its conversion to the enclave's record."""

import json
from dataclasses import dataclass, field
from enum import Enum

from enclavegw.rules.scopes import Scope, SetTable
from enclavegw.wire import ids as wire
from enclavegw.wire import limits
from enclavegw.wire.ids import Area, Operand, TestKind

Options = list[tuple[str, str]]


class Language(Enum):
    SNORT_2, SNORT_3, SURICATA = "snort2", "snort3", "suricata"


class UnsupportedError(Exception):
    """The rule is valid, but the enclave cannot enforce all of it. An invalid rule raises ValueError."""


BODIES = (Area.CLIENT_BODY, Area.FILE_DATA, Area.FORM)
NAMES = (Area.DNS_QUERY, Area.SERVER_NAME)
UNLIMITED = Operand(-1)
LONG_PATTERN = 7  # bytes; the prefilter finds a shorter one more slowly, and more often by chance
CHOICES = {None: wire.IdsRuleChoice.EITHER, True: wire.IdsRuleChoice.YES, False: wire.IdsRuleChoice.NO}
PCRE_FLAGS = {"i": 0x8, "s": 0x20, "m": 0x400, "x": 0x80, "A": 0x80000000, "E": 0x10, "G": 0x40000}  # as in pcre2.h


@dataclass
class PayloadTest(wire.Test):
    modifiers: set[str] = field(default_factory=set)  # the names of those that the rule has given a content
    source: Area = Area.RAW  # its area, before any transform


@dataclass
class Rule:
    place: str
    action: wire.IdsRuleAction
    scope: Scope
    both_ways: bool = False
    silent: bool = False
    generator: int = 1
    sid: int = 0
    revision: int = 1
    priority: int | None = None
    message: str = ""
    category: str = ""
    services: set[str] = field(default_factory=set)
    any_http_port: bool = False
    applications: list[int] = field(default_factory=list)  # that its flow must have
    from_server: bool | None = None
    established: bool | None = None
    subject: wire.IdsRuleSubject = wire.IdsRuleSubject.DATA
    checks: list[wire.Check] = field(default_factory=list)
    flow_bits: list[wire.FlowBits] = field(default_factory=list)
    thresholds: list[wire.Threshold] = field(default_factory=list)
    tests: list[PayloadTest] = field(default_factory=list)

    def _anchored(self) -> bool:
        """Says whether a test measures from the start of the raw data. A relative test does so too, if no
        match comes before it."""
        placed = False
        for test in (one for one in self.tests if one.area == Area.RAW):
            searches = test.kind in (TestKind.CONTENT, TestKind.PCRE)
            counts = (
                (test.offset, test.extent) != (Operand(), UNLIMITED)
                if test.kind == TestKind.CONTENT
                else not searches or _matches_only_at_start(test)
            )
            if (counts and not (test.relative and placed)) or test.origin == wire.TestOrigin.START:
                return True
            placed |= searches and not test.negated
        return False

    def fast_pattern(self) -> int | None:
        """Chooses the content for the prefilter. For an HTTP rule it prefers one in the body, so that the head is
        not searched again for each packet. Zeros, spaces and repeats score low, since they are common."""

        def score(index: int) -> tuple[bool, bool, bool, int]:
            test = self.tests[index]
            rarity = len(set(test.pattern.lower()) - set(b"\0\xff ")) * 4 + min(len(test.pattern), 16)
            chosen = "fast_pattern" in test.modifiers and len(test.pattern) >= LONG_PATTERN
            return test.area in BODIES, chosen, test.area != Area.METHOD, rarity

        usable = [
            index
            for index, test in enumerate(self.tests)
            if test.kind == TestKind.CONTENT and not test.negated and len(test.pattern) > 1
            if test.area != Area.TRANSFORMED
            and (test.area != Area.RAW) == (self.subject >= wire.IdsRuleSubject.HTTP)
        ]
        return max(usable, key=score, default=None)

    def record(self, sets: SetTable) -> wire.IdsRule:
        of_flow = [wire.Check(wire.CheckField.APPLICATIONS, bit, 0, 0, False) for bit in self.applications]
        texts = _json_string(self.message), _json_string(self.category)
        return wire.IdsRule(
            signature=wire.Signature(self.generator, self.sid, self.revision, self.priority or 3, *texts),
            action=self.action,
            silent=self.silent,
            scope=sets.add(self.scope),
            both_ways=self.both_ways,
            any_http_port=self.any_http_port,
            from_server=CHOICES[self.from_server],
            established=CHOICES[self.established],
            subject=self.subject,
            anchored=self._anchored(),
            reserved=(False, False, False),
            checks=of_flow + self.checks,
            flow_bits=self.flow_bits,
            thresholds=self.thresholds,
            tests=self.tests,
            fast_pattern=self.fast_pattern(),
        )


def _json_string(text: str) -> str:
    return json.dumps(text[: limits.ALERT_TEXT])


def _matches_only_at_start(test: wire.Test) -> bool:
    """Says whether a regular expression is anchored."""
    caret = b"^" in test.pattern.replace(b"[^", b"").replace(b"\\^", b"") and not test.options & PCRE_FLAGS["m"]
    return caret or b"\\A" in test.pattern or bool(test.options & PCRE_FLAGS["A"])
