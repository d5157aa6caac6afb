"""A gateway's router and agent, kept running, and changed while they run."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from enclavegw import Failure, devices, generate, warn
from enclavegw.agent import AgentControl, tenants_in
from enclavegw.control import RouterControl
from enclavegw.gateway.graph_choice import GraphChoice, describe_refusal
from enclavegw.gateway.roles import Peers, Role, RoleControl
from enclavegw.generate import Settings, settings_text
from enclavegw.graphs import flat
from enclavegw.graphs.port_mode import sides
from enclavegw.installation import Installation
from enclavegw.probing import probe_ports
from enclavegw.processes import Launch, wait_until
from enclavegw.router import RouterSetup
from enclavegw.run_folder import AGENT_SETTINGS, AGENT_SOCKET
from enclavegw.site.model import Host
from enclavegw.storing import store
from enclavegw.supervisor.loop import Supervisor
from enclavegw.supervisor.service import Program, Service
from enclavegw.supervisor.watchdog import BUSY_PROBES
from enclavegw.transaction import Transaction

AGENT_STOP_SECONDS = 20  # it takes up to 15 to tell its peers
PAIRING_SECONDS = 5.0
AGENT_LOG_FLAGS = {"warning": ["--quiet"], "info": [], "debug": ["--debug"]}
DISCONNECTED = "*.disconnected"  # the files in which the agent lists the disconnected tunnels


def _without_tunnels(settings: Settings) -> Settings:
    """A running agent gets its tunnels with each policy, and reads those in its settings only when it starts."""
    return settings | {"tunnels": []} if "tunnels" in settings else settings


class GatewayProcesses:
    """`graphs`, `files` and the agent's settings are the desired state. A process that restarts begins from that
    state, and `converge` brings the running processes to it, after a commit and after a refusal alike."""

    def __init__(
        self,
        supervisor: Supervisor,
        installation: Installation,
        host: Host,
        log_level: str = "info",
        role: Role = Role.ACTIVE,
    ) -> None:
        self._agent_command: list[str | Path] = [installation.agent, AGENT_SETTINGS, *AGENT_LOG_FLAGS[log_level]]
        self.supervisor, self.installation, self.folder = supervisor, installation, supervisor.folder
        self.agent = AgentControl(self.folder / AGENT_SOCKET, BUSY_PROBES)
        self.graphs = GraphChoice()
        self.files: Mapping[str, bytes] = {}  # that the graph reads
        self._settings: Settings = {}
        self._own_bridge: Settings = {}  # with one tenant, an operator's own bridge may have any name and socket
        self._live_graph, self._live_settings = "", Settings()
        self._disconnected: dict[str, bytes] = {}
        self._changing, self._changes = threading.RLock(), 0

        # A router or an agent that starts takes this role. Where it may change, they begin as a standby.
        self.role, self.changing_role = role, threading.Lock()
        self.handing_over = False  # an upgrade has the roles
        self._owed_peers: Peers | None = None
        self.roles = RoleControl(self.folder, in_port_mode=bool(sides(host)))
        self._handover: Sequence[tuple[int, int, str]] = ()
        self._services: list[Service] = []
        self._build, self.has_mixed_builds = installation.stamp(), False

        self._host = host
        self._sides = {name: side for name, side in sides(host).items() if devices.is_kernel_interface(side)}
        self._interfaces = {name: devices.identity(side) for name, side in self._sides.items()}
        self._mac_defines = self.probe(host)

    def probe(self, host: Host) -> list[str]:
        """Call this before generating a graph for the host."""
        return probe_ports(host, self.supervisor.driver, self.supervisor.environment)

    def router(self) -> closing[RouterControl]:
        return closing(self.supervisor.connect_to_router(BUSY_PROBES))

    def _router_setup(self) -> RouterSetup:
        self._check_build()
        graph = self._live_graph = self.graphs.running
        arguments, handover, self._handover = generate.router_arguments(self._host), self._handover, ()
        return RouterSetup(
            generate.GRAPH, graph, arguments, self._mac_defines, self.files, self._starts_as_standby(), handover
        )

    def _starts_as_standby(self) -> bool:
        return self.role == Role.STANDBY or self._host.standby is not None

    def is_outdated(self) -> bool:
        return self.installation.stamp() != self._build

    def refuse_if_outdated(self) -> None:
        if self.is_outdated():
            raise Failure("another build has been installed; run `enclavegw upgrade` first, or restart the gateway")

    def owe_role(self, peers: Peers) -> None:
        """The router and the agent get `role` now, or else in a later round."""
        self._owed_peers = peers
        with suppress(OSError, Failure):
            self.send_owed_role()

    def send_owed_role(self) -> None:
        with self.changing_role:
            if self._owed_peers is not None:
                self.roles.set(self.role, self._owed_peers)
                self._owed_peers = None

    def _check_build(self) -> None:
        """A program that starts now would be of another build than the rest."""
        if self.is_outdated():
            self.has_mixed_builds = True
            raise Failure("another build has been installed")

    @property
    def restarts(self) -> int:
        return sum(service.restarts for service in self._services)

    def failing(self) -> str | None:
        return next(filter(None, (service.failing for service in self._services)), None)

    def disconnected(self) -> set[tuple[str, str]]:
        """Returns each tenant and tunnel."""
        return {
            (path.name.removesuffix(DISCONNECTED[1:]), name)
            for path in self.folder.glob(DISCONNECTED)
            for name in path.read_text().split()
        }

    def _launch_agent(self) -> Launch:
        self._check_build()
        settings = self._live_settings = self._settings | self._own_bridge
        files = {AGENT_SETTINGS: settings_text(settings).encode()}
        if not (self.folder / AGENT_SETTINGS).exists():  # the folder has been removed
            files |= self._disconnected
        return Launch(
            [*self._agent_command, *["--standby"] * self._starts_as_standby()], self.supervisor.environment, files
        )

    def _copy_disconnected(self) -> None:
        with suppress(OSError):
            lists = {path.name: path.read_bytes() for path in self.folder.glob(DISCONNECTED)}
            if (self.folder / AGENT_SETTINGS).exists():
                self._disconnected = lists

    def inherit(self, old_folder: Path, handover: Sequence[tuple[int, int, str]]) -> None:
        """Before the start, from the build that this one takes over from."""
        self._handover = handover
        self._disconnected = {path.name: path.read_bytes() for path in old_folder.glob(DISCONNECTED)}

    def start(self, graphs: GraphChoice, settings: Settings) -> None:
        self.graphs, self._settings = graphs, settings
        graphs.check(self.supervisor.driver, self._settings)
        for earlier in self.folder.glob(DISCONNECTED):  # from an earlier `up`
            earlier.unlink()
        self._router = self.supervisor.add_router(self._router_setup, busy=lambda: self._changes > 0)
        self._router.start()
        self._own_bridge = self._find_bridge(graphs, self._settings)
        agent = self.supervisor.add(  # it stops before the router, which still carries its Deletes
            Program(
                "agent",
                self._launch_agent,
                lambda seconds: AgentControl(self.folder / AGENT_SOCKET, seconds).request("tenants"),
                busy=lambda: self._changes > 0 or not self._router.answering,
                stop_seconds=AGENT_STOP_SECONDS,
            )
        )
        agent.start()
        self._services = [self._router, agent]
        for service in self._services:
            service.keep_running_in_background()

    def follow_interfaces(self, generate_graph: Callable[[], str]) -> None:
        for name, side in self._sides.items():
            now = devices.identity(side)
            if now is None and self._interfaces[name] is not None:
                warn(f"{side.interface} has gone, and the {name} carries nothing until it is back")
                self._interfaces[name] = None
            elif now != self._interfaces[name] and devices.kernel_flags(side) & devices.IFF_UP:
                with self._changing:
                    self.graphs = replace(self.graphs, generated=generate_graph())
                    self._router.restart(f"the router's {side.interface} has been made anew, or has another MTU")
                self._interfaces[name] = now

    def restart_router(self, reason: str) -> None:
        with self._changing:
            self._router.restart(reason)

    def drop_files(self, names: Collection[str]) -> None:
        self.files = {name: content for name, content in self.files.items() if name not in names}
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def unprovisioned(self) -> list[str]:
        return [name for name, tenant in self.agent.request("tenants").items() if not tenant["provisioned"]]

    @contextmanager
    def working(self) -> Iterator[None]:
        """Allows one change at a time, and tells the watchdogs that the router and the agent may be slow."""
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
        settings: Settings | None = None,
        trial: GraphChoice | None = None,
        new_tenants: Collection[str] = (),
    ) -> None:
        """This must be the last step before a commit, since a router can test a graph only by running it. If
        `graphs` cannot run before the commit, `trial` runs in its place."""
        wanted = self._settings if settings is None else self._with_running_mtus(settings, new_tenants)
        if settings is not None or graphs.running != self.graphs.running:
            graphs.check(self.supervisor.driver, wanted)
        if graphs.running != self.graphs.running:
            change.store(self.folder / generate.GRAPH, graphs.running.encode())
        if _without_tunnels(wanted) != _without_tunnels(self._settings):
            self.agent.request("prepare", settings=settings_text(wanted))
            change.on_refusal(self._unprepare_agent)
        if wanted != self._settings:
            change.store(self.folder / AGENT_SETTINGS, settings_text(wanted | self._own_bridge).encode())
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
                    store(self.folder / AGENT_SETTINGS, settings_text(wanted | bridge).encode())

        change.on_commit(adopt)

    def _unprepare_agent(self) -> None:
        with suppress(Failure, OSError):
            self.agent.request("prepare", settings=settings_text(self._settings))

    def _with_running_mtus(self, settings: Settings, new_tenants: Collection[str]) -> Settings:
        """A running agent keeps the MTUs that it started with, even if the kernel's have changed."""
        for name, entry in tenants_in(settings).items():
            before = tenants_in(self._settings).get(name, {})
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
        """Swaps that graph in. It runs until the next `converge`."""
        if graphs.running == self._live_graph and not always:
            return
        try:
            with self.router() as router:
                router.hot_swap(graphs.running, in_background=graphs.own is None)
        except ConnectionResetError:
            raise Failure("the router ended while it took the new graph") from None
        except Failure as failure:
            raise Failure(describe_refusal(graphs.name, failure)) from None
        self._live_graph = graphs.running

    def run_settings(self, without: Collection[str] = ()) -> None:
        """Has the agent load the settings. The tenants in `without` are left out until the next `converge`."""
        settings = self._settings | self._own_bridge
        if without:
            settings["tenants"] = {name: one for name, one in settings["tenants"].items() if name not in without}
        if _without_tunnels(settings) != _without_tunnels(self._live_settings):
            with suppress(FileNotFoundError, ConnectionError):  # it will start from its file
                self.agent.request("reload", settings=settings_text(settings))
                self._live_settings = settings

    def converge(self) -> None:
        self._copy_disconnected()
        with self.working():
            with suppress(FileNotFoundError, ConnectionRefusedError):  # it will start from its file
                self.run_graph(self.graphs)
            self.run_settings()

    def await_pairing(self, tenant: str = "") -> None:
        """Waits until the agent has paired with EnclaveESP, which then has the new policy. A router that is down
        has no SAs, so there is nothing to wait for."""

        def paired() -> bool:
            return bool(self.agent.request("tenants")[tenant]["attached"] or not self._router.started)

        try:
            wait_until(paired, "the pairing", PAIRING_SECONDS)
        except Failure:
            raise Failure(
                f"EnclaveESP has not taken it: {self.agent.request('tenants')[tenant]['router_error']}"
            ) from None
