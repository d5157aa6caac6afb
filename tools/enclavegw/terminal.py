"""Tables, colour and progress, for people. Pipes get no colour."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from enclavegw import say

COLOURS = {"red": 31, "green": 32, "yellow": 33}
PROGRESS_DELAY, PROGRESS_INTERVAL = 1.5, 5.0  # seconds


def coloured(text: str, colour: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\033[{COLOURS[colour]}m{text}\033[0m"


def table(headings: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    """With the headings "keys", each row is a dictionary of its cells by heading."""
    from tabulate import tabulate  # only some commands need it, and it is slow to load

    return tabulate(rows, headings, "plain", disable_numparse=True)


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
