"""Runs a site's gateway in the foreground: generates its files, starts the router and the agent, provisions the
enclave, and starts again whichever ends. It stops on SIGINT, SIGTERM or SIGHUP, after telling the peers."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure, devices, generate
from enclavegw.agent import AgentControl
from enclavegw.control import Control
from enclavegw.installation import Driver, Installation
from enclavegw.processes import TIED_TO_PARENT, Command, stop, wait_until
from enclavegw.router import router_environment
from enclavegw.site.model import Side, Site
from enclavegw.tenant.channel import provision
from enclavegw.tenant.measurement import measurements
from enclavegw.tenant.policy import sign_policy

SUMMARY = "run a site's gateway in the foreground"
LONGEST_SOCKET_PATH = 107
FIRST_PAUSE, LONGEST_PAUSE, STEADY = 0.1, 5.0, 10.0  # seconds before a restart, and of running well


def say(text: str) -> None:
    print(f"enclavegw: {text}", file=sys.stderr, flush=True)


class Service:
    """A program that is to keep running. `prepare` is tried until the program is far enough along for it."""

    def __init__(
        self, name: str, command: Command, folder: Path, environment: dict[str, str], prepare: Callable[[], None]
    ) -> None:
        self._name, self._command, self._folder, self._environment = name, command, folder, environment
        self._prepare = prepare
        self._process: subprocess.Popen[str] | None = None
        self._pause = FIRST_PAUSE
        self._started = self._restart_at = 0.0

    def start(self) -> None:
        self._remove_files()
        self._started = time.monotonic()
        process = self._process = subprocess.Popen(
            [*TIED_TO_PARENT, *self._command],
            cwd=self._folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl-C is for us, so that they stop in order
            umask=0o077,
        )
        (self._folder / f"{self._name}.pid").write_text(f"{process.pid}\n")

        def prepared() -> bool:
            if process.poll() is not None:
                raise Failure(f"the {self._name} did not start")
            try:
                self._prepare()
            except (FileNotFoundError, ConnectionError):
                return False
            return True

        wait_until(prepared, f"the {self._name} to start", timeout=120)

    def keep_running(self) -> None:
        if self._process is None:
            if time.monotonic() >= self._restart_at:
                try:
                    self.start()
                except (Failure, OSError) as failure:
                    self._ended(str(failure))
        elif (code := self._process.poll()) is not None:
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
            self._ended(f"the {self._name} {how}")

    def _ended(self, why: str) -> None:
        say(f"{why}; starting it again")
        self.close()
        now = time.monotonic()
        self._pause = FIRST_PAUSE if now - self._started > STEADY else min(2 * self._pause, LONGEST_PAUSE)
        self._restart_at = now + self._pause

    def close(self) -> None:
        if self._process is not None:
            stop(self._process)
        self._process = None
        self._remove_files()

    def _remove_files(self) -> None:
        """FastClick does not start while a dead router's socket is there."""
        for suffix in ("pid", "sock"):
            (self._folder / f"{self._name}.{suffix}").unlink(missing_ok=True)


@contextmanager
def _run_folder(given: Path | None) -> Iterator[Path]:
    with ExitStack() as resources:
        folder = (
            given or Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="enclavegw-")))
        ).absolute()
        if len(bytes(folder / generate.ROUTER_SOCKET)) > LONGEST_SOCKET_PATH:
            raise Failure(f"{folder} is too long a path for sockets; give a shorter one with --run-dir")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
        resources.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(f"another gateway is running in {folder}") from None
        yield folder


def _check_interface(name: str, side: Side) -> None:
    if not devices.is_kernel_interface(side):
        return
    present = [interface for _, interface in socket.if_nameindex()]
    if side.interface not in present:
        raise Failure(f"{name}.interface: there is no {side.interface}; this machine has {', '.join(present)}")
    try:
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW).close()
    except PermissionError:
        raise Failure(f"opening {side.interface} needs root, or CAP_NET_RAW and CAP_NET_ADMIN") from None
    if not devices.kernel_flags(side) & devices.IFF_UP:
        raise Failure(f"{name}.interface: {side.interface} is down; run `ip link set {side.interface} up`")
    if not devices.kernel_flags(side) & devices.IFF_RUNNING:
        say(f"warning: {side.interface} has no link")
    if devices.mtu(side) > (most := devices.kernel_mtu(side) or 0):
        raise Failure(f"{name}.mtu: expected at most {most}, which is the MTU of {side.interface}")
    if devices.kernel_has(side.address.ip):
        say(f"warning: the kernel has {side.address.ip} too, and will answer for it; delete it there")


def _ask_dpdk_for_macs(site: Site, driver: Driver, environment: dict[str, str]) -> Iterator[str]:
    for name, side in generate.sides(site).items():
        if devices.known_mac(side) is None:
            graph = (
                f'require(package "enclavegw"); port :: FromDPDKPort({devices.port_name(side, name)}) -> Discard'
            )
            command = [str(driver.program), *generate.router_arguments(site), "-q", "-h", "port.mac", "-e", graph]
            result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
            if result.returncode != 0:
                raise Failure(f"{name}.interface: DPDK cannot open {side.interface}:\n{result.stderr.strip()}")
            yield f"{name.upper()}_MAC={result.stdout.split()[-1]}"


def run(installation: Installation, site: Site, driver: Driver, backend: str, run_folder: Path | None) -> None:
    for name, side in generate.sides(site).items():
        _check_interface(name, side)
    say("playing both operator and tenant: this host can read the credential files")
    if backend != "sgx":
        say(f"warning: backend {backend} is a simulation, and protects nothing from this host")

    # The tenant's key lasts as long as the enclaves that pin it, and is never stored.
    key = Ed25519PrivateKey.generate()
    policy = sign_policy(site, key, *(measurements(installation, name, backend) for name in ("ike", "esp")))

    with _run_folder(run_folder) as folder, ExitStack() as services:
        generate.write(site, folder)
        environment = router_environment(driver, backend) | {"RUNTIME_DIRECTORY": str(folder)}
        macs = list(_ask_dpdk_for_macs(site, driver, environment))

        def reach_router() -> None:
            Control(folder / generate.ROUTER_SOCKET).close()

        def provision_agent() -> None:
            provision(AgentControl(folder / generate.AGENT_SOCKET).to_enclave, key, policy)

        graph = [*generate.router_arguments(site), "-R", "-u", generate.ROUTER_SOCKET, generate.GRAPH, *macs]
        router = Service("router", [driver.program, *graph], folder, environment, reach_router)
        agent = Service("agent", [installation.agent, generate.SETTINGS], folder, environment, provision_agent)
        for service in (router, agent):  # the agent stops first, while its Deletes can still leave
            services.enter_context(closing(service)).start()
        say(f"running on {driver.name}, with its files and sockets in {folder}")
        try:
            while True:
                time.sleep(0.1)
                router.keep_running()
                agent.keep_running()
        except KeyboardInterrupt:
            say("stopping")
