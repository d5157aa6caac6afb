"""Parses a site file a tunnel at a time, so that a second reading parses only the text that has changed."""

import re
import tomllib
from contextlib import suppress
from functools import lru_cache
from typing import Any

from enclavegw.wire import limits

BEFORE_A_TUNNEL = re.compile(r"^(?=\[tunnel\.)", re.MULTILINE)
ANOTHER_TABLE = re.compile(r"\n[ \t]*\[")

_parse_part = lru_cache(maxsize=limits.TUNNELS + limits.USUAL_TUNNELS)(tomllib.loads)


def _merged(parts: list[str]) -> dict[str, Any] | None:
    """Returns None if two parts may define the same thing, since only a whole parse knows what that means."""
    document, tunnels = tomllib.loads(parts[0]), dict[str, Any]()
    if document.setdefault("tunnel", tunnels) is not tunnels or any(map(ANOTHER_TABLE.search, parts[1:-1])):
        return None
    for part in map(_parse_part, parts[1:]):
        for key, value in part.items():
            into, new = (tunnels, value) if key == "tunnel" else (document, {key: value})
            if not into.keys().isdisjoint(new):
                return None
            into |= new
    return document


def parse(text: str) -> dict[str, Any]:
    """The same as `tomllib.loads`, but the caller must not change the result. A cut within a string or a list
    leaves a part that does not parse."""
    if len(parts := BEFORE_A_TUNNEL.split(text, limits.TUNNELS)) > 1:
        with suppress(tomllib.TOMLDecodeError):  # the whole parse gives the right line
            if document := _merged(parts):
                return document
    return tomllib.loads(text)
