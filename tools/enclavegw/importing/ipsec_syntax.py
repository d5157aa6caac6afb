"""The syntax of ipsec.conf and ipsec.secrets, which strongSwan's starter and libreswan share. No error shows the
file's text, which may be a secret."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from enclavegw import Failure, files
from enclavegw.importing.secrets import literal
from enclavegw.swanctl import syntax
from enclavegw.swanctl.syntax import MAX_DEPTH, MAX_FILES, MAX_SETTINGS, Section, Source

MAX_LINE, MAX_LINES = 8192, 500_000
HEADER = re.compile(r'(?:(conn|ca)\s++("[^"]*+"|[^\s#="]++)|(config)\s++(setup))\s*+(?:#.*)?')
SETTING = re.compile(r'([\w-]++)\s*+=((?>"(?>\\.|[^"\\])*+"|@#|[^"#])*+)(?:#.*)?')
INCLUDE = re.compile(r'include\s++("[^"]*+"|[^\s#=]++)\s*+(?:#.*)?')
VERSION = re.compile(r"version\s++[\d.]++\s*+(?:#.*)?")
SECRET_KIND = re.compile(
    r":\s*+(PSK|PPKS?|RSA|ECDSA|PKCS8|BLISS|P12|EAP|NTLM|XAUTH|PIN)(?![^\s\"'])", re.IGNORECASE
)
WORD = re.compile(r""""([^"]*+)"|'([^']*+)'|(\S++)""", re.ASCII)
SYNONYMS = {
    **dict.fromkeys(("keylife", "salifetime", "ipsec-lifetime"), "lifetime"),
    **dict.fromkeys(("forceencaps", "encapsulation"), "encap"),
    "ike-lifetime": "ikelifetime",
    "phase2alg": "esp",
    "ipsec-max-bytes": "lifebytes",
    "ipsec-max-packets": "lifepackets",
    **{f"{side}{word}": f"{side}subnet" for side in ("left", "right") for word in ("subnets", "subnetwithin")},
}

Block = dict[str, Source]  # by the key's usual name


