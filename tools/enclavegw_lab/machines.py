"""`enclavegw up` and the other long-running commands, in a namespace, as a user would run them."""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from enclavegw import Failure
from enclavegw.agent import AgentControl
from enclavegw.control import RouterControl
from enclavegw.installation import Driver, Installation
from enclavegw.processes import TIED_TO_PARENT, Command, Launch, stop, wait_until
from enclavegw.run_folder import AGENT_SOCKET, ROUTER_SOCKET
from enclavegw_lab.namespaces import Namespace
from enclavegw_lab.processes import start_logged


class Machine(ExitStack):
    """A namespace and a folder. Write site.toml and any credentials there, and then start its command."""

    process: subprocess.Popen[str]

    def __init__(self, installation: Installation, namespace: Namespace) -> None:
        super().__init__()
        self.namespace = namespace
        self._program = installation.prefix / "bin/enclavegw"
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="site-")))
        self.run_folder = self.folder / "run"
        self._own_state = {"XDG_STATE_HOME": str(self.folder / "state")}  # for a client's guard

    def write_secret(self, name: str, content: bytes) -> None:
        (self.folder / name).touch(0o600)
        (self.folder / name).write_bytes(content)

    def launch(self, *arguments: str) -> None:
        launch = Launch([self._program, *arguments], os.environ | self._own_state)
        self.process = start_logged(launch, self.folder, self.namespace.wrapper)
        self.callback(stop, self.process)

    def converse(self, *arguments: str) -> subprocess.Popen[str]:
        """Starts a command with pipes for its standard input, output and error."""
        process = subprocess.Popen(
            [*self.namespace.wrapper, *TIED_TO_PARENT, self._program, *arguments],
            cwd=self.folder,
            env=os.environ | self._own_state,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.callback(lambda: stop(process) if process.returncode is None else None)
        return process

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command: Command = [*self.namespace.wrapper, *TIED_TO_PARENT, self._program, *arguments]
        return subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | self._own_state,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def enclavegw(self, *arguments: str) -> str:
        result = self.attempt(*arguments)
        if result.returncode != 0:
            raise Failure(f"`enclavegw {' '.join(arguments)}` failed:\n{result.stderr.strip()}")
        return result.stdout

    def check_running(self) -> None:
        if self.process.poll() is not None:
            raise Failure(f"it has stopped:\n{self.log.strip()}")

    def await_log(self, text: str, what: str, earlier: int = 0) -> None:
        """Waits until the log has the text more than `earlier` times."""

        def said() -> bool:
            self.check_running()
            return self.log.count(text) > earlier

        wait_until(said, what, timeout=120)

    def router(self) -> closing[RouterControl]:
        return closing(RouterControl(self.run_folder / ROUTER_SOCKET))

    def pid(self, service: str) -> int:
        return int((self.run_folder / f"{service}.pid").read_text())

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")


class Server(Machine):
    """A machine whose command starts a router."""

    def __init__(self, installation: Installation, namespace: Namespace, driver: Driver, backend: str) -> None:
        super().__init__(installation, namespace)
        self.installation, self.backend = installation, backend
        self.run_options = ["--run-dir", "run", "--driver", driver.name, "--backend", backend]

    def serve(self, *arguments: str) -> None:
        (self.folder / "log").touch()
        starts = self.log.count("running on")
        self.launch(arguments[0], *self.run_options, *arguments[1:])
        self.await_log("running on", f"`enclavegw {arguments[0]}` to start", starts)


class Gateway(Server):
    def __init__(self, installation: Installation, namespace: Namespace, driver: Driver, backend: str) -> None:
        super().__init__(installation, namespace, driver, backend)
        self.agent = AgentControl(self.run_folder / AGENT_SOCKET)

    def start(self) -> None:
        """Starts a gateway that has no provisioning port, and waits until its agent has reached the router."""
        self.serve("up", "site.toml")
        wait_until(self.attached, "the gateway to start", timeout=120)

    def attached(self) -> bool:
        self.check_running()
        try:
            return bool(self.agent.status()["attached"])
        except (FileNotFoundError, ConnectionError):
            return False

    def tunnel(self, name: str) -> Any:
        return self.agent.status()["tunnels"][name]

    def kill(self, service: str) -> None:
        """Returns when `up` has started another, and the agent has the router again."""
        pairings = self.log.count("paired with")
        os.kill(self.pid(service), signal.SIGKILL)
        wait_until(lambda: self.log.count("paired with") > pairings and self.attached(), f"a new {service}")
