"""The loop of `up` and `endpoint`, and the socket on which `apply` reaches it."""

import select
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from enclavegw import Failure, generate, one_line, port_protocol, say

BETWEEN_CHECKS, BETWEEN_TENDINGS = 0.1, 0.3  # seconds
APPLY_SECONDS = 300

Apply = Callable[[Path], list[str]]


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
        line = stream.readline(65536)
        try:
            lines = apply(Path(port_protocol.from_line(line).get("site", "")))
            for said in lines:
                say(said)
            answer = {"done": "\n".join(lines)}
        except (Failure, OSError) as failure:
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


def ask_to_apply(folder: Path, site: Path) -> str:
    with closing(socket.socket(socket.AF_UNIX)) as connection:
        try:
            connection.settimeout(APPLY_SECONDS)
            connection.connect(str(folder / generate.SUPERVISOR_SOCKET))
        except OSError as error:
            raise Failure(f"no `enclavegw up` answers in {folder}: {error.strerror or error}") from None
        connection.sendall(port_protocol.to_line({"site": str(site.absolute())}))
        with connection.makefile("rb") as stream:
            line = stream.readline()
    if not line:
        raise Failure("the gateway stopped before it answered")
    answer = port_protocol.from_line(line)
    if "error" in answer:
        raise Failure(answer["error"])
    return answer["done"]
