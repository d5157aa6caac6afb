"""The measurements of a build's enclave images."""

import re

from enclavegw import Failure
from enclavegw.installation import Installation

SIGSTRUCT = bytes.fromhex("06000000e10000000000010000000000")  # Intel SDM, volume 3: its header
SIGSTRUCT_HASH = 960
BUILD_ID_NOTE = bytes.fromhex("040000001400000003000000") + b"GNU\0"


def measurements(installation: Installation, enclave: str, backend: str) -> list[bytes]:
    """MRENCLAVE of the usual and the large image. On soft, the build ID stands in for it."""
    soft = backend == "soft"
    names = [f"{enclave}.soft.so"] if soft else [f"{enclave}.{backend}{size}.signed.so" for size in ("", ".large")]
    found = []
    for name in names:
        image = (installation.images / name).read_bytes()
        marks = [mark.start() for mark in re.finditer(re.escape(BUILD_ID_NOTE if soft else SIGSTRUCT), image)]
        if not marks:
            raise Failure(f"{name} is not an enclave image")
        start = marks[0] + len(BUILD_ID_NOTE) if soft else marks[-1] + SIGSTRUCT_HASH
        found.append(image[start : start + (20 if soft else 32)].ljust(32, b"\0"))
    return found
