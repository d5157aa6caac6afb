"""A gateway's router and agent, kept running, and changed while they run."""

import json
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from enclavegw import Failure, devices, generate, say
from enclavegw.agent import AgentControl
from enclavegw.control import RouterControl
from enclavegw.gateway.graph_choice import GraphChoice, describe_refusal
from enclavegw.graphs import flat
from enclavegw.graphs.gateway import router_arguments, sides
from enclavegw.installation import Driver, Installation
from enclavegw.probing import probe_ports
from enclavegw.processes import Command, wait_until
from enclavegw.router import router_environment
from enclavegw.site.model import Host
from enclavegw.storing import store
from enclavegw.supervisor.service import Program, Service, probe_router
from enclavegw.supervisor.watchdog import BUSY_PROBES
from enclavegw.transaction import Transaction

AGENT_STOPS_SECONDS = 20  # it takes up to 15 to tell its peers
PAIRING_SECONDS = 5.0
DISCONNECTED = "*.disconnected"  # the agent's lists of tunnels

Settings = dict[str, Any]  # the agent's


def _text(settings: Settings) -> str:
    return json.dumps(settings, indent=2) + "\n"


class Gateway(ExitStack):
    """`graphs`, `files` and the agent's settings say what is to run. A process that is started again goes on from
    them, and `converge` brings the running ones to them: after a commit, and after a refusal alike."""

    def __init__(self, installation: Installation, driver: Driver, backend: str, folder: Path, host: Host) -> None:
        super().__init__()
        self.installation, self.driver, self.backend, self.folder = installation, driver, backend, folder
        self.agent = AgentControl(folder / generate.AGENT_SOCKET, BUSY_PROBES)
        self.graphs = GraphChoice()
        self.files: Mapping[str, bytes] = {}  # that the graph reads
        self._settings: Settings = {}
        self._own_bridge: Settings = {}  # with one tenant, an operator's own bridge may have any name and socket
        self._live_graph, self._live_settings = "", Settings()
        self._disconnected: dict[str, bytes] = {}
        self._changing, self._changes = threading.RLock(), 0

        self._host = host
        self._sides = {name: side for name, side in sides(host).items() if devices.is_kernel_interface(side)}
        self._interfaces = {name: devices.identity(side) for name, side in self._sides.items()}
        environment = self._environment = router_environment(driver, backend) | {"RUNTIME_DIRECTORY": str(folder)}
        self._probed = self.probe(host)
        router = Program("router", self._launch_router, probe_router(folder), busy=lambda: self._changes > 0)
        self._router = Service(router, folder, environment)
        agent = Program(
            "agent",
            self._launch_agent,
            lambda seconds: AgentControl(folder / generate.AGENT_SOCKET, seconds).request("tenants"),
            busy=lambda: self._changes > 0 or not self._router.answering,
            stop_seconds=AGENT_STOPS_SECONDS,
        )
        self._agent = Service(agent, folder, environment)

    def probe(self, host: Host) -> list[str]:
        """Before a graph is generated for it."""
        return probe_ports(host, self.driver, self._environment)

    def router(self) -> closing[RouterControl]:
        return closing(RouterControl(self.folder / generate.ROUTER_SOCKET, BUSY_PROBES))

    def _launch_router(self) -> tuple[Command, Mapping[str, bytes]]:
        graph = self._live_graph = self.graphs.running
        arguments = [*router_arguments(self._host), "-R", "-u", generate.ROUTER_SOCKET, generate.GRAPH]
        return [self.driver.program, *arguments, *self._probed], {**self.files, generate.GRAPH: graph.encode()}

    def _launch_agent(self) -> tuple[Command, Mapping[str, bytes]]:
        settings = self._live_settings = self._settings | self._own_bridge
        files = {generate.SETTINGS: _text(settings).encode()}
        if not (self.folder / generate.SETTINGS).exists():  # the folder has been removed
            files |= self._disconnected
        return [self.installation.agent, generate.SETTINGS], files

    def _copy_disconnected(self) -> None:
        with suppress(OSError):
            lists = {path.name: path.read_bytes() for path in self.folder.glob(DISCONNECTED)}
            if (self.folder / generate.SETTINGS).exists():
                self._disconnected = lists

    def start(self, graphs: GraphChoice, settings: str) -> None:
        self.graphs, self._settings = graphs, json.loads(settings)
        graphs.check(self.driver, self._settings)
        for earlier in self.folder.glob(DISCONNECTED):  # from an earlier `up`
            earlier.unlink()
        self.enter_context(closing(self._router)).start()
        self._own_bridge = self._find_bridge(graphs, self._settings)
        self.enter_context(closing(self._agent)).start()  # it stops first, while its Deletes can still leave
        for service in (self._router, self._agent):
            service.keep_running_in_background()

    def follow_interfaces(self, generate_graph: Callable[[], str]) -> None:
        for name, side in self._sides.items():
            now = devices.identity(side)
            if now is None and self._interfaces[name] is not None:
                say(f"warning: {side.interface} has gone, and the {name} carries nothing until it is back")
                self._interfaces[name] = None
            elif now != self._interfaces[name] and devices.kernel_flags(side) & devices.IFF_UP:
                with self._changing:
                    self.graphs = replace(self.graphs, generated=generate_graph())
                    self._router.restart(f"the router's {side.interface} has been made anew, or has another MTU")
                self._interfaces[name] = now

    def drop_files(self, names: Collection[str]) -> None:
        self.files = {name: content for name, content in self.files.items() if name not in names}
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def unprovisioned(self) -> list[str]:
        return [name for name, tenant in self.agent.request("tenants").items() if not tenant["provisioned"]]

    def down_tunnels(self, tenant: str = "") -> list[str]:
        return list(self.agent.request("down", tenant=tenant)["tunnels"])

    @contextmanager
    def working(self) -> Iterator[None]:
        """One change at a time. Router and agent may take long over it."""
        with self._changing:
            self._changes += 1
            try:
                yield
            finally:
                self._changes -= 1

    @contextmanager
    def change(self) -> Iterator[Transaction]:
        def go_back() -> None:
            with suppress(Failure, OSError):  # it is tried again in each round
                self.converge()

        with self.working(), Transaction() as change:
            change.on_refusal(go_back)
            yield change

    def prepare(
        self,
        change: Transaction,
        graphs: GraphChoice,
        settings: str | None = None,
        trial: GraphChoice | None = None,
        new_tenants: Collection[str] = (),
    ) -> None:
        """The last step before a commit, since a router tries a graph only by running it. `trial` is run in the
        place of `graphs`, if those must wait for the commit."""
        wanted = self._settings if settings is None else self._with_running_mtus(json.loads(settings), new_tenants)
        if settings is not None or graphs.running != self.graphs.running:
            graphs.check(self.driver, wanted)
        if graphs.running != self.graphs.running:
            change.store(self.folder / generate.GRAPH, graphs.running.encode())
        if wanted != self._settings:
            self.agent.request("prepare", settings=_text(wanted))
            change.on_refusal(self._unprepare_agent)
            change.store(self.folder / generate.SETTINGS, _text(wanted | self._own_bridge).encode())
        try:
            self.run_graph(trial or graphs)
        except (FileNotFoundError, ConnectionRefusedError):
            if graphs.own not in (None, self.graphs.own) or new_tenants:  # routes alone can wait in their file
                raise Failure("the router is not running, so it cannot try the graph") from None
        bridge = self._own_bridge if graphs.own == self.graphs.own else self._find_bridge(graphs, wanted)

        def adopt() -> None:
            moved = bridge != self._own_bridge
            self.graphs, self._settings, self._own_bridge = graphs, wanted, bridge
            if moved:
                with suppress(OSError):  # it is written again before the agent next starts
                    store(self.folder / generate.SETTINGS, _text(wanted | bridge).encode())

        change.on_commit(adopt)

    def _unprepare_agent(self) -> None:
        with suppress(Failure, OSError):
            self.agent.request("prepare", settings=_text(self._settings))

    def _with_running_mtus(self, settings: Settings, new_tenants: Collection[str]) -> Settings:
        """A running agent keeps the MTUs that it began with, though the kernel's may have changed since."""
        for name, entry in settings.get("tenants", {"": settings}).items():
            before = self._settings.get("tenants", {"": self._settings}).get(name, {})
            entry |= {
                key: before[key] for key in ("mtu", "inside_mtu") if key in before and name not in new_tenants
            }
        return settings

    def _find_bridge(self, graphs: GraphChoice, settings: Settings) -> Settings:
        if graphs.own is None or "tenants" in settings:
            return {}
        with self.router() as router:
            bridge = flat.parse(router.read("flatconfig")).of_class("EnclaveIKEBridge")[0]
            return {"bridge": bridge, "bridge_socket": router.read(f"{bridge}.agent")}

    def run_graph(self, graphs: GraphChoice, always: bool = False) -> None:
        """Until the next `converge`."""
        if graphs.running == self._live_graph and not always:
            return
        try:
            with self.router() as router:
                router.hot_swap(graphs.running)
        except ConnectionResetError:
            raise Failure("the router ended while it took the new graph") from None
        except Failure as failure:
            raise Failure(describe_refusal(graphs.name, failure)) from None
        self._live_graph = graphs.running

    def run_settings(self, without: Collection[str] = ()) -> None:
        """`without` are tenants to leave out, until the next `converge`."""
        settings = self._settings | self._own_bridge
        if without:
            settings["tenants"] = {name: one for name, one in settings["tenants"].items() if name not in without}
        if settings != self._live_settings:
            with suppress(FileNotFoundError, ConnectionError):  # it will start from its file
                self.agent.request("reload", settings=_text(settings))
                self._live_settings = settings

    def converge(self) -> None:
        self._copy_disconnected()
        with self.working():
            with suppress(FileNotFoundError, ConnectionRefusedError):  # it will start from its file
                self.run_graph(self.graphs)
            self.run_settings()

    def await_pairing(self, tenant: str = "") -> None:
        """A new policy reaches EnclaveESP when the agent pairs with it. A router that is down has no SAs."""

        def paired() -> bool:
            return bool(self.agent.request("tenants")[tenant]["attached"] or not self._router.started)

        try:
            wait_until(paired, "the pairing", PAIRING_SECONDS)
        except Failure:
            raise Failure(
                f"EnclaveESP has not taken it: {self.agent.request('tenants')[tenant]['router_error']}"
            ) from None
