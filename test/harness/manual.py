"""Measured figures in the manual."""

import re

from enclavegw.storing import store


def fill_in(page, parts, otherwise=None):
    """Replaces each named part of the page, between a comment with its name and one that says `end`. The other
    parts become `otherwise`, if that is given."""

    def filled(match):
        text = parts.get(match[1], otherwise)
        return match[0] if text is None else f"<!-- {match[1]} -->\n{text}\n<!-- end -->"

    store(page, re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", filled, page.read_text(), flags=re.DOTALL).encode())
