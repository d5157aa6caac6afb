"""A running client: a router with a small graph, its admission, its configuration and perhaps a TUN device."""

import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any

from enclavegw import Failure, generate, iproute, one_line, run_folder, say
from enclavegw.client import updating
from enclavegw.client.admission_client import Admitted, Busy, Office, Unreachable
from enclavegw.control import Control, HandlerError
from enclavegw.graphs import client as graphs
from enclavegw.guard import EndpointGuard
from enclavegw.installation import Driver
from enclavegw.provisioning.quoting import Quoter
from enclavegw.router import router_environment
from enclavegw.site.model import Stage
from enclavegw.site.values import Port
from enclavegw.supervisor import enclave_program
from enclavegw.supervisor.service import Program, Service, probe_router
from enclavegw.tenant.patience import while_quoting

GRAPH = "client.click"
GATEWAY_PORT = 4500
BETWEEN_LOOKS, FIRST_RETRY, LAST_RETRY = 0.1, 0.5, 30.0  # seconds
REPORT_AFTER_DROPS, REPORT_AFTER_TRAFFIC = 10.0, 60.0  # at most this often
BETWEEN_CHECKS, WHILE_OUTDATED, WHILE_BUSY = 1.0, 5.0, 30.0


def _when_free(call: Callable[[], None]) -> None:
    """Many that start at once behind one NAT are more than the admission service takes."""
    patience = time.monotonic() + WHILE_BUSY
    while time.monotonic() < patience:
        with suppress(Busy):
            return call()
        time.sleep(random.uniform(0.1, 1))
    return call()


