"""Writing a new site file, with its pre-shared keys beside it."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from enclavegw import Failure, one_line
from enclavegw.site.reader import read_site
from enclavegw.storing import store

REMARKS = {
    "interface": "a kernel interface, a PCI address, or a DPDK device string",
    "address": "the gateway's own, which the kernel must not have",
    "gateway": "the next router",
    "peer": 'an address, a host name, or "any"',
    "local_subnets": "behind this gateway",
    "remote_subnets": "behind the peer",
    "psk_file": "the peer has the same key",
}

Tables = Mapping[str, Mapping[str, object]]


def _line(key: str, value: object) -> str:
    line = f"{key} = {json.dumps(value, ensure_ascii=False)}"
    return f"{line:32}  # {REMARKS[key]}" if key in REMARKS else line


def to_text(remarks: Sequence[str], tables: Tables) -> str:
    """A key whose value is None is left out."""
    lines = [f"# {one_line(remark, 1000)}".rstrip() for remark in remarks] + ["", "version = 1"]
    for name, table in tables.items():
        lines += ["", f"[{name}]", *(_line(key, value) for key, value in table.items() if value is not None)]
    return "\n".join(lines) + "\n"


def create(path: Path, text: str, secrets: Mapping[str, str]) -> tuple[str, ...]:
    """Writes all or nothing, over nothing, and only a file that is valid. Returns its warnings."""
    contents = {**secrets, path.name: text}
    for name in contents:
        if (path.parent / name).exists() or (path.parent / name).is_symlink():
            raise Failure(f"{path.parent / name} exists, and is not overwritten")
    with tempfile.TemporaryDirectory() as trial:
        for name, content in contents.items():
            store(Path(trial, name), content.encode(), secret=True)
        try:
            warnings = read_site(Path(trial, path.name)).warnings
        except Failure as failure:
            cause = str(failure).partition(": ")[2].replace("[outside] needs a gateway", "give --gateway")
            raise Failure(f"nothing was written: {cause}") from None
    written = []
    try:
        for name, content in contents.items():
            store(path.parent / name, content.encode(), secret=name in secrets, replace=False)
            written.append(path.parent / name)
    except OSError as error:
        for one in written:
            one.unlink()
        raise Failure(f"cannot write in {path.parent}: {error.strerror}") from None
    return tuple(warning.replace(str(Path(trial, path.name)), str(path)) for warning in warnings)
