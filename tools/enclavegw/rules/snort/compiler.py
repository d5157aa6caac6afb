"""Reads a file of Snort's or Suricata's rules, with its variables and the files that it includes."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from enclavegw import Failure, files, one_line, values
from enclavegw.rules.scopes import SetTable
from enclavegw.rules.snort import language, options
from enclavegw.rules.snort.groups import group_rules
from enclavegw.rules.snort.header import Variables, read_header
from enclavegw.rules.snort.model import Language, Options, Rule, UnsupportedError
from enclavegw.rules.text import Compiled, Skipped, Source
from enclavegw.wire.codec import encode
from enclavegw.wire.ids import FlowBitsVerb, IdsRuleAction, IdsRules, UnreadableTls

MAX_RULES, MAX_FILES, MAX_RULE_SIZE = 65_536, 1024, 65_536
DIRECTIVES = ("var", "ipvar", "portvar", "include", "config")
OTHER_DIRECTIVES = ("suppress", "event_filter", "rate_filter", "threshold", "preprocessor", "output")
RULE_START = re.compile(r"(alert|log|pass|drop|block|sdrop|reject)(\s+\w+|\s*$)")
COMMENTS = re.compile(
    r'(?P<quoted>"(?>[^"\\\n]|\\.)*+")|(?<![^\s;(])(?:(?i:#begin[ \t]*$)(?s:.*?)(?i:#end)|/\*(?s:.*?)\*/'
    r"|(?P<open>/\*|(?i:#begin[ \t]*$))|#.*)",
    re.MULTILINE,
)
PUBLISHED = re.compile(r"(?=.*;\s*classtype\s*:)(?=.*;\s*rev\s*:)(?!.*[;(]\s*sid\s*:\s*1\d{6}\b)")
MARGIN = " \t\x1a\udca0"  # with the end of a DOS file, and the no-break space of Windows-1252


def _without_comments(source: Source) -> str:
    """Removes the comments, and keeps the line numbers."""

    def blank(match: re.Match[str]) -> str:
        if match["open"] is not None:
            source.fail(
                source.text.count("\n", 0, match.start()) + 1, "the comment that starts here is never closed"
            )
        return match["quoted"] or "\n" * match[0].count("\n")

    return COMMENTS.sub(blank, source.text.replace("\N{ZERO WIDTH NO-BREAK SPACE}", " "))


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Yields each statement with its first line's number. A statement continues after a backslash, and a rule
    continues to its closing parenthesis."""
    start, parts = 0, list[str]()
    for number, whole in enumerate(text.split("\n"), 1):
        if not (line := re.sub(r"^(\w+)[\s\udca0]", r"\1 ", whole.strip().strip(MARGIN))):
            continue
        if parts and RULE_START.match(line):
            yield start, " ".join(parts)
            parts = []
        start = start if parts else number
        parts.append(line.removesuffix("\\").strip())
        if not line.endswith("\\") and (line.endswith(")") or not RULE_START.match(parts[0].lower())):
            yield start, " ".join(parts)
            parts = []
    if parts:
        yield start, " ".join(parts)


def _header(rule: str) -> str:
    return files.as_windows_1252(rule[: rule.index("(")]).replace("\N{NO-BREAK SPACE}", " ")


