"""Runs an endpoint on a tenant's VM, in the foreground. Ordinary programs then reach the remote subnets through a
TUN device, and only ESP leaves the VM. The VM's own kernel sees the plaintext, unless the endpoint has a program:
that runs inside the enclave, with its sockets, and there is no TUN device."""

import argparse
from ipaddress import IPv4Network
from pathlib import Path

from enclavegw import Failure, one_line, say
from enclavegw.commands import options
from enclavegw.endpoint.running import RunningEndpoint
from enclavegw.preload.manifest import Manifest
from enclavegw.site import endpoints
from enclavegw.site.model import Endpoint, Tenant
from enclavegw.site.reader import read_parts
from enclavegw.supervisor import enclave_program
from enclavegw.supervisor.loop import Supervisor


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "endpoint", run, "run an endpoint on a tenant's VM", __doc__, long_running=True
    )
    parser.add_argument("site", type=Path, help="the tenant's site file")
    parser.add_argument("name", help="of its [endpoint.NAME] table")
    parser.add_argument("arguments", nargs="*", help="its program's")
    options.add_file(parser, "--manifest", "from `enclavegw manifest`, if its program is an unmodified one")
    options.add_tun(parser)
    options.add_driver_and_backend(parser)
    options.add_folders(parser)


def read(site: Path, name: str) -> tuple[Endpoint, Tenant, list[IPv4Network]]:
    """Returns the endpoint, its tenant and its remote subnets."""
    names: list[str] = []
    for _, root, _, tenant in read_parts(site):
        known = endpoints.read_endpoints(root, tenant.network, only=name)
        if name in known:
            return known[name], tenant, endpoints.routes_of(root, known, name)
        names += known
    raise Failure(f"{site} has no [endpoint.{name}]" + (f", only {', '.join(names)}" if names else ""))


def run(arguments: argparse.Namespace) -> None:
    installation, driver, backend = options.driver_and_backend(arguments)
    endpoint, tenant, subnets = read(arguments.site, arguments.name)
    manifest = Manifest.read(arguments.manifest) if arguments.manifest else None
    if manifest:
        if manifest.name != endpoint.program:
            raise Failure(
                f'{arguments.site}: expected program = "{manifest.name}" under [endpoint.{endpoint.name}]'
            )
        manifest.check(backend, tenant.public_key, arguments.arguments)
    elif endpoint.program:
        enclave_program.find(installation, backend, endpoint.program)
    elif arguments.arguments:
        raise Failure(
            f"endpoint {endpoint.name} has no program to take arguments: {one_line(' '.join(arguments.arguments))}"
        )
    with Supervisor("endpoint", driver, backend, arguments.run_dir) as supervisor:
        running = RunningEndpoint(supervisor, endpoint, tenant, subnets, arguments.tun, arguments.arguments)
        options.warn_of_simulation(backend)
        if not endpoint.program:
            say(f"plaintext passes through {arguments.tun}, where this VM's kernel and its host can read it")
        running.start(options.state_folder(arguments), manifest)
        say(f"the tenant provisions at {endpoint.provisioning.address}")
        supervisor.run(running.reconcile)
