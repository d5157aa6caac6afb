"""The templates of the generated graphs. Every value put into one has been parsed, or has matched a strict
pattern."""

import re
from functools import cache
from pathlib import Path


@cache
def _template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.click.in").read_text()


def fill(template: str, **values: object) -> str:
    """Replaces %name and %{name}. A value of several lines takes the indentation of its place."""

    def fill_line(line: str) -> str:
        indent = "\n" + " " * (len(line) - len(line.lstrip()))
        filled = re.sub(
            r"%(?:\{(\w+)\}|(\w+))", lambda it: str(values[it[1] or it[2]]).rstrip("\n").replace("\n", indent), line
        )
        return re.sub(r" +\n", "\n", filled)

    return "\n".join(map(fill_line, _template(template).split("\n")))