def _lines(path: Path, notes: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the place and the exact text of each line that says something, and follows includes."""
    opened = count = 0

    def of_file(path: Path, depth: int) -> Iterator[tuple[str, str]]:
        nonlocal opened, count
        opened += 1
        lines = syntax.read_text(path)[1].split("\n")
        if (count := count + len(lines)) > MAX_LINES:
            raise Failure(f"{path}: expected at most {MAX_LINES} lines, with those of included files")
        for number, exact in enumerate(lines, 1):
            place, line = f"{path}:{number}", exact.lstrip(" \t\xa0\udca0").rstrip(" \t")
            if not line or line.startswith("#"):
                continue
            if len(line) > MAX_LINE:
                raise Failure(f"{place}: expected at most {MAX_LINE} characters in a line")
            if not (found := INCLUDE.fullmatch(line)):
                yield place, line
                continue
            if not (names := sorted(glob.glob(found[1].strip('"'), root_dir=path.parent))):
                notes.append(f"include {found[1]}: there is no such file")
            for name in names:
                if depth == MAX_DEPTH or opened > MAX_FILES:
                    raise Failure(f"{place}: expected at most {MAX_FILES} included files, nested {MAX_DEPTH} deep")
                yield from of_file(path.parent / name, depth + 1)

    return of_file(path, 0)


@dataclass
class _Written:
    settings: Block = field(default_factory=dict)
    also: list[Source] = field(default_factory=list)


class Conf:
    def __init__(self, path: Path, notes: list[str]) -> None:
        self._sections: dict[tuple[str, str], _Written] = {}
        self._resolved: dict[tuple[str, str], Block] = {}
        self._settings = 0
        self.templates: set[str] = set()  # the conns that others name in `also`
        self.has_version = False
        section = None
        for place, exact in _lines(path, notes):
            line = files.as_windows_1252(exact).strip()
            if header := HEADER.fullmatch(line):
                name = header[1] or header[3], (header[2] or header[4]).strip('"')
                section = self._sections.setdefault(name, _Written())
            elif VERSION.fullmatch(line):
                self.has_version = True
            elif section and (setting := SETTING.fullmatch(line)):
                source = Source(setting[1], syntax.unquoted(setting[2]), place)
                if (key := source.key.lower()) == "also":
                    section.also += [source._replace(value=one) for one in source.value.replace(",", " ").split()]
                else:
                    section.settings[SYNONYMS.get(key, key)] = source
            elif line:
                raise Failure(f"{place}: expected `conn NAME`, or under it `key=value` with any quotes closed")

    def _with_also(self, kind: str, name: str, depth: int) -> Block:
        if (kind, name) not in self._resolved:
            section, block = self._sections.get((kind, name), _Written()), Block()
            for also in section.also:
                if (kind, also.value) not in self._sections:
                    raise Failure(f"{also.place}: there is no {kind} {also.value}, which `also` names")
                if depth == MAX_DEPTH:
                    raise Failure(f"{also.place}: `also` leads in a circle, or more than {MAX_DEPTH} deep")
                self.templates.add(also.value)
                block |= self._counted(self._with_also(kind, also.value, depth + 1))
            self._resolved[kind, name] = block | section.settings
        return self._resolved[kind, name]

    def _counted(self, block: Block) -> Block:
        self._settings += len(block)
        if self._settings > MAX_SETTINGS:
            place = next(iter(block.values())).place
            raise Failure(f"{place}: expected at most {MAX_SETTINGS} settings, with those that conns inherit")
        return block

    def sections(self, kind: str) -> dict[str, Block]:
        """Returns each section with all that it inherits. An empty value takes an inherited one away."""
        default = self._with_also(kind, "%default", 0)
        names = [name for its_kind, name in self._sections if its_kind == kind and name != "%default"]
        blocks = {name: self._counted(default | self._with_also(kind, name, 0)) for name in names}
        return {name: {key: one for key, one in block.items() if one.value} for name, block in blocks.items()}


def _words(text: str) -> list[tuple[str, bool]]:
    """Returns the words before any comment, each with whether it is in quotes."""
    words = []
    for found in WORD.finditer(text):
        if found[3] and found[3].startswith("#"):
            break
        words.append((found[found.lastindex or 0], not found[3]))
    return words


def _secret(place: str, owners: str, kind: str, rest: str) -> tuple[str, dict[str, str]]:
    """Returns the kind and the settings that swanctl.conf has for an entry."""
    words = _words(rest)
    if kind in ("RSA", "ECDSA", "PKCS8"):
        return "private", {"file": words[0][0]} if words else {}
    if kind not in ("PSK", "PPK", "PPKS"):
        return "other", {}
    names = [files.as_windows_1252(word) for word, _ in _words(owners)]
    if kind == "PPKS" and words:
        names = [files.as_windows_1252(words.pop(0)[0])]
    if len(words) != 1 or (not words[0][1] and words[0][0][0] in "\"'") or not words[0][0]:
        raise Failure(f"{place}: expected one key after {kind}, in double quotes or as 0x and hex digits")
    secret, in_quotes = words[0]
    settings = {f"id{number}": name for number, name in enumerate(names)}
    return "ike" if kind == "PSK" else "ppk", settings | {"secret": literal(secret) if in_quotes else secret}


def read_secrets(path: Path, notes: list[str]) -> Section:
    """An entry is `OWNERS : KIND SECRET`, and may go on over several lines."""
    secrets, entry, start, in_key = Section(), "", "", False
    for place, line in _lines(path, notes):
        if in_key:  # a raw RSA key of Openswan's
            in_key = not line.endswith("}")
            continue
        if entry and (found := SECRET_KIND.search(line)) and found.start() and not entry.endswith(":"):
            break
        entry, start = f"{entry} {line}".lstrip(" "), start if entry else place
        if len(entry) > MAX_LINE:
            break
        if (found := SECRET_KIND.search(entry)) and (rest := entry[found.end() :].strip(" \t")):
            kind, settings = _secret(start, entry[: found.start()], found[1].upper(), rest)
            secrets.sections[f"{kind}{len(secrets.sections)}"] = Section(settings, title=f"the secret at {start}")
            entry, in_key = "", rest.startswith("{") and not rest.endswith("}")
    if entry:
        raise Failure(f'{start}: expected a line such as `192.0.2.1 192.0.2.9 : PSK "key"`')
    return secrets
