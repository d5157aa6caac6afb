"""A graph's elements and connections. The drivers' own tools expand it, so only their flat form is read here."""

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from enclavegw import Failure, as_failure, files
from enclavegw.installation import Driver
from enclavegw.router import router_environment

TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|/\*.*?\*/|^\#[^\n]*)|"(?:\\.|[^"\\])*"|'[^']*'|::|->|\[\d+\]|[\w@]+(?:/[\w@]+)*|.""",
    re.DOTALL | re.MULTILINE,
)
NAMED_PATH = re.compile(r"""(\brequire\s*\(\s*library\s+|\b(?:RULES|IMAGES)[ \t]+)("[^"\n]*"|'[^'\n]*'|[^\s,)]+)""")
MAX_ERRORS = 5


@dataclass
class FlatGraph:
    classes: dict[str, str] = field(default_factory=dict)  # by element
    first_arguments: dict[str, str] = field(default_factory=dict)  # no others, since they may be keys
    connections: list[tuple[str, int, int, str]] = field(default_factory=list)

    def of_class(self, *names: str) -> list[str]:
        return [element for element, its in self.classes.items() if its in names]

    def _add_statement(self, words: list[str], first_argument: str) -> None:
        if words[1:2] == ["::"]:
            self.classes[words[0]], self.first_arguments[words[0]] = words[2], first_argument
            return
        last, ports, arrived = "", [0, 0], False
        for word in words:
            if word == "->":
                arrived = True
            elif word.startswith("["):
                ports[arrived] = int(word[1:-1])
            else:
                if arrived:
                    self.connections.append((last, ports[0], ports[1], word))
                last, ports, arrived = word, [0, 0], False


def parse(flat: str) -> FlatGraph:
    graph, words, first_argument, depth = FlatGraph(), list[str](), "", 0
    for token in (match[0] for match in TOKEN.finditer(flat) if not match["skip"]):
        if token in ("(", ")"):
            depth += 1 if token == "(" else -1
        elif depth:
            first_argument = token if first_argument in ("", "ENCLAVE") else first_argument
        elif token == ";":
            graph._add_statement(words, first_argument)
            words, first_argument = [], ""
        else:
            words.append(token)
    return graph


def read_text(path: Path) -> str:
    """Reads a graph. A library, RULES or IMAGES beside it gets its full path, since the router runs elsewhere."""

    def with_full_path(found: re.Match[str]) -> str:
        beside = path.absolute().parent / (name := found[2].strip("\"'"))
        return f'{found[1]}"\\<{bytes(beside).hex()}>"' if name and beside.exists() else found[0]

    with as_failure(ValueError):
        return NAMED_PATH.sub(with_full_path, files.as_windows_1252(files.decode(files.read_bytes(path))))


def expand(text: str, driver: Driver, name: str) -> FlatGraph:
    """Flattens a graph without opening a port or loading an enclave. `name` appears in errors."""
    fastclick = driver.name == "fastclick"
    command = [driver.program.with_name("click-flatten")] if fastclick else [driver.program, Path("--flatten")]
    result = subprocess.run(
        command,
        input=text,
        env=router_environment(driver),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
    )
    if result.returncode != 0:
        errors = result.stderr.removeprefix("miniclick: ").replace("<stdin>", name).splitlines()
        raise Failure("\n".join(errors[:MAX_ERRORS]))
    return parse(result.stdout)
