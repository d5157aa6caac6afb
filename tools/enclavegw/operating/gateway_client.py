"""Connecting to the router and the agent in a run folder, whether or not `up` started them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from enclavegw import Failure
from enclavegw.agent import AgentControl
from enclavegw.control import RouterControl
from enclavegw.run_folder import AGENT_SOCKET, ROUTER_SOCKET, refuse_during_upgrade

TIMEOUT = 30  # seconds


class NotRunning(Failure):
    """Nothing listens at the socket."""


class GatewayClient:
    def __init__(self, folder: Path, router_socket: Path | None = None) -> None:
        self.folder, self.router_socket = folder, router_socket or folder / ROUTER_SOCKET

    @contextmanager
    def explaining_errors(self, what: str, where: Path | None = None) -> Iterator[None]:
        """Turns a failure to connect into a message with its likely cause."""
        where = where or self.folder
        try:
            yield
        except PermissionError:
            raise Failure(f"no permission to reach {what} in {where}; run this as root, or as its user") from None
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            refuse_during_upgrade(self.folder)
            raise NotRunning(
                f"{what} is not running in {where}; start `enclavegw up`, or give its --run-dir"
            ) from None
        except (TimeoutError, ConnectionResetError) as error:
            raise NotRunning(f"{what} in {where} does not answer: {error}") from None

    @contextmanager
    def router(self) -> Iterator[RouterControl]:
        with (
            self.explaining_errors("the router", self.router_socket.parent),
            closing(RouterControl(self.router_socket, TIMEOUT)) as control,
        ):
            yield control

    @contextmanager
    def agent(self) -> Iterator[AgentControl]:
        with self.explaining_errors("the agent"):
            yield AgentControl(self.folder / AGENT_SOCKET, TIMEOUT)
