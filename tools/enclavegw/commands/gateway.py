"""The operator's commands: `up`, `apply` and `generate`."""

import argparse
from pathlib import Path

from enclavegw import devices, generate, say
from enclavegw.commands import options
from enclavegw.graphs.gateway import sides
from enclavegw.hosting import supervising
from enclavegw.hosting.gateway import Gateway
from enclavegw.hosting.operator import Operator
from enclavegw.hosting.owner import Owner
from enclavegw.hosting.service import run_folder
from enclavegw.site.model import Host, Site

UP = """Runs a site's gateway in the foreground: generates its files, starts the router and the agent, and starts
again whichever ends. With a [provisioning] table it waits for its tenants, and reads no credential; without one,
it provisions the enclave itself. It stops on SIGINT, SIGTERM or SIGHUP, after telling the peers."""
APPLY = """Makes a running gateway follow its changed site file. It adds and removes tenants by hot-swap; or, where
operator and tenant are one, puts the new tunnels and credentials into force."""


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("up", help="run a site's gateway in the foreground", description=UP)
    options.add_site(parser)
    options.add_machinery(parser)
    options.add_folders(parser)
    parser.set_defaults(run=up)

    parser = commands.add_parser("apply", help="change a running gateway", description=APPLY)
    options.add_site(parser)
    parser.add_argument("--run-dir", type=Path, metavar="DIR", required=True, help="that of `enclavegw up`")
    parser.set_defaults(run=lambda arguments: print(supervising.ask_to_apply(arguments.run_dir, arguments.site)))

    parser = commands.add_parser(
        "generate", help="write a site's graph and agent settings", description=generate.__doc__
    )
    options.add_site(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", required=True, help=f"for {generate.GRAPH} and {generate.SETTINGS}"
    )
    parser.set_defaults(
        run=lambda arguments: print(*generate.write(_load(arguments.site), arguments.out), sep="\n")
    )


def _load(path: Path) -> Site | Host:
    plan = generate.read_plan(path)
    for warning in plan.warnings if isinstance(plan, Site) else ():
        say(f"warning: {warning}")
    return plan


def up(arguments: argparse.Namespace) -> None:
    installation, driver, backend = options.machinery(arguments)
    plan = _load(arguments.site)
    host = plan.host if isinstance(plan, Site) else plan
    for name, side in sides(host).items():
        devices.check_interface(name, side)
    if isinstance(plan, Site):
        say("playing both operator and tenant: this host can read the credential files")
    else:
        say("playing the operator alone: tunnels and credentials come from the tenants")
    options.warn_of_simulation(backend)

    with (
        run_folder(arguments.run_dir, "gateway") as folder,
        Gateway(installation, driver, backend, folder, host) as gateway,
    ):
        listener = gateway.enter_context(supervising.listen(folder))
        gateway.callback((folder / generate.SUPERVISOR_SOCKET).unlink, missing_ok=True)
        keeper = (
            Owner(gateway, plan)
            if isinstance(plan, Site)
            else Operator(gateway, plan, options.state_folder(arguments))
        )
        say(f"running on {driver.name}, with its files and sockets in {folder}")
        supervising.supervise(
            gateway.keep_running, keeper.tend, (listener, lambda path: keeper.apply(generate.read_plan(path)))
        )
