"""The classes with which the package `schema` declares the site file's tables and keys."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class ValueType:
    name: str  # in the manual
    parse: Callable[[Any], Any]  # takes a TOML value, and raises ValueError
    show: Callable[[Any], str] = str  # gives the text of a parsed value, or of one item of a tuple


@dataclass(frozen=True)
class Key:
    name: str
    type: ValueType
    text: str  # for the manual, in Markdown
    default: object = None  # as `type.parse` would return it
    _: KW_ONLY
    required: bool = False
    default_text: str = ""  # for the manual, where the default depends on other keys
    aliases: tuple[str, ...] = ()  # other gateways' names, for which an error suggests this key
    swanctl_limits: tuple[str, ...] = ()  # a swanctl.conf child's settings, of which `import` takes the lowest
    comment: str = ""  # written beside the key in a new file
    hint: str | None = None  # `init` lists the key as an optional one, with this beside it

    def show(self, value: object) -> str:
        return ", ".join(map(self.type.show, value if isinstance(value, tuple) else [value]))

    @property
    def default_toml(self) -> str:
        """The default as one would write it in a file, or nothing if there is none."""
        if self.default in (None, (), "", {}):
            return ""
        shown = self.show(self.default)
        return shown if shown.isdigit() or isinstance(self.default, bool) else f'"{shown}"'


class Section:
    """The keys of one kind of table, in the order in which the manual and `check` show them."""

    def __init__(self, name: str, *keys: Key, most: int = 1) -> None:
        self.name, self.most = name, most  # how many tables [name.NAME] a file may have
        self.keys = {key.name: key for key in keys}
        self.aliases = {alias: key.name for key in keys for alias in key.aliases}

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys.values())