class RunningClient(ExitStack):
    def __init__(
        self, admission: Port, tenant: bytes, token: bytes, program: str, arguments: Sequence[str], tun: str
    ) -> None:
        super().__init__()
        self._admission, self._tenant, self._token = admission, tenant, token
        self._program, self._arguments, self._tun = program, arguments, tun
        self._guard: EndpointGuard | None = None
        self._told = self._trouble = ""
        self._forget()

    def _forget(self) -> None:
        """As its enclave has, when it is new."""
        self._admitted: Admitted | None = None
        self._connected = False
        self._stages: Sequence[Stage] = ()
        self._version = 0
        self._routed: object = None
        self._checked_at, self._outdated_since = 0.0, math.inf
        self._retry_at, self._pause = 0.0, FIRST_RETRY
        self._reported: dict[Stage, tuple[float, int, int]] = {}  # when, and its packets passed and dropped by then

    def start(self, driver: Driver, backend: str, folder: Path, state_folder: Path) -> None:
        self._folder, self._quoter = folder, Quoter() if backend == "sgx" else None
        if self._program == graphs.TUN:
            self._guard = self.enter_context(EndpointGuard(state_folder, f"client {self._tun}"))
        self._find_office()
        _when_free(self._office.look)
        self._gateway = self._office.gateway
        if self._guard:
            self._guard.reach_gateway(self._gateway, GATEWAY_PORT)
        options = graphs.tun_arguments([], self._tun) if self._program == graphs.TUN else []
        command = [str(driver.program), *options, "-R", "-u", generate.ROUTER_SOCKET, GRAPH]
        files = {GRAPH: graphs.graph(self._gateway, self._program, self._arguments, ()).encode()}
        environment = router_environment(driver, backend) | {"RUNTIME_DIRECTORY": str(folder)}
        router = Program("router", lambda: (command, files), probe_router(folder), self._reach)
        self._service = self.enter_context(closing(Service(router, folder, environment)))
        self._control: Control | None = None
        self.callback(self._leave)
        self._service.start()
        _when_free(lambda: self._join(self._router()))

    def _find_office(self) -> None:
        port = self._guard.reach_admission(self._admission) if self._guard else self._admission
        self._office = Office(port, self._tenant)

    def _reach(self) -> None:
        if self._control:
            self._control.close()
        self._control = Control(self._folder / generate.ROUTER_SOCKET)
        self._forget()

    def _router(self) -> Control:
        assert self._control is not None
        return self._control

    def _leave(self) -> None:
        if self._control:
            with suppress(OSError, Failure), closing(self._control), self._new_control() as router:
                router.write("client.leave")
                self._report(router, leaving=True)

    def _new_control(self) -> closing[Control]:
        """An interruption may have left the other in mid-command."""
        return closing(Control(self._folder / generate.ROUTER_SOCKET, timeout=5))

    def _join(self, router: Control) -> None:
        def to_enclave(message: bytes) -> bytes:
            try:
                return router.converse("client.provision", message)
            except HandlerError as error:
                raise Failure(error.reason) from None

        if self._admitted is None:
            self._admitted = while_quoting(lambda: self._office.admit(to_enclave, self._token, self._quoter))
            say(f"admitted as client {self._admitted.client} of application {self._admitted.application}")
        self._update(router, 0)
        router.write("client.connect")
        self._connected = True

    def _set_stages(self, stages: Sequence[Stage]) -> None:
        self._router().hot_swap(graphs.graph(self._gateway, self._program, self._arguments, stages))
        self._stages = stages

    def _update(self, router: Control, announced: int) -> None:
        assert self._admitted is not None
        given = self._office.fetch(self._admitted)
        if given and given.version < self._version:
            raise Failure(
                f"the configuration is refused: its version {given.version} is older than {self._version}"
            )
        if given and given.version > self._version:
            updating.install(router, self._folder, self._stages, given, self._set_stages)
            self._version = given.version
            chain = ", ".join(stage.name for stage in given.rule_sets) or "no functions"
            say(f"configuration {given.version} is in force: {chain}")
        if self._version < announced:
            raise Failure(f"the admission service does not have configuration {announced}")

    def _report(self, router: Control, leaving: bool = False) -> None:
        """The host cannot tell whether there are alerts, only whether there have been packets."""
        for stage in self._stages:
            element = graphs.element_of(stage)
            when, passed, dropped = self._reported.setdefault(stage, (time.monotonic() - REPORT_AFTER_DROPS, 0, 0))
            since = math.inf if leaving else time.monotonic() - when
            if since < REPORT_AFTER_DROPS or self._admitted is None:
                continue
            counts = router.read_json(f"{element}.count"), router.read_json(f"{element}.drops")
            if counts[1] != dropped or (counts[0] != passed and since > REPORT_AFTER_TRAFFIC):
                self._office.report(self._admitted, stage, partial(router.converse, f"{element}.report"))
                self._reported[stage] = (time.monotonic(), *counts)

    def _follow(self, state: dict[str, Any]) -> None:
        news = state["state"] + (f": {state['error']}" if state["error"] else "")
        if state["unanswered"]:
            news += f", UDP {GATEWAY_PORT} at {self._gateway}"
        if state["state"] == "up":
            news = f"up, at {state['address']}, for {state['reaches']}" + news[2:].replace(":", "; renewing:", 1)
            if self._program == graphs.TUN and self._routed != (
                lease := (state["address"], state["reaches"], state["mtu"])
            ):
                self._route(*lease)
                self._routed = lease
        if state["state"] == "refused":
            raise Failure(f"the gateway refuses: {one_line(state['error'])}")
        if news not in (self._told, "connecting"):
            say(one_line(news))
        self._told = news

    def _route(self, address: str, reaches: str, mtu: int) -> None:
        subnets = [IPv4Network(word.partition("[")[0]) for word in reaches.replace(",", " ").split()]
        assert self._guard is not None
        self._guard.cover(subnets)
        iproute.lease(self._tun, IPv4Address(address), mtu)
        self._guard.route_into(self._tun, IPv4Address(address), mtu)

    def _fault(self, router: Control, state: str) -> str | None:
        """That only new enclaves can mend, since one is admitted once."""
        now = time.monotonic()
        self._outdated_since = min(self._outdated_since, now) if state == "outdated" else math.inf
        if now - self._outdated_since > WHILE_OUTDATED:
            return "the gateway is another build, so this needs a new admission"
        if now - self._checked_at > BETWEEN_CHECKS:
            self._checked_at = now
            for stage in self._stages:
                if not router.read(f"{graphs.element_of(stage)}.peak_heap").isdigit():
                    return f"the enclave of function {stage.name} is lost"
        return None

    def _tend(self) -> int | None:
        router = self._router()
        if (status := enclave_program.exit_status(router, "client", self._service)) is not None:
            return status
        state = router.read_json("client.state")
        if self._connected:
            self._follow(state)
        if fault := self._fault(router, state["state"]):
            self._service.restart(fault)
            return None
        if time.monotonic() < self._retry_at:
            return None
        try:
            if self._trouble:
                self._find_office()
            if not self._connected:
                self._join(router)
            elif state["newest"] > self._version:
                self._update(router, state["newest"])
            self._report(router)
            self._trouble, self._pause = "", FIRST_RETRY
        except Failure as failure:
            if self._admitted is None and not isinstance(failure, Unreachable):
                raise
            if self._trouble != str(failure):
                say(f"warning: {one_line(failure)}; trying on")
            self._trouble, self._retry_at = str(failure), time.monotonic() + self._pause
            self._pause = min(2 * self._pause, LAST_RETRY)
        return None

    def run(self) -> int:
        """Until its program ends, with that one's status."""
        while True:
            run_folder.restore(self._folder)
            self._service.keep_running()
            if self._guard:
                self._guard.tend()
            with suppress(OSError):  # the router is being started again
                if (status := self._tend()) is not None:
                    return status
            time.sleep(BETWEEN_LOOKS)
