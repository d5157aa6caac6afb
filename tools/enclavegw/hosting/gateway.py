"""A gateway's router and agent, kept running, and changed while they run."""

import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from enclavegw import Failure, devices, generate, say
from enclavegw.agent import AgentControl
from enclavegw.control import Control
from enclavegw.graphs import flat
from enclavegw.graphs.gateway import router_arguments, sides
from enclavegw.hosting.service import Service
from enclavegw.installation import Driver, Installation
from enclavegw.router import router_environment
from enclavegw.site.model import Host


@dataclass(frozen=True)
class Graphs:
    generated: str = ""
    own: str | None = None  # the operator's, which runs in its place
    name: str = "the generated graph"

    @property
    def running(self) -> str:
        return self.generated if self.own is None else self.own

    def check(self, driver: Driver, settings: dict[str, Any]) -> None:
        """That one of the operator's own has the bridges that the agent needs. The rest is for the router."""
        if self.own is None:
            return
        bridges = flat.expand(self.own, driver, self.name).of_class("EnclaveIKEBridge")
        if "tenants" not in settings and len(bridges) != 1:
            raise Failure(f"{self.name}: expected one EnclaveIKEBridge, for the agent; it has {len(bridges)}")
        for name, tenant in settings.get("tenants", {}).items():
            if tenant["bridge"] not in bridges:
                raise Failure(
                    f"{self.name}: expected {tenant['bridge']} for tenant {name}, as when it is generated"
                )

    def following(self, path: Path | None, before: Path | None) -> "Graphs":
        """By the site file's `graph`. A graph that was swapped in stays for as long as the file names none."""
        if path is not None:
            return Graphs(self.generated, flat.read_text(path), str(path))
        return self if before is None else Graphs(self.generated)


def refusal_of(name: str, failure: Failure) -> str:
    lines = [line for line in str(failure).splitlines() if not line.startswith("Write handler")] or [str(failure)]
    return f"the router refused {name}, and runs on as before:\n" + "\n".join(lines).replace("config:", f"{name}:")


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
        self.graphs, self.driver = Graphs(), driver
        self._settings: dict[str, Any] = {}
        self._sides = {name: side for name, side in sides(host).items() if devices.is_kernel_interface(side)}
        self._indexes = {name: devices.kernel_index(side) for name, side in self._sides.items()}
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

    def start(self, graphs: Graphs, settings: str) -> None:
        self._settings = json.loads(settings)
        graphs.check(self.driver, self._settings)
        self.graphs = graphs
        generate.write_files(self.folder, {generate.GRAPH: graphs.running})
        router, agent = self._services  # the agent stops first, while its Deletes can still leave
        self.enter_context(closing(router)).start()
        self._write_settings()
        self.enter_context(closing(agent)).start()

    def keep_running(self) -> None:
        with self.changing:
            for name, side in self._sides.items():
                index = devices.kernel_index(side)
                if self._indexes[name] != index == 0:
                    say(f"warning: {side.interface} has gone, and the {name} carries nothing until it is back")
                    self._indexes[name] = 0
                elif self._indexes[name] != index and devices.kernel_flags(side) & devices.IFF_UP:
                    self._services[0].restart(f"the router's {side.interface} has been made anew")
                    self._indexes[name] = index
            for service in self._services:
                service.keep_running()

    def unprovisioned(self) -> list[str]:
        return [name for name, tenant in self.agent.ask("tenants").items() if not tenant["provisioned"]]

    def set_graphs(self, graphs: Graphs, settings: str | None = None, always: bool = False) -> None:
        """Unless `always`, only a change is swapped in. `settings` are those that are about to be set."""
        with self.changing:
            if settings or graphs.running != self.graphs.running:
                graphs.check(self.driver, json.loads(settings) if settings else self._settings)
            if graphs.running == self.graphs.running and not always:
                self.graphs = graphs
                return
            try:
                with self.router() as router:
                    router.hot_swap(graphs.running)
            except (FileNotFoundError, ConnectionRefusedError):
                if graphs.own not in (None, self.graphs.own):  # a generated one can wait in its file
                    raise Failure("the router is not running, so it cannot try the graph") from None
            except ConnectionError:
                raise Failure("the router ended while it took the new graph; the old one comes back") from None
            except Failure as failure:
                raise Failure(refusal_of(graphs.name, failure)) from None
            renamed = graphs.own is not None or self.graphs.own is not None
            self.graphs = graphs
            generate.write_files(self.folder, {generate.GRAPH: graphs.running})
            if renamed:
                self._tell_agent()

    def set_graph(self, generated: str) -> None:
        self.set_graphs(replace(self.graphs, generated=generated))

    def set_settings(self, settings: str) -> None:
        """A running agent keeps the MTUs that it began with, though the kernel's may have changed since."""
        old, new = self._settings, json.loads(settings)
        for name, entry in new.get("tenants", {"": new}).items():
            before = old.get("tenants", {"": old}).get(name, {})
            entry |= {key: before[key] for key in ("mtu", "inside_mtu") if key in before}
        self._settings = new
        self._tell_agent()

    def _write_settings(self) -> None:
        """With one tenant, the bridge may have any name and socket."""
        found = {}
        if self.graphs.own is not None and "tenants" not in self._settings:
            with self.router() as router:
                for bridge in flat.parse(router.read("flatconfig")).of_class("EnclaveIKEBridge")[:1]:
                    found = {"bridge": bridge, "bridge_socket": router.read(f"{bridge}.agent")}
        generate.write_files(self.folder, {generate.SETTINGS: json.dumps(self._settings | found, indent=2) + "\n"})

    def _tell_agent(self) -> None:
        self._write_settings()
        with suppress(FileNotFoundError, ConnectionError):  # it will start from the file
            self.agent.ask("reload")
