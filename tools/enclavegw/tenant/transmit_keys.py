"""Records which enclave each MACsec transmit key went to. A second enclave would repeat the nonces (trust rule
5)."""

import fcntl
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from enclavegw import Failure
from enclavegw.storing import store

KIND, VERSION = "enclavegw sending keys", 1


def claim(key_file: Path, keys: Sequence[bytes], enclave: bytes) -> None:
    """Call this before the keys are sent. The record is a file beside the tenant's key, and holds only digests."""
    path = key_file.with_name(f"{key_file.name}.sent")
    with key_file.open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            content = json.loads(path.read_bytes())
            if (content["kind"], content["version"]) != (KIND, VERSION):
                raise Failure(f"{path}: expected format {VERSION}; it is from a later release")
            holders = dict(content["holders"])
        except FileNotFoundError:
            holders = {}
        except (ValueError, KeyError, TypeError):
            raise Failure(
                f"{path} is damaged; move it away, and use only keys that have never been pushed"
            ) from None
        for key in keys:
            if holders.setdefault(hashlib.sha256(KIND.encode() + key).hexdigest(), enclave.hex()) != enclave.hex():
                raise Failure(
                    "a transmit key has gone to another enclave before, or to this one before it restarted or was "
                    "upgraded; two senders repeat nonces, so give it a new key"
                )
        store(
            path, json.dumps({"kind": KIND, "version": VERSION, "holders": holders}, indent=1).encode(), secret=True
        )
