"""Writing a new site file, with its pre-shared keys beside it."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from enclavegw import Failure, files, one_line
from enclavegw.site import schema
from enclavegw.site.reader import read_site
from enclavegw.storing import store

Tables = Mapping[str, Mapping[str, object]]


def _commented(line: str, comment: str | None) -> str:
    return f"{line:32}  # {comment}" if comment else line


def to_text(remarks: Sequence[str], tables: Tables) -> str:
    """A key whose value is None is left out, and so is a table that has no other."""
    lines = [f"# {one_line(remark, 1000)}".rstrip() for remark in remarks]
    lines += ["", f"version = {schema.FORMAT_VERSION}"]
    for name, table in tables.items():
        lines += ["", f"[{name}]"] if any(value is not None for value in table.values()) else []
        declared = schema.TABLES[name.partition(".")[0]].keys
        for key, value in table.items():
            if value is not None:
                lines.append(_commented(f"{key} = {json.dumps(value, ensure_ascii=False)}", declared[key].comment))
    return "\n".join(lines) + "\n"


def optional_keys(given: Mapping[str, object]) -> str:
    """Returns comments that show a tunnel's commonest optional keys, for the end of a new file."""
    lines = ["", "# Further keys of a tunnel, with their defaults:"]
    for key in schema.TUNNEL:
        if key.hint is not None and given.get(key.name) is None:
            lines.append(_commented(f"# {key.name} = " + (key.default_toml or '"..."'), key.hint))
    return "\n".join([*lines, "# For certificates, give cert_file, key_file and ca_file in place of psk_file.", ""])


def create(path: Path, text: str, secrets: Mapping[str, str]) -> tuple[str, ...]:
    """Writes the site file and its secrets, and returns its warnings. It writes nothing if the file is invalid or
    if any of the files exists."""
    contents = {**secrets, path.name: text}
    for name in contents:
        if (path.parent / name).exists() or (path.parent / name).is_symlink():
            raise Failure(f"{path.parent / name} exists, and is not overwritten")
    with tempfile.TemporaryDirectory() as trial:
        for name, content in contents.items():
            store(Path(trial, name), files.encode(content), secret=True)
        try:
            warnings = read_site(Path(trial, path.name)).warnings
        except Failure as failure:
            cause = str(failure).partition(": ")[2].replace("[outside] needs a gateway", "give --gateway")
            raise Failure(f"nothing was written: {cause}") from None
    written = []
    try:
        for name, content in contents.items():
            store(path.parent / name, files.encode(content), secret=name in secrets, replace=False)
            written.append(path.parent / name)
    except OSError as error:
        for one in written:
            one.unlink()
        raise Failure(f"cannot write in {path.parent}: {error.strerror}") from None
    return tuple(warning.replace(str(Path(trial, path.name)), str(path)) for warning in warnings)