class _Reader:
    def __init__(self, source: Source) -> None:
        self.rules: dict[tuple[int, int], Rule] = {}
        self.skipped: list[Skipped] = []
        self.checksums = True
        self.unreadable_tls = UnreadableTls.NOT_DECRYPTED
        self._language: Language | None = None  # as `config language` has set it
        self.variables = Variables(source.variables)
        self._priorities = dict(options.PRIORITIES)
        self._files: set[Path] = set()

    def read(self, source: Source) -> None:
        self._files.add(source.path.resolve())
        statements: list[tuple[int, str, Options | ValueError | None]] = []
        for number, text in _statements(_without_comments(source)):
            if len(self.rules) + len(statements) >= MAX_RULES:
                raise Failure(f"{source.path}:{number}: expected at most {MAX_RULES:,} rules")
            statements.append((number, text, self._split(text)))
        shown = {
            number: language.shown_by(_header(text).split(), found)
            for number, text, found in statements
            if isinstance(found, list)
        }
        of_file, faulty = language.of_file(list(shown.values())), []
        for number, text, found in statements:
            try:
                if isinstance(found, ValueError):
                    raise found
                if found is None:
                    self._read_directive(source, files.as_windows_1252(text))
                else:
                    spoken = self._language or language.of_rule(shown[number], of_file)
                    self._add(f"{source.path}:{number}", text, found, spoken)
            except ValueError as error:
                faulty.append((number, text, error))
            except UnsupportedError as reason:
                self._skip(source, number, text, reason)

        # A publisher's file is not the user's to mend. But if most of it fails, the cause is likely the user's.
        for number, text, fault in faulty:
            if PUBLISHED.match(text) and 2 * len(faulty) <= len(statements):
                self._skip(source, number, text, fault)
            else:
                source.fail(number, fault)

    def _skip(self, source: Source, number: int, text: str, reason: Exception) -> None:
        sid = re.search(r"\bsid\s*:\s*(\d{1,10})", text)
        self.skipped.append(Skipped(f"{source.path}:{number}", sid and int(sid[1]), one_line(reason)))

    @staticmethod
    def _split(text: str) -> Options | ValueError | None:
        """Returns a rule's options, the error in them, or None for a directive."""
        if text.lower().partition(" ")[0] in DIRECTIVES + OTHER_DIRECTIVES:
            return None
        try:
            if len(text) > MAX_RULE_SIZE:
                raise ValueError(f"expected a rule of at most {MAX_RULE_SIZE:,} characters")
            if "(" not in text or not text.endswith(")"):
                raise ValueError("expected a rule: a header, and then options in parentheses")
            return options.split_options(text[text.index("(") + 1 : -1])
        except ValueError as error:
            return error

    def _read_directive(self, source: Source, text: str) -> None:
        word, _, rest = text.partition(" ")
        word, rest = word.lower(), rest.strip()
        if word.endswith("var"):
            if not (match := re.fullmatch(r"\$?(\w+)\s+(.+)", rest)):
                raise ValueError(f"{word}: expected a name and a value")
            self.variables.define(match[1], match[2])
        elif word == "include":
            path = source.path.parent / self.variables.expand(rest).strip("\"'")
            if path.resolve() in self._files or len(self._files) == MAX_FILES:
                raise ValueError(
                    f"include: expected a file that has not been read, and at most {MAX_FILES} of them"
                )
            try:
                included = Source.read(path, source.variables)
            except Failure as failure:
                raise ValueError(f"include: {failure}") from None
            self.read(replace(included, errors=source.errors))
        elif match := re.fullmatch(r"checksum_mode\s*:\s*(all|none|notcp)", rest):
            self.checksums = match[1] == "all"
        elif match := re.fullmatch(r"(?i)language\b[\s:]*(.*)", rest):
            self._language = Language(values.choice(match[1], tuple(one.value for one in Language)))
        elif match := re.fullmatch(r"(?i)unreadable[_-]tls\b[\s:]*(.*?)[\s;]*", rest):
            self.unreadable_tls = UnreadableTls[values.choice(match[1], ("pass", "block")).upper()]
        elif word == "config" and difflib.get_close_matches(
            re.split(r"[\s:]", rest)[0], ["unreadable_tls"], cutoff=0.7
        ):
            raise ValueError("unknown setting; did you mean unreadable_tls?")
        elif match := re.fullmatch(r"classification\s*:\s*([\w-]+)\s*,.*,\s*(\d{1,9})", rest):
            self._priorities[match[1]] = int(match[2])
        else:
            raise UnsupportedError(
                f"{' '.join(text.partition(':')[0].split()[: 1 + (word == 'config')])[:40]} is not supported"
            )

    def _add(self, place: str, text: str, found: Options, spoken: Language | None) -> None:
        rule = read_header(_header(text), place, self.variables, spoken)
        options.read_options(rule, found, spoken, self._priorities)
        other = self.rules.setdefault((rule.generator, rule.sid), rule)
        if other is not rule and other.revision == rule.revision:
            raise ValueError(f"sid {rule.sid} is also at {other.place}, with the same rev")
        older, self.rules[rule.generator, rule.sid] = sorted((other, rule), key=lambda one: one.revision)
        if other is not rule:
            self.skipped.append(Skipped(older.place, older.sid, "another has its sid and a higher rev"))

    def leave_out_unreachable(self) -> None:
        """Removes the rules that need a flowbit which no remaining rule can set."""
        while True:
            settable = {
                bit
                for rule in self.rules.values()
                for verb, bits in rule.flow_bits
                if verb in (FlowBitsVerb.SET, FlowBitsVerb.TOGGLE)
                for bit in bits
            }
            unreachable = [
                key
                for key, rule in self.rules.items()
                for verb, bits in rule.flow_bits
                if (verb == FlowBitsVerb.ALL_SET and not settable.issuperset(bits))
                or (verb == FlowBitsVerb.ANY_SET and settable.isdisjoint(bits))
            ]
            if not unreachable:
                return
            for rule in map(self.rules.pop, dict.fromkeys(unreachable)):
                self.skipped.append(Skipped(rule.place, rule.sid, "it needs a flowbit that no loaded rule sets"))


def _order(rule: Rule) -> tuple[bool, bool, bool]:
    """Pass rules come first, then rules that change a flowbit, then drop rules."""
    return (
        rule.action not in (IdsRuleAction.PASS, IdsRuleAction.PASS_FLOW),
        all(verb < FlowBitsVerb.SET for verb, _ in rule.flow_bits),
        rule.action != IdsRuleAction.DROP,
    )


def compile_rules(source: Source) -> Compiled:
    reader = _Reader(source)
    reader.read(source)
    source.finish()
    reader.leave_out_unreachable()
    rules, sets = sorted(reader.rules.values(), key=_order), SetTable()
    records = [rule.record(sets) for rule in rules]
    body = encode(IdsRules(reader.checksums, sets.record(), records, group_rules(rules)))
    body += encode(reader.unreadable_tls) if reader.unreadable_tls else b""
    warnings = [f"no rule uses ${name}" for name in source.variables if name not in reader.variables.used]
    warnings += [] if rules or reader.unreadable_tls else ["no rule loads, so all passes"]
    return Compiled(
        body, len(rules), tuple(reader.skipped), tuple(warnings), decrypts_tls=bool(reader.unreadable_tls)
    )
