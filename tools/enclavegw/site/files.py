"""Reading the files that people save, however their editor encodes them."""

import codecs
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

MOST_BYTES = 16 << 20

_digests: ContextVar[set[bytes] | None] = ContextVar("digests", default=None)


@contextmanager
def recording() -> Iterator[set[bytes]]:
    """Collects a digest of the name and the content of each file that this thread reads."""
    digests: set[bytes] = set()
    token = _digests.set(digests)
    try:
        yield digests
    finally:
        _digests.reset(token)


def read_bytes(path: Path, most: int = MOST_BYTES) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError(f"{str(path)!r} is not a file")
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise ValueError(f"cannot read {str(path)!r}: {error.strerror}") from None
    if len(data) > most:
        raise ValueError(f"{str(path)!r} is over {most >> 20} MB")
    if (digests := _digests.get()) is not None:
        digests.add(hashlib.sha256(hashlib.sha256(data).digest() + os.fsencode(path.name)).digest())
    return data


def decode(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, or else Windows-1252. Lines end in newlines."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif data[:4].count(0) == 2:
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError:
            continue
    raise ValueError("the file is not text")
