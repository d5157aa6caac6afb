"""Makes the element reference from the elements' headers, and the manual pages from those and from --help."""

import argparse
import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = {"ikeagent": "the IKEv2 agent of enclavegw", "miniclick": "run a Click graph without FastClick"}

Sections = list[tuple[str, str, str]]  # each its letter, the rest of its line, and its text


def elements() -> dict[str, Sections]:
    found = {}
    for header in sorted((ROOT / "elements").rglob("*.hh"), key=lambda path: path.name):
        if page := re.search(r"^/\*\n(=c\n.*?)^\*/", header.read_text(), re.DOTALL | re.MULTILINE):
            parts = re.split(r"^=([cdehas])(?: +(.*))?$", page[1], flags=re.MULTILINE)[1:]
            sections = [
                (parts[at], parts[at + 1] or "", parts[at + 2].strip("\n")) for at in range(0, len(parts), 3)
            ]
            found[sections[0][2].partition("(")[0]] = sections
    return found


def _markdown(text: str) -> str:
    text = re.sub(r"^=(over.*|back)\n*", "", text, flags=re.MULTILINE)
    text = re.sub(r"^=item (.*)\n\n", r"- **\1**: ", text, flags=re.MULTILINE)
    return re.sub(r"I<(.*?)>", r"\1", re.sub(r"C<(.*?)>", r"`\1`", text, flags=re.DOTALL)).strip()


def reference() -> str:
    lines = [
        "# Element reference",
        "",
        "An element is one packet-processing step in a Click graph. This page lists the elements that enclavegw",
        "adds to Click. [Running and hot-swapping graphs](graphs.md) explains how to run a graph of your own.",
        "The [glossary](glossary.md) defines the terms.",
        "",
        "Each entry starts with the element's arguments. Arguments in square brackets are optional. An argument",
        'after the word "keywords" is written with its name, as in `EnclaveESP(BACKEND soft)`.',
        "",
        "A handler is a named value or command of a running element. For an element named `esp`,",
        "`enclavegw read esp.sas` reads a handler, and `enclavegw write esp.delete_sa SPI 0x1002` writes one.",
        "",
        "`scripts/manual.py` generates this page from the comments in the headers in `elements/`.",
    ]
    for name, sections in elements().items():
        of = {letter: text for letter, _, text in sections}
        lines += ["", f"## {name}", "", f"`{_markdown(of['c'])}` {of['s']}.", "", _markdown(of["d"])]
        lines += ["", "```", of["e"], "```"] if "e" in of else []
        if handlers := [(rest.split(), text) for letter, rest, text in sections if letter == "h"]:
            lines += ["", "| Handler | Access | Meaning |", "|---|---|---|"]
            lines += [
                f"| `{words[0]}` | {words[1]} | {' '.join(_markdown(text).split())} |" for words, text in handlers
            ]
    return "\n".join(lines) + "\n"


def _pod(name: str, sections: Sections) -> str:
    of = {letter: rest if letter == "a" else text for letter, rest, text in sections}
    handlers = "".join(f"=item {rest}\n\n{text}\n\n" for letter, rest, text in sections if letter == "h")
    parts = {
        "NAME": f"{name} - {of['s']}",
        "SYNOPSIS": of["c"],
        "DESCRIPTION": of["d"],
        "EXAMPLES": of.get("e"),
        "HANDLERS": handlers and f"=over 8\n\n{handlers}=back",
        "SEE ALSO": of.get("a"),
    }
    return "".join(f"=head1 {title}\n\n{text}\n\n" for title, text in parts.items() if text)


def _run(*command: str, given: str = "") -> str:
    environment = os.environ | {"PATH": f"{ROOT / 'build/bin'}:{os.environ['PATH']}", "COLUMNS": "1000"}
    return subprocess.run(
        command, input=given, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def _command_page(command: str, summary: str, version: str) -> str:
    """help2man finds a section by its heading, and takes its first word for the page's name."""
    name = command.replace(" ", "-")
    spell = (
        r"s/^(usage|options|examples):/\u\1:/; s/^  (enclavegw )/$ \1/;"
        r"s/^positional arguments:/*Arguments*/; s/^commands:/*Commands*/"
    )
    page = _run(
        *("help2man", "--no-info", f"--name={summary}", f"--version-string={version}", "--source=enclavegw"),
        *(f"--help-option=--help | sed -E '{spell}'", command),
    )
    page = re.sub(r'(?m)^\.TH [^"]*', f".TH {name.upper()} ", page)
    return re.sub(r"(?m)^(\.SH NAME\n).*? \\- ", rf"\1{name} \\- ", page)


def write_pages(folder: Path) -> None:
    version = _run("enclavegw", "--version").split()[-1]
    listed = re.findall(r"^    (\w\S*)\s+(.*)", _run("enclavegw", "--help").partition("examples:")[0], re.MULTILINE)
    commands = {"enclavegw": "a site-to-site IPsec gateway in SGX enclaves"} | PROGRAMS
    commands |= {f"enclavegw {name}": summary for name, summary in listed}
    pages = {
        f"man1/{one.replace(' ', '-')}.1": _command_page(one, summary, version) for one, summary in commands.items()
    }
    for name, sections in elements().items():
        options = (f"--name={name}", "--section=7", "--center=enclavegw elements", f"--release=enclavegw {version}")
        pages[f"man7/{name}.7"] = _run("pod2man", *options, given=_pod(name, sections))
    for name, page in pages.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pages", type=Path, metavar="DIR", help="write manual pages there, and not docs/elements.md"
    )
    if folder := parser.parse_args().pages:
        write_pages(folder)
    else:
        (ROOT / "docs/elements.md").write_text(reference())
