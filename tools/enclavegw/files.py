"""Reading the files that people write, and turning their bytes into text."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from io import FileIO
from pathlib import Path

MAX_BYTES, PART_BYTES = 16 << 20, 64 << 10

# From each byte that `decode` has kept, to its letter.
WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}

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


def _read_up_to(file: FileIO, size: int) -> bytes:
    """Reads in parts. One read would first allocate that size, for each of thousands of small files."""
    parts = []
    while part := file.read(min(size, PART_BYTES)):
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def read_bytes(path: Path, most: int = MAX_BYTES) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError(f"{str(path)!r} is not a file")
        with open(path, "rb", buffering=0) as file:
            data = _read_up_to(file, most + 1)
    except OSError as error:
        raise ValueError(f"cannot read {str(path)!r}: {error.strerror}") from None
    if len(data) > most:
        raise ValueError(f"{str(path)!r} is over {most >> 20} MB")
    if (digests := _digests.get()) is not None:
        digests.add(hashlib.sha256(hashlib.sha256(data).digest() + os.fsencode(path.name)).digest())
    return data


def decode(data: bytes, errors: str = "surrogateescape") -> str:
    """Decodes UTF-8, UTF-16 or UTF-32, and ends all lines with newlines. A byte that is not UTF-8 is kept, so that
    `encode` gives a secret or a pattern back exactly as it was in the file. Raises ValueError."""
    try:
        text = data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError:
        raise ValueError("the file is not text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def as_windows_1252(text: str) -> str:
    """Reads the bytes that `decode` kept as Windows-1252. It is not for secrets or patterns."""
    return text.translate(WINDOWS_1252)
