"""Reading the files that people write, and turning their bytes into text."""

import codecs
import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

MAX_BYTES = 16 << 20
NO_BREAK_SPACE = re.compile("[\xa0\udca0]")  # text pasted from a web page has it, in UTF-8 or as a single byte

# What `decode` makes of a byte that is not UTF-8. In a secret or a pattern it must stay that byte, for `encode`.
AS_WINDOWS_1252, AS_BYTES = "enclavegw-windows-1252", "surrogateescape"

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


def read_bytes(path: Path, most: int = MAX_BYTES) -> bytes:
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


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error(AS_WINDOWS_1252, _as_windows_1252)


def decode(data: bytes, errors: str = AS_WINDOWS_1252) -> str:
    """Decodes UTF-8 or UTF-16, and ends all lines with newlines. Raises ValueError."""
    try:
        text = data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError:
        raise ValueError("the file is not text") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encode(text: str) -> bytes:
    """Returns UTF-8, with the bytes that `decode` kept AS_BYTES exactly as they were in the file."""
    return text.encode(errors=AS_BYTES)
