"""A client of Click's ControlSocket protocol, version 1.3."""

import fcntl
import json
import os
import re
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from enclavegw import Code, Failure


class HandlerError(Failure):
    """The router refused a command. The message is the router's own, and `status` is the protocol's number."""

    def __init__(self, message: str, status: str) -> None:
        coded = re.fullmatch(r"(.*) \[([a-z_]+)\]\s*", message, re.DOTALL)  # as the package's elements end theirs
        code = Code(coded[2] if coded else "")
        super().__init__(coded[1] if coded and code else message, code)
        self.status = status

    @property
    def reason(self) -> str:
        """The message without the lines that name the handler."""
        return str(self).splitlines()[-1].strip()


MAX_PART_BYTES = 32_000  # before hex; FastClick takes 65,536 characters in one write
# The handlers that can be read in pages, each with its element's class.
LISTINGS = {"sas": "EnclaveESP", "children": "EnclaveIKEBridge", "accounts": "EnclaveIKEBridge"}
BUSY_PAUSE = 0.002  # seconds
NO_SUCH_HANDLER, DATA_TOO_BIG = "511", "521"


class RouterControl:
    def __init__(self, path: Path, timeout: float = 60) -> None:
        self._folder, self._lock_path = path.absolute().parent, path.absolute().with_name(f".{path.name}.lock")
        with socket.socket(socket.AF_UNIX) as connection:  # the stream keeps it open
            connection.settimeout(timeout)
            connection.connect(str(path))
            self._stream = connection.makefile("rwb")
        if not self._line().startswith("Click::ControlSocket/1."):
            raise Failure(f"{path} is not a Click control socket")

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._stream.close()

    def read(self, handler: str, parameter: str = "") -> str:
        self._command("READDATA", handler, parameter.encode()) if parameter else self._command("READ", handler)
        size = int(self._line().removeprefix("DATA "))
        return self._stream.read(size).decode(errors="replace").removesuffix("\n")

    def read_json(self, handler: str) -> Any:
        """Reads a handler whose value is JSON, such as a number."""
        return json.loads(self.read(handler))

    def pages(self, handler: str, position: str = "start") -> Iterator[Any]:
        """Reads one of the LISTINGS a page at a time, so that packets are forwarded in between. Raises ValueError
        with the handler's value if that is an error."""
        while position is not None:
            value = self.read(handler, position)
            if not value.startswith("{"):
                raise ValueError(value)
            reply = json.loads(value)
            position = reply["next"]
            if "page" in reply:
                yield reply["page"]
            else:
                time.sleep(BUSY_PAUSE)

    def read_whole(self, handler: str) -> str:
        """Like `read`, but it reads a listing in pages."""
        element, _, name = handler.rpartition(".")
        with suppress(HandlerError, ValueError):  # a plain read says what is wrong
            if name in LISTINGS and self.read(f"{element}.class") == LISTINGS[name]:
                pages, compact = list(self.pages(handler)), json.JSONEncoder(separators=(",", ":")).encode
                if isinstance(pages[0], dict):
                    return compact({key: value for page in pages for key, value in page.items()})
                return "[" + ",\n".join(compact(entry) for page in pages for entry in page) + "]"
        return self.read(handler)

    def classes(self) -> dict[str, str]:
        """Returns each element's class. Reading `flatconfig` would hold packets up for as long as the graph is."""
        found = {}
        for element in self.read("list").split()[1:]:
            with suppress(HandlerError):  # a hot-swap has taken it away
                found[element] = self.read(f"{element}.class")
        return found

    def write(self, handler: str, text: str = "") -> None:
        self._command("WRITEDATA", handler, text.encode())

    def exchange(self, handler: str, message: bytes) -> bytes:
        """Writes a message to a handler in hex, in parts if it is long, and reads the enclave's reply."""
        for start in range(0, len(message), MAX_PART_BYTES):
            more = start + MAX_PART_BYTES < len(message)
            self.write(handler, message[start : start + MAX_PART_BYTES].hex() + "+" * more)
        return bytes.fromhex(self.read(handler))

    def hot_swap(self, graph: str, in_background: bool = False) -> None:
        """Returns once the new graph is live. If it is refused, the old one runs on. `in_background` lets packets
        flow while the graph is initialised, where the router can do that."""
        with ExitStack() as resources:
            with suppress(OSError):  # two at once hang or abort FastClick
                fcntl.flock(resources.enter_context(self._lock_path.open("a")), fcntl.LOCK_EX)
            if not (in_background and self._swap_in_background(graph, resources)):
                self._write_graph("hotconfig", graph, resources)  # which also says why a graph is refused
            self._command("CHECKREAD", "config")  # FastClick answers before it swaps, and then not until it has

    def _swap_in_background(self, graph: str, resources: ExitStack) -> bool:
        enclaves = (name for name in self.read("list").split() if name.rpartition("/")[2] == "esp")
        handler = f"{next(enclaves, 'esp')}.background_hotconfig"
        try:
            self._command("CHECKWRITE", handler)
        except HandlerError:
            return False
        self._write_graph(handler, graph, resources)
        try:
            while (state := self.read(handler)) == "busy":
                time.sleep(BUSY_PAUSE)
        except HandlerError:  # the new graph has no such element
            return True
        return state == "accepted"

    def _write_graph(self, handler: str, graph: str, resources: ExitStack) -> None:
        try:
            self.write(handler, graph)
        except HandlerError as error:
            if error.status != DATA_TOO_BIG:
                raise
            file = tempfile.NamedTemporaryFile("w", dir=self._folder, suffix=".click", encoding="utf-8")  # noqa: SIM115
            resources.enter_context(file)
            file.write(graph)  # FastClick takes 64 KB in a write, and any length from a file
            file.flush()
            self.write(handler, f'require(library "\\<{os.fsencode(file.name).hex()}>");')

    def _command(self, verb: str, handler: str, data: bytes | None = None) -> None:
        if handler.split() != [handler]:
            raise Failure(f"{handler!r} is not a handler's name")
        size = "" if data is None else f" {len(data)}"
        try:
            self._stream.write(f"{verb} {handler}{size}\r\n".encode() + (data or b""))
            self._stream.flush()
        except BrokenPipeError:
            raise ConnectionResetError("the router closed its control socket") from None
        lines = [self._line()]
        while lines[-1][3:4] == "-":
            lines.append(self._line())
        if not lines[-1].startswith("2"):
            raise HandlerError("\n".join(line[4:] for line in lines), lines[-1][:3])

    def _line(self) -> str:
        line = self._stream.readline()
        if not line:
            raise ConnectionResetError("the router closed its control socket")
        return line.decode(errors="replace").rstrip("\r\n")
