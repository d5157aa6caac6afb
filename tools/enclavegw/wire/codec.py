"""The encoding of enclaves/wire/record.hh. A record is a class whose annotations list its fields in order.

U8, U16, U32, U64, I64   big-endian, in that width     bool          one byte, 0 or 1
IntEnum                  one byte, unless annotated    X | None      a bool, then the value if there is one
bytes, str, Sequence     a 32-bit count, the items     tuple, Array  the items, with no count
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from operator import attrgetter
from struct import Struct
from types import UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints, overload

from enclavegw import Failure

Value = TypeVar("Value")


@dataclass(frozen=True)
class Integer:
    """Annotates an int or an IntEnum with its format letter in the struct module."""

    letter: str


@dataclass(frozen=True)
class Array:
    """Annotates bytes that have a fixed size."""

    size: int


U8 = Annotated[int, Integer("B")]
U16 = Annotated[int, Integer("H")]
U32 = Annotated[int, Integer("I")]
U64 = Annotated[int, Integer("Q")]
I64 = Annotated[int, Integer("q")]


class Malformed(Failure):
    """The bytes are not what their format says."""


class Reader:
    """Reads values one after another from bytes that are not trusted. It raises Malformed."""

    def __init__(self, data: bytes) -> None:
        self._data, self.offset = data, 0

    @property
    def rest(self) -> bytes:
        return self._data[self.offset :]

    def take(self, size: int) -> bytes:
        if self.offset + size > len(self._data):
            raise Malformed("the enclave's message is cut short")
        self.offset += size
        return self._data[self.offset - size : self.offset]

    @overload
    def get(self, kind: type[Value]) -> Value: ...
    @overload
    def get(self, kind: object) -> Any: ...
    def get(self, kind: object) -> Any:
        return _codec(kind).read(self)


def encode(value: object, kind: object = None) -> bytes:
    """`kind` is needed where the value's class does not give its encoding, as with an int or a list."""
    return _codec(kind or type(value)).write(value)


def fields(record: Any) -> dict[str, Any]:
    """Returns a record's field names and types, with a generic record's type arguments filled in."""
    generic = get_origin(record) or record
    arguments = dict(zip(getattr(generic, "__parameters__", ()), get_args(record), strict=True))
    return {name: arguments.get(kind, kind) for name, kind in get_type_hints(generic, include_extras=True).items()}


class _Codec(NamedTuple):
    write: Callable[[Any], bytes]
    read: Callable[[Reader], Any]
    letter: str = ""  # of an integer


def _integer(kind: Any, letter: str) -> _Codec:
    layout = Struct(">" + letter)

    def read(reader: Reader) -> Any:
        (number,) = layout.unpack(reader.take(layout.size))
        if kind is not int and number not in ((0, 1) if kind is bool else list(kind)):
            raise Malformed(f"the message is damaged, or from another release: {number} is no {kind.__name__}")
        return kind(number)

    return _Codec(layout.pack, read, letter)


def _array(size: int) -> _Codec:
    def write(value: bytes) -> bytes:
        if len(value) != size:
            raise ValueError(f"expected {size} bytes, got {len(value)}")
        return value

    return _Codec(write, lambda reader: reader.take(size))


def _optional(item: _Codec) -> _Codec:
    return _Codec(
        lambda value: b"\0" if value is None else b"\1" + item.write(value),
        lambda reader: item.read(reader) if reader.get(bool) else None,
    )


def _vector(item: _Codec) -> _Codec:
    return _Codec(
        lambda items: len(items).to_bytes(4) + b"".join(map(item.write, items)),
        lambda reader: tuple(item.read(reader) for _ in range(reader.get(U32))),
    )


def _struct(kinds: Sequence[object], split: Callable[[Any], Sequence[Any]], build: Callable[..., Any]) -> _Codec:
    parts = list(map(_codec, kinds))

    def read(reader: Reader) -> Any:
        return build(*(part.read(reader) for part in parts))

    if all(part.letter for part in parts):  # one call is faster, and a table of routes has millions of these
        pack = Struct(">" + "".join(part.letter for part in parts)).pack
        return _Codec(lambda value: pack(*split(value)), read)
    return _Codec(
        lambda value: b"".join([part.write(field) for part, field in zip(parts, split(value), strict=True)]), read
    )


@cache
def _codec(kind: Any) -> _Codec:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        base, form = arguments
        return _array(form.size) if isinstance(form, Array) else _integer(base, form.letter)
    if origin in (Union, UnionType):
        return _optional(_codec(arguments[0]))
    if origin is Sequence:
        return _vector(_codec(arguments[0]))
    if origin is tuple:
        return _struct(arguments, tuple, lambda *items: items)
    if kind is bytes:
        return _Codec(lambda data: len(data).to_bytes(4) + data, lambda reader: reader.take(reader.get(U32)))
    if kind is str:
        return _Codec(
            lambda text: encode(text.encode(errors="replace")),
            lambda reader: reader.get(bytes).decode(errors="replace"),
        )
    if kind is bool or issubclass(origin or kind, IntEnum):
        return _integer(kind, "B")
    if not (members := fields(kind)):
        raise TypeError(f"{kind} has no encoding")
    split = tuple if issubclass(origin or kind, tuple) else attrgetter(*members)
    return _struct(list(members.values()), split, origin or kind)
