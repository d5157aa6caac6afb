"""The published configurations, as the admission service hands them out. Each is held once, for all who ask."""

import base64
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from enclavegw import Code, Failure, say
from enclavegw.port_protocol import to_line
from enclavegw.site import files
from enclavegw.tenant import configuration


@dataclass(frozen=True)
class Published:
    line: bytes
    version: int | None  # none if the file is damaged


class Shelf:
    def __init__(self, tenant: bytes) -> None:
        self._tenant, self._turn = tenant, threading.Lock()
        self._held: dict[Path, tuple[object, Published]] = {}

    def get(self, path: Path, title: str) -> Published:
        with self._turn:
            try:
                status = path.stat()
                stamp = (title, status.st_ino, status.st_mtime_ns, status.st_size)
                if self._held.get(path, (None,))[0] != stamp:
                    self._held[path] = stamp, self._read(path, title)
            except FileNotFoundError:
                return Published(to_line({}), 0)
            except (OSError, ValueError) as error:
                say(f"warning: {error}")
                raise Failure("not ready: it cannot read the configuration", Code.NOT_READY) from None
            return self._held[path][1]

    def _read(self, path: Path, title: str) -> Published:
        content, version = files.read_bytes(path, configuration.MOST_BYTES), None
        with suppress(ValueError):
            version = configuration.read(content, self._tenant, title).version
        if version is None:
            say(f"warning: {path} is damaged, or another application's; move it away, and run `enclavegw publish`")
        return Published(to_line({"configuration": base64.b64encode(content).decode()}), version)
