"""`enclavegw up` in a namespace, as a user would run it."""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from enclavegw import Failure, generate
from enclavegw.agent import AgentControl
from enclavegw.control import Control
from enclavegw.installation import Driver, Installation
from enclavegw.lab import Namespace
from enclavegw.processes import TIED_TO_PARENT, Command, start_logged, stop, wait_until


class Gateway(ExitStack):
    """Write site.toml and the credentials in `folder`, and then start it."""

    process: subprocess.Popen[str]

    def __init__(self, installation: Installation, namespace: Namespace, driver: Driver, backend: str) -> None:
        super().__init__()
        self._namespace, self._options = namespace, ["--driver", driver.name, "--backend", backend]
        self._program = installation.prefix / "bin/enclavegw"
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="site-")))
        self.run_folder = self.folder / "run"
        self.agent = AgentControl(self.run_folder / generate.AGENT_SOCKET)

    def write_secret(self, name: str, content: bytes) -> None:
        (self.folder / name).touch(0o600)
        (self.folder / name).write_bytes(content)

    def start(self) -> None:
        command: Command = [self._program, "up", "site.toml", "--run-dir", "run", *self._options]
        self.process = start_logged([*self._namespace.wrapper, *TIED_TO_PARENT, *command], self.folder, os.environ)
        self.callback(stop, self.process)
        wait_until(self.attached, "the gateway to start", timeout=120)

    def attached(self) -> bool:
        if self.process.poll() is not None:
            raise Failure(f"the gateway has stopped:\n{self.log.strip()}")
        try:
            return bool(self.agent.status()["attached"])
        except (FileNotFoundError, ConnectionError):
            return False

    def tunnel(self, name: str) -> Any:
        return self.agent.status()["tunnels"][name]

    def router(self) -> closing[Control]:
        return closing(Control(self.run_folder / generate.ROUTER_SOCKET))

    def pid(self, service: str) -> int:
        return int((self.run_folder / f"{service}.pid").read_text())

    def kill(self, service: str) -> None:
        """Returns when `up` has started another, and the agent has the router again."""
        pairings = self.log.count("paired with")
        os.kill(self.pid(service), signal.SIGKILL)
        wait_until(lambda: self.log.count("paired with") > pairings and self.attached(), f"a new {service}")

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")
