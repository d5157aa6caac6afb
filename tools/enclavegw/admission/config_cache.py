"""A cache of the published configurations, so that the admission service holds one copy for all clients."""

import base64
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from enclavegw import Code, Failure, files, warn
from enclavegw.port_protocol import to_line
from enclavegw.tenant import configuration


@dataclass(frozen=True)
class CachedConfig:
    line: bytes
    version: int | None  # none if the file is damaged


class ConfigCache:
    def __init__(self, tenant: bytes) -> None:
        self._tenant, self._lock = tenant, threading.Lock()
        self._entries: dict[Path, tuple[object, CachedConfig]] = {}

    def get(self, path: Path, title: str) -> CachedConfig:
        with self._lock:
            try:
                status = path.stat()
                stamp = (title, status.st_ino, status.st_mtime_ns, status.st_size)
                if self._entries.get(path, (None,))[0] != stamp:
                    self._entries[path] = stamp, self._read(path, title)
            except FileNotFoundError:
                return CachedConfig(to_line({}), 0)
            except (OSError, ValueError) as error:
                warn(str(error))
                raise Failure("not ready: it cannot read the configuration", Code.NOT_READY) from None
            return self._entries[path][1]

    def _read(self, path: Path, title: str) -> CachedConfig:
        content, version = files.read_bytes(path, configuration.MAX_BYTES), None
        with suppress(ValueError):
            version = configuration.read(content, self._tenant, title).version
        if version is None:
            warn(f"{path} is damaged, or another application's; move it away, and run `enclavegw publish`")
        return CachedConfig(to_line({"configuration": base64.b64encode(content).decode()}), version)
