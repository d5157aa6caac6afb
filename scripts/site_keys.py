"""Writes the key tables in docs/site-file.md from the declarations in tools/enclavegw/site/schema."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/site-file.md"
sys.path.insert(0, str(ROOT / "tools"))

from enclavegw.site import schema  # noqa: E402
from enclavegw.site.declaration import Key  # noqa: E402


def _row(key: Key) -> str:
    default = "required" if key.required else f"`{key.default_toml}`" if key.default_toml else "none"
    return f"| `{key.name}` | {key.type.name} | {key.default_text or default} | {key.text} |\n"


def _table(marker: re.Match[str]) -> str:
    """The marker names a section of the schema, and may name the only keys to list."""
    section, *only = marker[2].split()
    rows = [_row(key) for key in getattr(schema, section) if key.name in only or not only]
    return f"{marker[1]}\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n{''.join(rows)}\n"


def with_tables(page: str) -> str:
    return re.sub(r"(<!-- scripts/site_keys.py: ([\w ]+) -->\n).*?(?=<!-- end -->)", _table, page, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text()))
