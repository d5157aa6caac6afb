"""A file of rules, a line at a time and a word at a time. Parsers raise ValueError, saying what they expected."""

import difflib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from enclavegw import Failure, files, one_line, values
from enclavegw.wire import limits
from enclavegw.wire.function import RULE_SET_LABEL

MAX_BYTES, MAX_ERRORS = 64 << 20, 20
TYPOGRAPHY = str.maketrans(
    "\N{NO-BREAK SPACE}\udca0\N{EN DASH}\udc96",  # each also as the byte that Windows saves it as
    "  --",
    "\N{ZERO WIDTH NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\x1a",
)

Value = TypeVar("Value")

output = values.whole_number(0, limits.FUNCTION_PORTS - 1)


@dataclass(frozen=True)
class Skipped:
    """A rule that is left out, because the enclave cannot enforce all of it."""

    place: str
    sid: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {f'sid {self.sid}' if self.sid else 'it'} is left out: {self.reason}"


@dataclass(frozen=True)
class Compiled:
    body: bytes = field(repr=False)
    count: int
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()
    transmit_keys: tuple[bytes, ...] = field(default=(), repr=False)
    has_keys: bool = False
    decrypts_tls: bool = False


def nanoseconds(text: str) -> int:
    return int(values.seconds(text, 0.001) * 1e9)


def on_or_off(text: str) -> bool:
    return values.choice(text, ("on", "off", "true", "false", "yes", "no")) in ("on", "true", "yes")


def suggest(word: str, choices: Collection[str]) -> str:
    near = difflib.get_close_matches(word, choices, 1)
    return f"did you mean {near[0]}?" if near else f"expected {' or '.join(choices)}"


class Words:
    """The words of a line, in lower case. A list with commas is one word. No error shows a word that could be a
    key."""

    def __init__(self, line: str) -> None:
        self._words = ",".join(map(str.strip, line.lower().rstrip("; \t").split(","))).split()[::-1]

    def __bool__(self) -> bool:
        return bool(self._words)

    def peek(self) -> str:
        return self._words[-1] if self._words else ""

    def accept(self, *choices: str) -> str:
        return self._words.pop() if self.peek() in choices else ""

    def choose(self, *choices: str) -> str:
        word = self.accept(*choices)
        if not word:
            shown = f"{self.peek()!r} is unknown here; " if 0 < len(self.peek()) < 24 else ""
            raise ValueError(shown + suggest(self.peek(), choices))
        return word

    def take(self, name: str, parse: Callable[[str], Value]) -> Value:
        try:
            if not self._words:
                raise ValueError("it is missing")
            return parse(self._words.pop())
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def options(self, *choices: str) -> Iterator[str]:
        """Yields the keywords up to the end of the line, in any order and each once. The caller takes their
        values."""
        seen = set()
        while self._words:
            if not choices:
                raise ValueError("expected the end of the line")
            if (word := self.choose(*choices)) in seen:
                raise ValueError(f"{word}: it is given twice")
            seen.add(word)
            yield word

    def end(self) -> None:
        list(self.options())


@dataclass
class Source:
    path: Path
    text: str = field(repr=False)
    variables: Mapping[str, str]
    errors: list[str] = field(default_factory=list)
    chained: bool = False

    @classmethod
    def read(cls, path: Path, variables: Mapping[str, str]) -> "Source":
        try:
            data = files.read_bytes(path, MAX_BYTES)
            if data.startswith(RULE_SET_LABEL):
                raise Failure(f"{path} is signed already; expected the text that it was made from")
            if not (text := files.decode(data)).strip():  # as a failed download leaves it
                raise Failure(f"{path} is empty; if you mean to have no rules, say so in a # comment")
            return cls(path, text, variables)
        except ValueError as error:
            raise Failure(str(error) if str(path) in str(error) else f"{path}: {error}") from None

    def output(self, text: str) -> int:
        if self.chained and output(text) != 0:
            raise ValueError("expected 0, since a stage of a chain has no other")
        return output(text)

    def fail(self, line: int, message: object) -> None:
        self.errors.append(f"{self.path}:{line}: {one_line(message)}")
        if len(self.errors) >= MAX_ERRORS:
            raise Failure("\n".join([*self.errors, "and perhaps more"]))

    def finish(self) -> None:
        if self.errors:
            raise Failure("\n".join(self.errors))

    def lines(self, most: int) -> Iterator[tuple[int, str]]:
        """Yields each line that is not blank, with its number and without its comment."""
        count = 0
        for number, line in enumerate(files.as_windows_1252(self.text).translate(TYPOGRAPHY).split("\n"), 1):
            if text := line.partition("#")[0].strip():
                if (count := count + 1) > most:
                    raise Failure(f"{self.path}:{number}: expected at most {most:,} rules")
                yield number, text

    def each(self, read: Callable[[int, Words], None], most: int) -> int:
        """Calls `read` for each line, and returns their count. After an error in one line, the rest are still
        read."""
        count = 0
        for number, text in self.lines(most):
            count += 1
            try:
                read(number, Words(text))
            except ValueError as error:
                self.fail(number, error)
        return count
