"""The loop of `up` and `endpoint`, and the socket on which `apply` and `swap` reach it."""

import select
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from enclavegw import Failure, generate, one_line, port_protocol, say

BETWEEN_CHECKS, BETWEEN_TENDINGS = 0.1, 0.3  # seconds
APPLY_SECONDS, LONGEST_REQUEST = 300, 128 << 20

Apply = Callable[[dict[str, str]], Iterator[str]]


def listen(folder: Path) -> socket.socket:
    path = folder / generate.SUPERVISOR_SOCKET
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o600)  # before it listens
    listener.listen()
    return listener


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
            say(f"the change is refused: {one_line(failure)}")
            answer = {"error": str(failure)}
        connection.sendall(port_protocol.to_line(answer))


def supervise(
    keep_running: Callable[[], None], tend: Callable[[], None], changes: tuple[socket.socket, Apply] | None = None
) -> None:
    """Until it is interrupted. `tend` sees to enclaves that have no policy."""
    tended, trouble = 0.0, ""
    try:
        while True:
            if select.select([changes[0]] if changes else [], [], [], BETWEEN_CHECKS)[0] and changes:
                _serve(*changes)
            keep_running()
            if time.monotonic() - tended < BETWEEN_TENDINGS:
                continue
            try:
                with suppress(OSError):  # it is being started again
                    tend()
                    tended, trouble = time.monotonic(), ""
            except Failure as failure:
                if trouble != (trouble := str(failure)):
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
