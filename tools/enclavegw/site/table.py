"""One table of a TOML file. Its errors give the file, the line and the key."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from enclavegw import Failure
from enclavegw.site import files

Value = TypeVar("Value")
Default = TypeVar("Default")

ELSEWHERE = {  # what other gateways call our keys
    **dict.fromkeys(("remote_addrs", "right", "remote", "endpoint"), "peer"),
    **dict.fromkeys(("local_ts", "leftsubnet"), "local_subnets"),
    **dict.fromkeys(("remote_ts", "rightsubnet"), "remote_subnets"),
    **dict.fromkeys(("psk", "secret"), "psk_file"),
    "proposals": "ike",
    "esp_proposals": "esp",
}
MOST_KEY_PARTS = 64  # the standard parser's time and memory grow with their square
LONG_KEY = re.compile(
    rf"""(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MOST_KEY_PARTS}}}""",
    re.MULTILINE,
)


def _line_of(text: str, names: tuple[str, ...]) -> int:
    """Of that key, or else of the nearest table around it. The standard parser keeps no positions."""
    table: tuple[str, ...] = ()
    best, best_length = 1, 0
    for number, line in enumerate(text.split("\n"), 1):
        match = re.match(r"\s*(?:\[([^\]=]+)\]\s*(?:#|$)|([^#=\[]+)=)", line)
        if match is None:
            continue
        parts = tuple(part.strip("\"'") for part in re.findall(r"\"[^\"]*\"|'[^']*'|[^.\s]+", match[1] or match[2]))
        table, here = (parts, parts) if match[1] else (table, table + parts)
        shared = min(len(here), len(names))
        if [part.lower() for part in here[:shared]] == [
            name.lower() for name in names[:shared]
        ] and shared > best_length:
            best, best_length = number, shared
    return best


def _place_syntax_error(path: Path, text: str, error: str) -> str:
    """The standard parser gives its line only in its message. The advice follows from that line."""
    match = re.fullmatch(r"(.*) \(at line (\d+), column \d+\)", error)
    if match is None:
        return f"{path}: {error}"
    value = text.split("\n")[int(match[2]) - 1].partition("=")[2].lstrip(" \t[")
    advice = ""
    if value.startswith('"') and "\\" in value:
        advice = "; write a path with / or in single quotes"
    elif value and not value.startswith(('"', "'", "{")):
        advice = "; text needs plain double quotes"
    return f"{path}:{match[2]}: {match[1]}{advice}"


class Table:
    def __init__(self, path: Path, text: str, names: tuple[str, ...], items: dict[str, Any]) -> None:
        self.path, self._text, self._names, self._items = path, text, names, items

    @classmethod
    def read(cls, path: Path) -> "Table":
        try:
            text = files.decode(files.read_bytes(path)).replace("\N{NO-BREAK SPACE}", " ")  # as web pages have
        except ValueError as error:
            raise Failure(str(error) if str(path) in str(error) else f"{path}: {error}") from None
        try:
            if LONG_KEY.search(text):
                raise Failure(f"{path}: expected at most {MOST_KEY_PARTS} parts in a dotted key")
            return cls(path, text, (), tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise Failure(_place_syntax_error(path, text, str(error))) from None
        except RecursionError:
            raise Failure(f"{path}: its values are nested too deeply") from None
        except ValueError:  # Python's limit on the digits of an int
            raise Failure(f"{path}: a number in it is too long") from None

    def place(self, key: str | None = None) -> str:
        names = self._names if key is None else (*self._names, key)
        shown = ".".join(name if name.isprintable() else repr(name) for name in names)
        return f"{self.path}:{_line_of(self._text, names)}: {shown}"

    def fail(self, key: str | None, message: str) -> NoReturn:
        raise Failure(f"{self.place(key)}: {message}")

    def allow(self, *keys: str) -> None:
        """From here on, keys are in lower case."""
        items = {}
        for key, value in self._items.items():
            name = key.lower().replace("-", "_")
            if name not in keys:
                near = (
                    [ELSEWHERE[name]] if ELSEWHERE.get(name) in keys else difflib.get_close_matches(name, keys, 1)
                )
                self.fail(
                    key,
                    f"unknown key; did you mean {near[0]}?" if near else f"unknown key; expected {', '.join(keys)}",
                )
            if name in items:
                self.fail(key, "it is given twice")
            items[name] = value
        self._items = items

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def need(self, key: str, parse: Callable[[Any], Value]) -> Value:
        if key not in self._items:
            self.fail(key, "it is missing")
        try:
            return parse(self._items[key])
        except ValueError as error:
            self.fail(key, str(error))

    def get(self, key: str, parse: Callable[[Any], Value], default: Default) -> Value | Default:
        return self.need(key, parse) if key in self._items else default

    def named(self, key: str, most: int) -> Iterator[tuple[str, "Table"]]:
        """Each [key.NAME]."""
        if key not in self._items:
            return
        tables = self.table(key)
        if len(tables._items) > most:
            tables.fail(None, f"expected at most {most}, each as [{key}.NAME]")
        for name in tables:
            if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII) or not isinstance(tables._items[name], dict):
                tables.fail(
                    name, f"expected [{key}.NAME], with a name of up to 64 letters, digits, dots and dashes"
                )
            yield name, tables.table(name)

    def table(self, key: str) -> "Table":
        def as_table(value: object) -> "Table":
            if not isinstance(value, dict):
                raise ValueError(f"expected a table, such as [{'.'.join((*self._names, key))}]")
            return Table(self.path, self._text, (*self._names, key), value)

        return self.need(key, as_table)
