"""`enclavegw demo`, which hands over to the program in the package enclavegw_demos."""

import argparse
import os
import sys

from enclavegw.commands import options

DEMOS = {
    "strongswan": """`enclavegw up` holds a tunnel with an unmodified strongSwan through rekeys, a hot-swap and
        restarts, on a host that forwards, with no plaintext on the outside.""",
    "forwarding": """A strongSwan site reaches three VMs through the gateway, while the cloud's links and the
        gateway's memory are searched for the payload. So is the memory of the third, whose server has its sockets
        inside an enclave.""",
    "inspect": """A strongSwan site's traffic passes a firewall and an IDS on its way to a VM, and an analyser joins
        them in the middle of a download.""",
    "clients": """Attested clients are admitted by their measurements, filtered by program with nftables, and held
        to a chain that runs on their own machines.""",
    "unmodified": """Stock curl, iperf3, telnet and nginx work through the gateway with their sockets inside their
        own processes, under Gramine if that is installed, while their machine sees only ESP.""",
    "standby": """Two gateways share their addresses through keepalived. The active one loses its power in the
        middle of a download from a strongSwan site, and the download survives.""",
    "manual": """Two gateways with manual keys carry ping and iperf3, and one's graph is hot-swapped in
        mid-stream.""",
}


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "demo", run, "show a gateway at work, in namespaces of its own")
    options.add_driver_and_backend(parser)
    described = " ".join(f"{name}: {description}" for name, description in DEMOS.items())
    parser.add_argument(
        "name", nargs="?", choices=DEMOS, default="strongswan", help=f"{described} Default: strongswan."
    )


def run(arguments: argparse.Namespace) -> None:
    installation, driver, backend = options.driver_and_backend(arguments)
    command = [sys.executable, "-B", "-P", "-m", "enclavegw_demos", arguments.name, driver.name, backend]
    os.execve(sys.executable, command, os.environ | {"PYTHONPATH": str(installation.images / "python")})
