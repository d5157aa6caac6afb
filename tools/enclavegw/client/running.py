"""A running client: a router with a small graph, its admission, its configuration and perhaps a TUN device."""

import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any

from enclavegw import Code, Failure, devices, one_line, own_addresses, run_folder, say, warn
from enclavegw.client import updating
from enclavegw.client.admission_client import Admission, AdmissionClient, Busy, Unreachable
from enclavegw.client.key_log import KeyLog
from enclavegw.client.report_schedule import AFTER_DROPS, ReportSchedule
from enclavegw.control import HandlerError, RouterControl
from enclavegw.graphs import client as graphs
from enclavegw.guard import EndpointGuard
from enclavegw.guard.tun_device import TunDevice, inner_mtu
from enclavegw.iproute import ip
from enclavegw.preload.manifest import Manifest
from enclavegw.provisioning.quoting import quoter_for
from enclavegw.router import RouterSetup
from enclavegw.site.model import Stage
from enclavegw.supervisor import enclave_program
from enclavegw.supervisor.loop import Supervisor
from enclavegw.supervisor.preloaded_process import PreloadedProcess
from enclavegw.tenant.retry import retry_while
from enclavegw.udp_ports import NAT_TRAVERSAL_PORT
from enclavegw.values import Port

GRAPH = "client.click"
POLL_INTERVAL, START_INTERVAL, MIN_RETRY_DELAY, MAX_RETRY_DELAY = 0.1, 0.02, 0.5, 30.0  # seconds
STAGE_CHECK_INTERVAL, OUTDATED_SECONDS, BUSY_SECONDS = 1.0, 5.0, 30.0


def _retry_while_busy(call: Callable[[], None]) -> None:
    """Many clients that start at once behind one NAT exceed the admission service's limit for an address."""
    deadline = time.monotonic() + BUSY_SECONDS
    while time.monotonic() < deadline:
        with suppress(Busy):
            return call()
        time.sleep(random.uniform(0.1, 1))
    return call()


