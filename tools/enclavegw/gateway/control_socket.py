"""The loop of `up` and `endpoint`, and the socket on which `apply` and `swap` reach it."""

import select
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from enclavegw import Code, Failure, generate, one_line, port_protocol, run_folder, say

BETWEEN_ROUNDS, AFTER_TROUBLE, AFTER_FAILURE = 0.3, 0.1, 1.0  # seconds
APPLY_SECONDS, LONGEST_REQUEST = 300, 128 << 20

Apply = Callable[[dict[str, str]], Iterator[str]]


class Listener:
    """For `apply` and `swap`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / generate.SUPERVISOR_SOCKET
        self._socket = self._listen()

    def _listen(self) -> socket.socket:
        self._path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self._path))
        self._path.chmod(0o600)  # before it listens
        listener.listen()
        return listener

    def serve(self, apply: Apply, seconds: float) -> None:
        """Waits that long for a request."""
        run_folder.restore(self._path.parent)
        if not self._path.exists():
            with suppress(OSError):  # the disk is full
                old, self._socket = self._socket, self._listen()
                old.close()
        if select.select([self._socket], [], [], seconds)[0]:
            _serve(self._socket, apply)

    def close(self) -> None:
        self._socket.close()
        if run_folder.is_ours(self._path.parent):
            self._path.unlink(missing_ok=True)


def _serve(listener: socket.socket, apply: Apply) -> None:
    with suppress(OSError), listener.accept()[0] as connection, connection.makefile("rb") as stream:
        connection.settimeout(5)
        request, answer = stream.readline(LONGEST_REQUEST), {"done": ""}
        try:
            for line in apply(port_protocol.from_line(request)):
                say(one_line(line, 1000))
                with suppress(OSError):  # the change goes on, though its asker has gone
                    connection.sendall(port_protocol.to_line({"line": line}))
        except (Failure, OSError, subprocess.TimeoutExpired) as failure:
            unfinished = isinstance(failure, Failure) and failure.code == Code.UNFINISHED
            answer = {"error": str(failure) + "; the gateway goes on trying" * unfinished}
            say(("" if unfinished else "the change is refused: ") + one_line(answer["error"]))
        connection.sendall(port_protocol.to_line(answer))


def supervise(wait: Callable[[float], None], reconcile: Callable[[], None]) -> None:
    """Until it is interrupted. `wait` passes the time between rounds, and `reconcile` mends what it finds."""
    pause, last_error = BETWEEN_ROUNDS, ""
    try:
        while True:
            wait(pause)
            pause = AFTER_TROUBLE
            try:
                with suppress(OSError):  # it is being started again
                    reconcile()
                    pause, last_error = BETWEEN_ROUNDS, ""
            except Failure as failure:
                pause = AFTER_FAILURE
                if last_error != (last_error := str(failure)):
                    say(f"warning: {one_line(failure)}")
    except KeyboardInterrupt:
        say("stopping")


def ask(folder: Path, request: dict[str, str]) -> Iterator[str]:
    """Raises OSError if no `up` listens there."""
    with closing(socket.socket(socket.AF_UNIX)) as connection:
        connection.settimeout(APPLY_SECONDS)
        connection.connect(str(folder / generate.SUPERVISOR_SOCKET))
        with suppress(BrokenPipeError):  # that it has gone is said below
            connection.sendall(port_protocol.to_line(request))
        with connection.makefile("rb") as stream:
            for answer in map(port_protocol.from_line, stream):
                if "error" in answer:
                    raise Failure(answer["error"])
                if "done" in answer:
                    return
                yield answer["line"]
    raise Failure("the gateway stopped before it answered")
