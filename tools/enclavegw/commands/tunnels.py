"""The commands for a running gateway's tunnels: `status`, `connect`, `disconnect` and `rekey`."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from enclavegw import Failure, values
from enclavegw.commands import options, tenant_status
from enclavegw.commands.tenant import add_tenant_options
from enclavegw.operating import display
from enclavegw.operating.gateway_client import NotRunning
from enclavegw.operating.status import gather
from enclavegw.operating.tunnels import Tunnel, choose
from enclavegw.processes import wait_until
from enclavegw.terminal import progress

STATUS = """Shows every tunnel of a running gateway, up or down, and what its elements have dropped. With a tenant's
site file, it asks the gateway from afar, and shows what the enclaves have signed."""
CONNECT = """Starts a tunnel now, also one that was disconnected, and waits. It exits with 0 only if the tunnel is
up. One that starts always goes on trying after a failure."""
DISCONNECT = """Ends a tunnel, tells the peer, and keeps it down until `connect`, or until the agent restarts. Its
traffic is dropped."""
REKEY = "Rekeys a tunnel's Child SAs or its IKE SA, and waits. It exits with 0 only if the new SAs are in use."
WATCH_INTERVAL, START_SECONDS, PROBE_SECONDS = 1.0, 10.0, 10.0  # seconds
CLEAR_SCREEN = "\033[H\033[2J"


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "status", status, "show the tunnels of a running gateway", STATUS)
    parser.add_argument("first", nargs="?", metavar="site", help="a tenant's site file, ending in .toml")
    parser.add_argument(
        "tunnel",
        nargs="?",
        help="show just this one, and exit with 1 unless it is up; on the gateway, check its liveness first",
    )
    options.add_flag(parser, "--json", "for scripts; with --watch, a line each time")
    options.add_flag(parser, "--watch", "show it again each second, until Ctrl-C")
    options.add_gateway_location(parser, with_socket=True)
    add_tenant_options(parser)

    actions: dict[str, tuple[str, str, Callable[[Tunnel, argparse.Namespace], str]]] = {
        "connect": ("start a tunnel", CONNECT, lambda tunnel, _: tunnel.connect()),
        "disconnect": ("end a tunnel, and keep it down", DISCONNECT, lambda tunnel, _: tunnel.disconnect()),
        "rekey": ("rekey a tunnel", REKEY, lambda tunnel, arguments: tunnel.rekey(arguments.ike)),
    }
    for name, (summary, description, action) in actions.items():
        parser = options.add_command(commands, name, run_action, summary, description, action=action)
        parser.add_argument("tunnel", help="its name, or TENANT/NAME")
        if name == "rekey":
            options.add_flag(parser, "--ike", "rekey the IKE SA instead")
        parser.add_argument(
            "--timeout",
            type=options.checked(values.seconds),
            default=30,
            metavar="TIME",
            help="how long to wait; default: 30s",
        )
        options.add_gateway_location(parser)


def run_action(arguments: argparse.Namespace) -> None:
    gateway_client = options.gateway_client(arguments)

    def ready() -> bool:
        with suppress(NotRunning), gateway_client.agent() as agent:
            status = agent.status()
            return bool(status.get("attached", True))
        return False

    with suppress(Failure), progress("waiting for the gateway"):  # if it is not starting, the next step says so
        wait_until(
            ready, "the gateway", min(START_SECONDS, arguments.timeout) if arguments.command == "connect" else 0
        )
    with gateway_client.agent() as agent, progress("waiting for the peer"):
        outcome = arguments.action(Tunnel(agent, arguments.tunnel, arguments.timeout), arguments)
    print(outcome)


def _render_status(arguments: argparse.Namespace, view: tenant_status.TenantView | None) -> tuple[str, bool]:
    found = tenant_status.gather(view) if view else gather(options.gateway_client(arguments))
    if arguments.tunnel:
        title = choose(arguments.tunnel, list(map(display.title, found["tunnels"])))
        found["tunnels"] = [one for one in found["tunnels"] if display.title(one) == title]
    indent, to_text = None if arguments.watch else 2, tenant_status.to_text if view else display.to_text
    text = json.dumps(found, indent=indent, sort_keys=True) if arguments.json else to_text(found)
    return text, not arguments.tunnel or found["tunnels"][0]["state"] == "up"


def _tenant_view(arguments: argparse.Namespace) -> tenant_status.TenantView | None:
    """The first argument is a site file if it ends in .toml, or if a tunnel follows it."""
    if not arguments.tunnel and not (arguments.first or "").lower().endswith(".toml"):
        if arguments.key or arguments.accept_simulated or arguments.collateral or arguments.pccs:
            raise Failure("those options are a tenant's, so name its site file too: `enclavegw status tenant.toml`")
        arguments.tunnel = arguments.first
        return None
    arguments.site = Path(arguments.first)
    return tenant_status.TenantView(arguments)


def status(arguments: argparse.Namespace) -> None:
    view = _tenant_view(arguments)
    unreachable = Failure if view else NotRunning
    with progress("asking the gateway"):
        if arguments.tunnel and not arguments.watch and not view:
            # What is wrong is shown below.
            with suppress(Failure), options.gateway_client(arguments).agent() as agent:
                Tunnel(agent, arguments.tunnel, PROBE_SECONDS).is_alive()
        text, healthy = _render_status(arguments, view)
    if not arguments.watch:
        print(text, flush=True)
        if not healthy:
            raise Failure(f"{arguments.tunnel} is not up")
        return
    start = "" if arguments.json else CLEAR_SCREEN if sys.stdout.isatty() else "\n"
    with suppress(KeyboardInterrupt):
        while True:
            print(start + text, flush=True)
            time.sleep(WATCH_INTERVAL)
            try:
                text, _ = _render_status(arguments, view)
            except unreachable as absent:
                text = json.dumps({"problems": [str(absent)]}) if arguments.json else str(absent)
