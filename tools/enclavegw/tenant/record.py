"""The encoding of enclaves/wire/record.hh."""

from collections.abc import Sequence


def integer(value: int, size: int) -> bytes:
    return value.to_bytes(size, "big")


def counted(data: bytes) -> bytes:
    return integer(len(data), 4) + data


def listed(items: Sequence[bytes]) -> bytes:
    return integer(len(items), 4) + b"".join(items)


def optional(data: bytes | None) -> bytes:
    return b"\0" if data is None else b"\1" + data
