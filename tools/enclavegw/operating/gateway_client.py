"""A gateway that runs in some folder, whether `up` started it or not."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from enclavegw import Failure, generate
from enclavegw.agent import AgentControl
from enclavegw.control import Control

PATIENCE = 30  # seconds


class Absent(Failure):
    """Nothing listens there."""


@dataclass(frozen=True)
class Running:
    folder: Path
    router_socket: Path

    @classmethod
    def at(cls, folder: Path, router_socket: Path | None = None) -> "Running":
        return cls(folder, router_socket or folder / generate.ROUTER_SOCKET)

    @contextmanager
    def reaching(self, what: str, where: Path | None = None) -> Iterator[None]:
        """Gives a failure to connect its likely cause."""
        where = where or self.folder
        try:
            yield
        except PermissionError:
            raise Failure(f"no permission to reach {what} in {where}; run this as root, or as its user") from None
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            raise Absent(f"{what} is not running in {where}; start `enclavegw up`, or give its --run-dir") from None
        except (TimeoutError, ConnectionResetError) as error:
            raise Absent(f"{what} in {where} does not answer: {error}") from None

    @contextmanager
    def router(self) -> Iterator[Control]:
        with (
            self.reaching("the router", self.router_socket.parent),
            closing(Control(self.router_socket, PATIENCE)) as control,
        ):
            yield control

    @contextmanager
    def agent(self) -> Iterator[AgentControl]:
        with self.reaching("the agent"):
            yield AgentControl(self.folder / generate.AGENT_SOCKET, PATIENCE)
