"""Writing a file so that a crash or a full disk leaves the old one, or the new one, whole."""

import os
import tempfile
from pathlib import Path


def store(path: Path, content: bytes, *, secret: bool = False, replace: bool = True) -> None:
    """Raises OSError; without `replace`, FileExistsError if there is a file."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, 0o600 if secret else 0o644)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
