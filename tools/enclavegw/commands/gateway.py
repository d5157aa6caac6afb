"""The operator's commands: `up` and `generate`."""

import argparse
import resource
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path

from enclavegw import Failure, devices, generate, say, warn
from enclavegw.commands import options
from enclavegw.gateway import kernel_checks
from enclavegw.gateway.graph_choice import GraphChoice
from enclavegw.gateway.processes import AGENT_LOG_FLAGS, GatewayProcesses
from enclavegw.gateway.request_socket import RequestServer
from enclavegw.gateway.requests import RequestHandler
from enclavegw.gateway.roles import Role
from enclavegw.gateway.running import RunningGateway
from enclavegw.gateway.standby.machine import StandbyMachine
from enclavegw.gateway.upgrade.handing_over import HandingOver
from enclavegw.gateway.upgrade.succession import Succession
from enclavegw.gateway.upgrade.taking_over import TakingOver
from enclavegw.graphs.port_mode import sides
from enclavegw.guard import gateway_guard
from enclavegw.operating.cores import check_cores
from enclavegw.operating.gateway_client import GatewayClient
from enclavegw.operating.status import gather
from enclavegw.run_folder import AGENT_SETTINGS
from enclavegw.site import peer_names
from enclavegw.site.model import Host, Site
from enclavegw.site.value_types import DEFAULT_METRICS
from enclavegw.supervisor.loop import Supervisor
from enclavegw.terminal import progress

UP = """Runs a site's gateway in the foreground: generates its files, starts the router and the agent, and starts
again whichever ends or hangs. With a [provisioning] table it waits for its tenants, and reads no credential;
without one, it provisions the enclave itself. It stops on SIGINT, SIGTERM or SIGHUP, after telling the peers."""


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "up", up, "run a site's gateway in the foreground", UP, long_running=True
    )
    options.add_site(parser)
    options.add_driver_and_backend(parser)
    options.add_folders(parser)
    parser.add_argument(
        "--log-level",
        type=str.lower,
        choices=AGENT_LOG_FLAGS,
        default="info",
        help="for the tunnels: warning has only their errors, and debug every IKE message; default: info",
    )

    parser = options.add_command(
        commands, "generate", generate_files, "write a site's graph and agent settings", generate.__doc__
    )
    options.add_site(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", required=True, help=f"for {generate.GRAPH} and {AGENT_SETTINGS}"
    )


def _load(path: Path, lookup_timeout: float = peer_names.LONG_TIMEOUT) -> generate.Plan:
    with progress(f"reading {path}"):
        plan = generate.read_plan(path, lookup_timeout)
    warn(*generate.warnings_of(plan))
    return plan


def generate_files(arguments: argparse.Namespace) -> None:
    print(*generate.write(_load(arguments.site), arguments.out), sep="\n")


def _serve_metrics(supervisor: Supervisor, host: Host, required: bool) -> None:
    if not (listen := host.metrics):
        return
    from enclavegw.operating import metrics  # its HTTP server is slow to load

    try:
        page = metrics.Page(partial(gather, GatewayClient(supervisor.folder)), in_pair=host.standby is not None)
        supervisor.enter_context(metrics.serving(listen, page))
        say(f"metrics are at http://{listen}/metrics")
    except OSError as error:
        problem = f"cannot serve metrics at {listen}: {error.strerror}; see metrics under [router]"
        if required:
            raise Failure(problem) from None
        warn(problem)


def up(arguments: argparse.Namespace) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # an upgrade takes a dozen for each tenant
    succession = Succession.received()
    taking_over = TakingOver(succession) if succession else None
    with taking_over.reporting_failure() if taking_over else nullcontext():
        handing_over = _run_gateway(arguments, taking_over)
    if handing_over.successor:
        raise SystemExit(handing_over.leave())


def _run_gateway(arguments: argparse.Namespace, taking_over: TakingOver | None) -> HandingOver:
    installation, driver, backend = options.driver_and_backend(arguments)
    plan = _load(arguments.site, peer_names.SHORT_TIMEOUT)
    host = generate.host_of(plan)
    if taking_over:
        taking_over.check(host)
    if host.threads > 1 and driver.name != "fastclick":
        raise Failure("router.threads: more than one needs FastClick, and the driver is miniclick")
    for name, side in sides(host).items():
        devices.check_interface(name, side)
    if isinstance(plan, Site):
        say("playing both operator and tenant: this host can read the credential files")
    else:
        say("playing the operator alone: tunnels and credentials come from the tenants")
    options.warn_of_simulation(backend)
    for finding in check_cores(host):
        warn(finding.text)

    succession = taking_over.succession if taking_over else None
    with Supervisor(
        "gateway", driver, backend, Path(succession.new_folder) if succession else arguments.run_dir
    ) as supervisor:
        for name, side in sides(host).items():
            supervisor.enter_context(devices.claim(name, side))
        kernel_checks.check_at_start(host)
        state = options.state_folder(arguments)
        guard = supervisor.enter_context(gateway_guard(host, state))
        role = Role.STANDBY if host.standby or succession else Role.ACTIVE
        processes = GatewayProcesses(supervisor, installation, host, arguments.log_level, role)
        gateway = RunningGateway(processes, guard, plan, state)
        with ExitStack() as resources:
            machine = (
                resources.enter_context(
                    StandbyMachine(host.standby, processes, lambda: generate.host_of(gateway.plan))
                )
                if host.standby
                else None
            )
            handing_over = HandingOver(
                processes, gateway, succession, machine.device.is_master if machine else bool
            )
            handler = RequestHandler(processes, gateway, arguments.site, handing_over)
            server = resources.enter_context(closing(RequestServer(supervisor.folder, handler)))
            if taking_over:
                taking_over.run(processes, gateway)
            else:
                _serve_metrics(supervisor, host, required=host.metrics is not DEFAULT_METRICS)
                with progress("starting"):
                    gateway.start(GraphChoice().for_site_file(host.graph, None))
            if machine:
                machine.start()
            if taking_over:
                taking_over.finish(processes, gateway)
                _serve_metrics(supervisor, host, required=False)

            def reconcile() -> None:
                if handing_over.successor:
                    raise KeyboardInterrupt
                if taking_over:
                    taking_over.publish()
                gateway.reconcile()

            supervisor.run(reconcile, server.serve_one)
    return handing_over
