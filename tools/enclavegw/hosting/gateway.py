"""A gateway's router and agent, kept running, and changed while they run."""

import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from enclavegw import Failure, devices, generate
from enclavegw.agent import AgentControl
from enclavegw.control import Control
from enclavegw.graphs.gateway import router_arguments, sides
from enclavegw.hosting.service import Service
from enclavegw.installation import Driver, Installation
from enclavegw.router import router_environment
from enclavegw.site.model import Host

LONGEST_FASTCLICK_WRITE = 65536  # to a handler


def _ask_dpdk_for_macs(host: Host, driver: Driver, environment: dict[str, str]) -> Iterator[str]:
    for name, side in sides(host).items():
        if devices.known_mac(side) is None:
            graph = (
                f'require(package "enclavegw"); port :: FromDPDKPort({devices.port_name(side, name)}) -> Discard'
            )
            command = [str(driver.program), *router_arguments(host), "-q", "-h", "port.mac", "-e", graph]
            result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
            if result.returncode != 0:
                raise Failure(f"{name}.interface: DPDK cannot open {side.interface}:\n{result.stderr.strip()}")
            yield f"{name.upper()}_MAC={result.stdout.split()[-1]}"


class Gateway(ExitStack):
    """The folder's files always say what runs, so that a process that is started again goes on from there."""

    def __init__(self, installation: Installation, driver: Driver, backend: str, folder: Path, host: Host) -> None:
        super().__init__()
        self.installation, self.backend, self.folder = installation, backend, folder
        self.agent = AgentControl(folder / generate.AGENT_SOCKET)
        self.changing = threading.RLock()
        self._driver, self._graph = driver, ""
        environment = router_environment(driver, backend) | {"RUNTIME_DIRECTORY": str(folder)}
        macs = _ask_dpdk_for_macs(host, driver, environment)
        arguments = [*router_arguments(host), "-R", "-u", generate.ROUTER_SOCKET, generate.GRAPH, *macs]
        self._services = (
            Service("router", [driver.program, *arguments], folder, environment, self._reach_router),
            Service(
                "agent",
                [installation.agent, generate.SETTINGS],
                folder,
                environment,
                lambda: self.agent.ask("tenants"),
            ),
        )

    def router(self) -> closing[Control]:
        return closing(Control(self.folder / generate.ROUTER_SOCKET))

    def _reach_router(self) -> None:
        with self.router():
            pass

    def start(self, graph: str, settings: str) -> None:
        generate.write_files(self.folder, {generate.GRAPH: graph, generate.SETTINGS: settings})
        self._graph = graph
        for service in self._services:  # the agent stops first, while its Deletes can still leave
            self.enter_context(closing(service)).start()

    def keep_running(self) -> None:
        with self.changing:
            for service in self._services:
                service.keep_running()

    def unprovisioned(self) -> list[str]:
        return [name for name, tenant in self.agent.ask("tenants").items() if not tenant["provisioned"]]

    def set_graph(self, graph: str) -> None:
        """Only a change is swapped in, so that a graph of the operator's own stays for as long as it can."""
        with self.changing:
            if graph == self._graph:
                return
            try:
                self._hot_swap(graph)
            except (FileNotFoundError, ConnectionRefusedError):
                pass  # it will start from the file
            except ConnectionError:
                raise Failure("the router ended while it took the new graph") from None
            except Failure as failure:
                raise Failure(f"the router refused the new graph: {failure}") from None
            self._graph = graph
            generate.write_files(self.folder, {generate.GRAPH: graph})

    def _hot_swap(self, graph: str) -> None:
        with self.router() as router:
            if self._driver.name != "fastclick" or len(graph.encode()) <= LONGEST_FASTCLICK_WRITE:
                router.hot_swap(graph)
                return
            (path,) = generate.write_files(self.folder, {"next.click": graph})
            try:
                router.hot_swap(f"require(library /proc/self/cwd/{path.name});")
            finally:
                path.unlink()

    def set_settings(self, settings: str) -> None:
        generate.write_files(self.folder, {generate.SETTINGS: settings})
        if "tenants" in json.loads(settings):
            with suppress(FileNotFoundError, ConnectionError):  # it will start from the file
                self.agent.ask("reload")
