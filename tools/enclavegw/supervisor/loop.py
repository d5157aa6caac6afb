"""The supervisor of `up`, `endpoint` and `client`."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from enclavegw import Failure, one_line, run_folder, say, warn
from enclavegw.control import RouterControl
from enclavegw.installation import Driver
from enclavegw.router import RouterSetup, router_environment
from enclavegw.supervisor.service import Program, Service

INTERVAL, INTERVAL_WHILE_RESTARTING, INTERVAL_AFTER_FAILURE = 0.3, 0.1, 1.0  # seconds between rounds


class Supervisor(ExitStack):
    """Claims a run folder and runs programs in it. Its exit stops them, the last one first, along with whatever
    else it was given. `role` is gateway, endpoint or client."""

    def __init__(self, role: str, driver: Driver, backend: str, folder: Path | None) -> None:
        super().__init__()
        self.driver, self.backend = driver, backend
        self.folder = self.enter_context(run_folder.claim(folder, role))
        self.environment = router_environment(driver, backend, self.folder)

    def add(self, program: Program) -> Service:
        """The caller starts the service."""
        return self.enter_context(closing(Service(program, self.folder)))

    def add_router(
        self,
        setup: Callable[[], RouterSetup],
        on_start: Callable[[], object] = lambda: None,
        busy: Callable[[], bool] = lambda: False,
    ) -> Service:
        """`setup` is called for each start."""
        return self.add(
            Program(
                "router",
                lambda: setup().launch(self.driver, self.environment),
                lambda seconds: self.connect_to_router(seconds).close(),
                on_start,
                busy,
            )
        )

    def connect_to_router(self, timeout: float = 60) -> RouterControl:
        return RouterControl(self.folder / run_folder.ROUTER_SOCKET, timeout)

    def run(
        self,
        reconcile: Callable[[], None],
        wait: Callable[[float], None] = time.sleep,
        interval: float = INTERVAL,
        stop_on_failure: bool = False,
    ) -> None:
        """Calls `reconcile` in rounds until a signal stops this process. `wait` passes the time between rounds. A
        Failure is logged once and the next round tries again, unless `stop_on_failure` is set."""
        last_error = ""
        try:
            # Whoever waits for this line may send the signal at once.
            say(f"running on {self.driver.name}, with its files and sockets in {self.folder}")
            while True:
                pause = INTERVAL_WHILE_RESTARTING
                try:
                    with suppress(OSError):  # a program is being started again
                        reconcile()
                        pause, last_error = interval, ""
                except Failure as failure:
                    if stop_on_failure:
                        raise
                    pause = INTERVAL_AFTER_FAILURE
                    if last_error != (last_error := str(failure)):
                        warn(one_line(failure))
                wait(pause)
        except KeyboardInterrupt:
            say("stopping")
