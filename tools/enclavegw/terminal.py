"""Tables, colour and progress, for people. Pipes get no colour."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import cast

from enclavegw import say

COLOURS = {"red": 31, "green": 32, "yellow": 33}
COLOUR_CODE = re.compile("\033\\[\\d+m")
PROGRESS_DELAY, PROGRESS_INTERVAL = 1.5, 5.0  # seconds


def coloured(text: str, colour: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\033[{COLOURS[colour]}m{text}\033[0m"


def _width(cell: str) -> int:
    return len(COLOUR_CODE.sub("", cell) if "\033" in cell else cell)


def table(headings: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    """With the headings "keys", each row is a dictionary of its cells by heading."""
    if headings == "keys":
        named = cast(Sequence[dict[str, str]], rows)
        headings = list(dict.fromkeys(heading for row in named for heading in row))
        rows = [[row.get(heading, "") for heading in headings] for row in named]
    lines = [[f"{heading}  " for heading in headings]] if headings else []
    lines += [[(cell or "").strip() for cell in row] for row in rows]
    columns = []
    for cells in zip_longest(*lines, fillvalue=""):
        widths = list(map(_width, cells))
        widest = max(widths)
        columns.append([cell + " " * (widest - width) for cell, width in zip(cells, widths, strict=True)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def duration(seconds: float) -> str:
    """Formats a duration in its two largest units."""
    left, parts = max(int(seconds), 0), list[str]()
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.{0 if unit == 'B' or count >= 99.95 else 1}f}{unit}"
        count /= 1000
    return f"{count:.1f}TB"


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Reports on an activity while it lasts, unless it is quick."""
    began, done = time.monotonic(), threading.Event()

    def report() -> None:
        pause = PROGRESS_DELAY
        while not done.wait(pause):
            say(f"{activity}... ({duration(time.monotonic() - began)})")
            pause = PROGRESS_INTERVAL

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()
