"""`enclavegw apply`. The running gateway does the work, so this loads little."""

import argparse
from pathlib import Path

from enclavegw import say
from enclavegw.commands import options
from enclavegw.gateway.request_socket import send_request
from enclavegw.operating.gateway_client import GatewayClient
from enclavegw.run_folder import refuse_during_upgrade
from enclavegw.terminal import progress

APPLY = """Shows what a changed site file changes, and makes it so on the running gateway, all or nothing: tunnels,
credentials and routes, or with [provisioning] the tenants. Tunnels that it does not touch lose no packet."""


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "apply", apply, "change a running gateway", APPLY)
    parser.add_argument("site", type=Path, nargs="?", help="the site file; default: the one that `up` was given")
    parser.add_argument("-n", "--dry-run", action="store_true", help="only show what would change")
    options.add_gateway_location(parser)


def send_to_gateway(gateway_client: GatewayClient, request: dict[str, str]) -> None:
    refuse_during_upgrade(gateway_client.folder)
    with gateway_client.explaining_errors("the gateway"), progress("waiting for the gateway"):
        for line in send_request(gateway_client.folder, request):
            say(line) if line.startswith("warning: ") else print(line, flush=True)


def apply(arguments: argparse.Namespace) -> None:
    site = str(arguments.site.absolute()) if arguments.site else ""
    request = {"command": "apply", "site": site, "dry_run": "yes" if arguments.dry_run else "no"}
    send_to_gateway(options.gateway_client(arguments), request)
