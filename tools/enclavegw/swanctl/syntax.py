"""The syntax of swanctl.conf, as strongswan.conf(5) gives it: sections, values, includes and references."""

import glob
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from enclavegw import Failure, as_failure, files

MAX_DEPTH, MAX_FILES, MAX_SETTINGS = 16, 20_000, 2_000_000
NAME = r"[^\s#{}:.,=\"]+"
QUOTED = r'"(?:\\.|[^"\\])*"'
STATEMENT = re.compile(
    rf"""(?P<blank>\s+|\#[^\n]*)
      | include[ \t]+(?P<include>{QUOTED}|[^\s#}}=]+)
      | (?P<key>{NAME})[ \t]*=(?P<value>(?:{QUOTED}|[^#}}"\n])*)
      | (?P<section>{NAME})\s*+(?::(?P<references>[^{{}}=#]*+))?(?>\#[^\n]*\s*)*+\{{
      | (?P<end>\}})""",
    re.VERBOSE | re.DOTALL,
)
ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\n": ""}


class Source(NamedTuple):
    """A setting as its file has it, which may be in another format."""

    key: str
    value: str = ""
    place: str = ""  # the file and the line


@dataclass
class Section:
    values: dict[str, str] = field(default_factory=dict)
    sections: dict[str, "Section"] = field(default_factory=dict)
    references: list[str] = field(default_factory=list)
    sources: dict[str, Source] = field(default_factory=dict)  # by key
    title: str = ""  # what another format calls it
    notes: list[str] = field(default_factory=list)  # what the translation from that format has lost


def read_text(path: Path) -> tuple[str, str]:
    """Returns the text, and then the text with its exact bytes for secrets and paths. Both have one length."""
    with as_failure(ValueError):
        return files.as_windows_1252(exact := files.decode(files.read_bytes(path))), exact


def unquoted(text: str) -> str:
    return " ".join(
        re.sub(r"\\(.)", lambda it: ESCAPES.get(it[1], it[1]), word[1:-1], flags=re.DOTALL)
        if word[0] == '"'
        else word
        for word in re.findall(rf'{QUOTED}|[^\s"]+', text, re.DOTALL | re.ASCII)
    )


class _Reader:
    def __init__(self, notes: list[str]) -> None:
        self._notes = notes
        self.root, self._files, self._settings = Section(), 0, 0

    def read(self, path: Path, into: Section, depth: int) -> None:
        """No error shows the file's text, which may be a secret."""
        self._files += 1
        if self._files > MAX_FILES:
            raise Failure(f"{path}: expected at most {MAX_FILES} included files")
        text, exact = read_text(path)
        open_sections, at, line = [into], 0, 1
        while at < len(text):
            found = STATEMENT.match(text, at)
            too_deep = depth + len(open_sections) > MAX_DEPTH
            if found is None or too_deep or (found["end"] and len(open_sections) == 1):
                cause = (
                    f"sections or includes are nested too deeply: the most is {MAX_DEPTH}"
                    if too_deep
                    else "expected `key = value`, `name {` or its `}`"
                )
                raise Failure(f"{path}:{line}: {cause}")
            at, section = found.end(), open_sections[-1]
            if found["key"]:
                value = exact[slice(*found.span("value"))] if found["key"] == "secret" else found["value"]
                section.values[found["key"]] = unquoted(value)
                section.sources[found["key"]] = Source(found["key"], section.values[found["key"]], f"{path}:{line}")
            elif found["section"]:
                open_sections.append(section.sections.setdefault(found["section"], Section()))
                open_sections[-1].references += (found["references"] or "").replace(",", " ").split()
            elif found["end"]:
                open_sections.pop()
            elif found["include"]:
                pattern = unquoted(exact[slice(*found.span("include"))])
                if not (names := sorted(glob.glob(pattern, root_dir=path.parent))):
                    self._notes.append(f"include {pattern}: there is no such file")
                for name in names:
                    self.read(path.parent / name, section, depth + len(open_sections))
            line += found[0].count("\n")
        if len(open_sections) > 1:
            raise Failure(f"{path}:{line}: a `}}` is missing at the end")

    def resolved(self, layers: list[Section], depth: int) -> Section:
        """Merges the sections and those that they refer to. The first that has a setting supplies it."""
        every: dict[int, Section] = {}
        waiting = layers[::-1]
        while waiting:
            if id(layer := waiting.pop()) not in every:
                every[id(layer)] = layer
                waiting += map(self._named, layer.references[::-1])
        sources: dict[str, Source] = {}
        parts: dict[str, list[Section]] = {}
        for layer in every.values():
            sources |= {key: source for key, source in layer.sources.items() if key not in sources}
            for name, section in layer.sections.items():
                parts.setdefault(name, []).append(section)
        self._settings += len(sources) + len(every)
        if depth > MAX_DEPTH or self._settings > MAX_SETTINGS:
            raise Failure("its references lead in a circle, or to too many settings")
        return Section(
            {key: source.value for key, source in sources.items() if source.value},
            {name: self.resolved(some, depth + 1) for name, some in parts.items()},
            sources=sources,
        )

    def _named(self, reference: str) -> Section:
        section = self.root
        for name in reference.split("."):
            if name not in section.sections:
                raise Failure(f"there is no section {reference!r}, to which another refers")
            section = section.sections[name]
        return section


def read(path: Path, notes: list[str]) -> Section:
    reader = _Reader(notes)
    reader.read(path, reader.root, 0)
    with as_failure(Failure, f"{path}: "):
        return reader.resolved([reader.root], 0)


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def to_text(content: dict[str, object], indent: str = "") -> str:
    return "".join(
        f"{indent}{key} {{\n{to_text(value, indent + '    ')}{indent}}}\n"
        if isinstance(value, dict)
        else f"{indent}{key} = {value}\n"
        for key, value in content.items()
        if value is not None
    )
