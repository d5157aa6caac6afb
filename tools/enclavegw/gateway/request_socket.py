"""The UNIX socket on which `apply` and `swap` reach `up`. A request is one line, and its answer is several."""

import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from enclavegw import Code, Failure, garbage, one_line, port_protocol, run_folder, say
from enclavegw.line_server import Connection, LineServer

LINE_SECONDS, ANSWER_SECONDS, MAX_REQUEST_BYTES = 5, 300, 128 << 20

Handler = Callable[[dict[str, str]], Iterator[str]]


def _listen(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o600)  # before it listens
    listener.listen()
    return listener


class RequestServer(LineServer):
    """Serves one request at a time, between the supervisor's rounds and in its thread."""

    def __init__(self, folder: Path, handler: Handler) -> None:
        self._path, self._handler = folder / run_folder.REQUEST_SOCKET, handler
        super().__init__(_listen(self._path), MAX_REQUEST_BYTES)
        self._write_pid()

    def _write_pid(self) -> None:
        with suppress(OSError):  # the disk is full
            self._path.with_name(run_folder.MAIN_PID).write_text(f"{os.getpid()}\n")

    def serve_one(self, timeout: float) -> None:
        run_folder.restore(self._path.parent)
        if not self._path.exists():
            with suppress(OSError):  # the disk is full
                old, self._listener = self._listener, _listen(self._path)
                old.close()
            self._write_pid()
        super().serve_one(timeout)

    @garbage.collected_afterwards()
    def _handle(self, connection: Connection) -> None:
        def send(line: dict[str, str]) -> None:
            connection.allow(LINE_SECONDS)
            with suppress(OSError):  # the change goes on if its client has gone
                connection.send(line)

        connection.allow(LINE_SECONDS)
        request = connection.receive()
        try:
            for line in self._handler(request):
                say(one_line(line, 1000))
                send({"line": line})
            send({"done": ""})
        except (Failure, OSError, subprocess.TimeoutExpired) as failure:
            unfinished = isinstance(failure, Failure) and failure.code == Code.UNFINISHED
            error = str(failure) + "; the gateway goes on trying" * unfinished
            say(("" if unfinished else "the change is refused: ") + one_line(error))
            send({"error": error, "code": getattr(failure, "code", "")})

    def close(self) -> None:
        super().close()
        if run_folder.is_ours(self._path.parent):
            self._path.unlink(missing_ok=True)
            self._path.with_name(run_folder.MAIN_PID).unlink(missing_ok=True)


def is_listening(folder: Path) -> bool:
    with suppress(FileNotFoundError, ConnectionRefusedError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(folder / run_folder.REQUEST_SOCKET))
        return True
    return False


def send_request(folder: Path, request: dict[str, str]) -> Iterator[str]:
    """Raises OSError if no `up` listens there."""
    with closing(socket.socket(socket.AF_UNIX)) as connection:
        connection.settimeout(ANSWER_SECONDS)
        connection.connect(str(folder / run_folder.REQUEST_SOCKET))
        with suppress(BrokenPipeError):  # the missing answer is reported below
            connection.sendall(port_protocol.to_line(request))
        with connection.makefile("rb") as stream:
            for answer in map(port_protocol.from_line, stream):
                if "error" in answer:
                    raise Failure(answer["error"], Code(answer.get("code", "")))
                if "done" in answer:
                    return
                yield answer["line"]
    raise Failure("the gateway stopped before it answered")
