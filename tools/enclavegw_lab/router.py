"""A Click router for a demo or a test, on either driver, with its control socket."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from enclavegw import Failure
from enclavegw.control import RouterControl
from enclavegw.installation import Driver
from enclavegw.processes import Command, stop, wait_until
from enclavegw.router import RouterSetup, router_environment
from enclavegw.run_folder import ROUTER_SOCKET
from enclavegw_lab.processes import start_logged

STOP_SECONDS = 10


class Router:
    """Starts a graph and waits until it answers. `options` go to the driver; `wrapper` runs it."""

    def __init__(
        self,
        driver: Driver,
        graph: str,
        *,
        backend: str | None = None,
        options: Sequence[str] = (),
        defines: Mapping[str, object] | None = None,
        wrapper: Command = (),
    ) -> None:
        with ExitStack() as resources:
            # The graph may hold keys, and the socket controls the gateway: the folder is ours alone.
            folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="enclavegw-")))
            self.socket_path, self._log = folder / ROUTER_SOCKET, folder / "log"
            assignments = [f"{name}={value}" for name, value in (defines or {}).items()]
            setup = RouterSetup("graph.click", graph, options, assignments)
            launch = setup.launch(driver, router_environment(driver, backend, folder))
            self.process = start_logged(launch, folder, wrapper)
            resources.callback(stop, self.process)
            wait_until(self._connect, f"{driver.name} to start", timeout=120)
            resources.callback(self._stop_cleanly)
            self._resources = resources.pop_all()

    def _connect(self) -> bool:
        if self.process.poll() is not None:
            raise Failure(f"the router did not start:\n{self.log.strip()}")
        try:
            self.control = RouterControl(self.socket_path)
        except (FileNotFoundError, ConnectionError):
            return False
        return True

    def _stop_cleanly(self) -> None:
        """FastClick sleeps through a SIGTERM that comes just before its poll(), and a second one kills it. So the
        control connection is closed after the signal, which wakes it."""
        self.process.terminate()
        self.control.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_SECONDS)

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> "Router":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