class RunningClient:
    def __init__(
        self,
        supervisor: Supervisor,
        admission_port: Port,
        tenant: bytes,
        token: bytes,
        program: str,
        arguments: Sequence[str],
        tun: str,
    ) -> None:
        self._supervisor, self._quoter = supervisor, quoter_for(supervisor.backend)
        self._control: RouterControl | None = None
        self._admission_port, self._tenant, self._token = admission_port, tenant, token
        self._program, self._arguments, self._tun = program, arguments, tun
        self._process: PreloadedProcess | None = None
        self._guard: EndpointGuard | None = None
        self._device: TunDevice | None = None
        self._key_log: KeyLog | None = None
        self._mtu = devices.DEFAULT_MTU
        self._last_logged = self._last_error = ""
        self._reset()

    def _reset(self) -> None:
        """Forgets the state that a restart of the router loses along with the enclave."""
        self._admission: Admission | None = None
        self._connected = False
        self._stages: Sequence[Stage] = ()
        self._version = 0
        self._routed: object = None
        self._checked_at, self._outdated_since = 0.0, math.inf
        self._retry_at, self._retry_delay = 0.0, MIN_RETRY_DELAY
        self._schedules: dict[Stage, ReportSchedule] = {}

    def start(self, state_folder: Path, key_log: Path | None, manifest: Manifest | None = None) -> None:
        supervisor = self._supervisor
        if self._program == graphs.TUN:
            self._key_log = supervisor.enter_context(
                KeyLog(key_log, partial(supervisor.connect_to_router, 5), self._ids_elements)
            )
            self._device = TunDevice(self._tun)
            supervisor.callback(self._device.delete)
            self._guard = supervisor.enter_context(EndpointGuard(state_folder, f"client {self._tun}"))
        self._locate_admission_service()
        _retry_while_busy(self._service_client.read_greeting)
        self._gateway = self._service_client.gateway
        if self._guard and self._device:
            self._guard.exempt_gateway(self._gateway, NAT_TRAVERSAL_PORT)
            self._device.set_up(self._mtu)
        if manifest:
            self._process = supervisor.enter_context(PreloadedProcess(manifest, self._arguments, supervisor.folder))
        setup = RouterSetup(GRAPH, self._graph(()), descriptors=[self._process.listener] if self._process else [])
        self._service = supervisor.add_router(lambda: setup, self._on_router_start)
        supervisor.callback(self._leave)
        self._service.start()
        if self._process:  # it is admitted when it first uses the network
            supervisor.callback(self._process.stop)
        else:
            _retry_while_busy(lambda: self._connect_to_gateway(self._router()))

    def _graph(self, stages: Sequence[Stage]) -> str:
        listener = self._process.listener if self._process else None
        return graphs.graph(self._gateway, self._program, self._arguments, stages, self._tun, listener)

    def _ids_elements(self) -> list[str]:
        return [graphs.element_of(stage) for stage in self._stages if stage.kind == "ids"]

    def _locate_admission_service(self) -> None:
        port = self._guard.exempt_admission(self._admission_port) if self._guard else self._admission_port
        self._service_client = AdmissionClient(port, self._tenant)

    def _on_router_start(self) -> None:
        if self._control:
            self._control.close()
        self._control = self._supervisor.connect_to_router()
        self._reset()

    def _router(self) -> RouterControl:
        assert self._control is not None
        return self._control

    def _leave(self) -> None:
        """This uses a new connection, since a signal may have interrupted a command on the old one."""
        if self._control:
            self._control.close()
            with suppress(OSError, Failure), closing(self._supervisor.connect_to_router(5)) as router:
                router.write("client.leave")
                self._report(router, leaving=True)

    def _connect_to_gateway(self, router: RouterControl) -> None:
        def to_enclave(message: bytes) -> bytes:
            try:
                return router.exchange("client.provision", message)
            except HandlerError as error:
                raise (Unreachable if error.code == Code.NOT_READY else Failure)(error.reason) from None

        if self._admission is None:
            self._admission = retry_while(
                Code.QUOTING, "admission", lambda: self._service_client.admit(to_enclave, self._token, self._quoter)
            )
            say(f"admitted as client {self._admission.client} of application {self._admission.application}")
        self._update(router, 0)
        router.write("client.connect")
        self._connected = True

    def _set_stages(self, stages: Sequence[Stage]) -> None:
        self._router().hot_swap(self._graph(stages))
        had_ids, self._stages = bool(self._ids_elements()), stages
        if self._key_log is None:
            return
        for element in self._ids_elements():
            self._router().write(f"{element}.key_log")  # from now on it waits for keys that are late
        if self._ids_elements() and not had_ids:
            say(f"if the IDS is to read TLS, programs need SSLKEYLOGFILE={self._key_log.path}")

    def _update(self, router: RouterControl, announced: int) -> None:
        assert self._admission is not None
        given = self._service_client.fetch(self._admission)
        if given and given.version < self._version:
            raise Failure(
                f"the configuration is refused: its version {given.version} is older than {self._version}"
            )
        if given and given.version > self._version:
            updating.install(router, self._supervisor.folder, self._stages, given, self._set_stages)
            self._version = given.version
            chain = ", ".join(stage.name for stage in given.rule_sets) or "no functions"
            say(f"configuration {given.version} is in force: {chain}")
        if self._version < announced:
            raise Failure(f"the admission service does not have configuration {announced}")

    def _report(self, router: RouterControl, leaving: bool = False) -> None:
        """Sends each stage's report if the stage has seen packets. The host cannot tell whether it has alerts."""
        for stage in self._stages:
            element = graphs.element_of(stage)
            now = time.monotonic()
            schedule = self._schedules.setdefault(stage, ReportSchedule(now - AFTER_DROPS))
            if self._admission is None or not (leaving or schedule.may_be_due(now)):
                continue
            passed, dropped = router.read_json(f"{element}.count"), router.read_json(f"{element}.drops")
            if schedule.may_have_alerts(passed, dropped) if leaving else schedule.due(now, passed, dropped):
                whole = leaving or schedule.needs_all(dropped)
                query_stage = partial(router.exchange, f"{element}.report")
                self._service_client.report(self._admission, stage, query_stage, whole)
                schedule.record(time.monotonic(), passed, dropped, whole)

    def _follow_state(self, state: dict[str, Any]) -> None:
        message = state["state"] + (f": {state['error']}" if state["error"] else "")
        if state["unanswered"]:
            message += f", UDP {NAT_TRAVERSAL_PORT} at {self._gateway}"
        if state["state"] == "up":
            troubles = message.removeprefix("up").replace(":", "; renewing:", 1)
            message = f"up, at {state['address']}, for {state['reaches']}{troubles}"
            lease = state["address"], state["reaches"], state["mtu"]
            if self._program == graphs.TUN and self._routed != lease:
                self._route(*lease)
                self._routed = lease
        if state["state"] == "refused":
            raise Failure(f"the gateway refuses: {one_line(state['error'])}")
        if message not in (self._last_logged, "connecting"):
            say(one_line(message))
        self._last_logged = message

    def _route(self, address: str, reaches: str, mtu: int) -> None:
        subnets = [IPv4Network(word.partition("[")[0]) for word in reaches.replace(",", " ").split()]
        assert self._guard is not None and self._device is not None
        self._guard.cover(subnets)
        route = own_addresses.route_to(self._gateway)
        self._mtu = min(mtu, inner_mtu(route.mtu)) if route else mtu
        self._device.set_up(self._mtu)
        links = ip("-4", "address", "show", "dev", self._tun)
        earlier = {f"{one['local']}/{one['prefixlen']}" for link in links for one in link["addr_info"]}
        self._device.change_addresses([f"{address}/32"], earlier - {f"{address}/32"})
        self._guard.route_into(self._tun, IPv4Address(address))

    def _restart_reason(self, router: RouterControl, state: str) -> str | None:
        """Returns a fault that only a restart can repair, because an enclave is admitted only once."""
        now = time.monotonic()
        if self._device:
            self._device.set_up(self._mtu)
            if reason := self._device.reason_to_reopen():
                return reason
        self._outdated_since = min(self._outdated_since, now) if state == "outdated" else math.inf
        if now - self._outdated_since > OUTDATED_SECONDS:
            return "the gateway has another build, epoch or policy than its admission names, so it needs a new one"
        if now - self._checked_at > STAGE_CHECK_INTERVAL:
            self._checked_at = now
            for stage in self._stages:
                if not router.read(f"{graphs.element_of(stage)}.peak_heap").isdigit():
                    return f"the enclave of function {stage.name} is lost"
        return None

    def _reconcile(self) -> None:
        run_folder.restore(self._supervisor.folder)
        self._service.keep_running()  # in this thread, since a restart resets this object's state
        if self._guard:
            self._guard.reconcile()
        router = self._router()
        (self._process or enclave_program).exit_if_ended(router, "client", self._service)
        state = router.read_json("client.state")
        if self._connected:
            self._follow_state(state)
        if reason := self._restart_reason(router, state["state"]):
            self._service.restart(reason)
            return
        if time.monotonic() < self._retry_at or not (self._connected or router.read_json("client.started")):
            return
        try:
            if self._last_error:
                self._locate_admission_service()
            if not self._connected:
                self._connect_to_gateway(router)
            elif state["newest"] > self._version:
                self._update(router, state["newest"])
            self._report(router)
            self._last_error, self._retry_delay = "", MIN_RETRY_DELAY
        except Failure as failure:
            if self._admission is None and not isinstance(failure, Unreachable):
                raise
            if self._last_error != str(failure):
                warn(f"{one_line(failure)}; trying on")
            self._last_error, self._retry_at = str(failure), time.monotonic() + self._retry_delay
            self._retry_delay = min(2 * self._retry_delay, MAX_RETRY_DELAY)

    def run(self) -> None:
        """Returns when a signal stops the client. Raises SystemExit when its program ends."""

        def wait(seconds: float) -> None:
            time.sleep(seconds if self._connected else START_INTERVAL)

        self._supervisor.run(self._reconcile, wait, POLL_INTERVAL, stop_on_failure=True)
