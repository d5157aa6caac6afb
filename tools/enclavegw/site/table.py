"""One table of a TOML file. Its errors and warnings give the file, the line and the key."""

import difflib
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from enclavegw import Failure, files
from enclavegw.site import toml_parts
from enclavegw.site.declaration import Section

Value = TypeVar("Value")

MAX_WARNINGS = 20
MAX_KEY_PARTS = 64  # the standard parser's time and memory grow with their square
LONG_KEY = re.compile(
    rf"""(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"(?>[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_KEY_PARTS}}}""",
    re.MULTILINE,
)


def _line_of(text: str, names: tuple[str, ...]) -> int:
    """Finds the line of a key, or else of the nearest table around it. tomllib keeps no positions."""
    table: tuple[str, ...] = ()
    best, best_length = 1, 0
    for number, line in enumerate(text.split("\n"), 1):
        match = re.match(r"\s*(?:\[([^\]=]+)\]\s*(?:#|$)|([^#=\[]+)=)", line)
        if match is None:
            continue
        parts = tuple(part.strip("\"'") for part in re.findall(r"\"[^\"]*\"|'[^']*'|[^.\s]+", match[1] or match[2]))
        table, here = (parts, parts) if match[1] else (table, table + parts)
        shared = min(len(here), len(names))
        if shared > best_length and all(here[at].lower() == names[at].lower() for at in range(shared)):
            best, best_length = number, shared
    return best


def _place_syntax_error(path: Path, text: str, error: str) -> str:
    """Rewrites tomllib's message as FILE:LINE, with advice that depends on the line's text."""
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


def _normalised(key: str) -> str:
    return key.lower().replace("-", "_")


@cache
def _field_names(model: type) -> frozenset[str]:
    return frozenset(field.name for field in fields(model))


class Table:
    def __init__(
        self, path: Path, text: str, names: tuple[str, ...], items: dict[str, Any], warnings: dict[object, str]
    ) -> None:
        self.path, self._text, self._names, self._items = path, text, names, items
        self.warnings = warnings  # of the whole file, by subject
        self._section = Section("")
        self._adopted: dict[str, tuple[str, ...]] = {}  # for a key from another table, that table's names

    @classmethod
    def read(cls, path: Path) -> "Table":
        try:
            text = files.as_windows_1252(files.decode(files.read_bytes(path))).replace("\N{NO-BREAK SPACE}", " ")
        except ValueError as error:
            raise Failure(str(error) if str(path) in str(error) else f"{path}: {error}") from None
        try:
            if LONG_KEY.search(text):
                raise Failure(f"{path}: expected at most {MAX_KEY_PARTS} parts in a dotted key")
            return cls(path, text, (), toml_parts.parse(text), {})
        except tomllib.TOMLDecodeError as error:
            raise Failure(_place_syntax_error(path, text, str(error))) from None
        except RecursionError:
            raise Failure(f"{path}: its values are nested too deeply") from None
        except ValueError:  # Python's limit on the digits of an int
            raise Failure(f"{path}: a number in it is too long") from None

    def part(self, inner: "Table", kept: Mapping[str, Iterable[str]]) -> "Table":
        """Returns a copy that also has the keys of `inner`, and has warnings of its own. Of each table in `kept`,
        the copy has only the listed keys. Errors still give each key's place in the file."""
        chosen = {key: {name: self._items[key][name] for name in names} for key, names in kept.items()}
        part = Table(self.path, self._text, self._names, self._items | inner._items | chosen, {})
        part._adopted = dict.fromkeys(inner, inner._names)
        return part

    def _names_of(self, key: str) -> tuple[str, ...]:
        return (*self._adopted.get(key, self._names), key)

    def place(self, key: str | None = None) -> str:
        names = self._names if key is None else self._names_of(key)
        shown = ".".join(name if name.isprintable() else repr(name) for name in names)
        return f"{self.path}:{_line_of(self._text, names)}: {shown}"

    def fail(self, key: str | None, message: str) -> NoReturn:
        raise Failure(f"{self.place(key)}: {message}")

    def warn(self, key: str, message: str, about: object) -> None:
        """A file gets one warning about each subject, up to a limit."""
        if about not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings[about] = f"{self.place(key)}: {message}"

    def check_version(self, expected: int) -> None:
        if "version" in self and self.need("version", str).strip() != str(expected):
            self.fail("version", f"expected {expected}; the file is for a later release")

    def allow(self, *keys: str) -> None:
        """Refuses any other key, and respells the table's keys in lower case with underscores."""
        items = {}
        for key, value in self._items.items():
            if (name := _normalised(key)) not in keys:
                alias = self._section.aliases.get(name)
                near = [alias] if alias else difflib.get_close_matches(name, keys, 1)
                advice = f"did you mean {near[0]}?" if near else f"expected {', '.join(keys)}"
                self.fail(key, f"unknown key; {advice}")
            if name in items:
                self.fail(key, "it is given twice")
            items[name] = value
        self._items = items

    def declared(self, section: Section, strict: bool = True) -> "Table":
        """Gives the table its keys' declarations, and returns it. If `strict`, it refuses undeclared keys."""
        self._section = section
        self.allow(*(section.keys if strict else map(_normalised, self)))
        return self

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def need(self, key: str, parse: Callable[[Any], Value]) -> Value:
        """Parses a key that must be there, whatever its declaration says."""
        if key not in self._items:
            self.fail(key, "it is missing")
        try:
            return parse(self._items[key])
        except ValueError as error:
            self.fail(key, str(error))

    def __getitem__(self, name: str) -> Any:
        """Returns a declared key's value, or its default."""
        key = self._section.keys[name]
        return self.need(name, key.type.parse) if name in self._items or key.required else key.default

    def get(self, name: str, default: object) -> Any:
        """Returns the value of a declared key whose default depends on other keys."""
        return self[name] if name in self._items else default

    def load(self, name: str, convert: Callable[[Any], Value]) -> Value:
        """Passes a declared key's value to `convert`, and reports a ValueError from that at the key."""
        return self.need(name, lambda value: convert(self._section.keys[name].type.parse(value)))

    def build(self, model: type[Value], /, **given: object) -> Value:
        """Makes a dataclass. Each field that is not given gets the value of the declared key with its name."""
        names = _field_names(model) - given.keys()  # type: ignore[arg-type]
        return model(**given, **{name: self[name] for name in self._section.keys if name in names})

    def table(self, key: str, required: bool = True) -> "Table":
        """A table that is not required, and is absent, reads as an empty one."""

        def as_table(value: object) -> "Table":
            if not isinstance(value, dict):
                raise ValueError(f"expected a table, such as [{'.'.join(self._names_of(key))}]")
            return Table(self.path, self._text, self._names_of(key), value, self.warnings)

        return self.need(key, as_table) if required or key in self._items else as_table({})

    def named(self, section: Section, strict: bool = True) -> Iterator[tuple[str, "Table"]]:
        """Yields each [section.NAME], with its name."""
        tables, form = self.table(section.name, required=False), f"[{'.'.join(self._names_of(section.name))}.NAME]"
        if len(tables._items) > section.most:
            tables.fail(None, f"expected at most {section.most}, each as {form}")
        for name in tables:
            if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII) or not isinstance(tables._items[name], dict):
                tables.fail(name, f"expected {form}, with a name of up to 64 letters, digits, dots and dashes")
            yield name, tables.table(name).declared(section, strict)
