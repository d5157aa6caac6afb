"""The commands for a running gateway's tunnels: `status`, `connect`, `disconnect` and `rekey`."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from enclavegw import Failure, garbage, values
from enclavegw.commands import options
from enclavegw.commands.trust_options import add_tenant_options
from enclavegw.operating import display
from enclavegw.operating.gateway_client import NotRunning
from enclavegw.operating.status import gather
from enclavegw.operating.tunnels import Tunnel, choose, matching, name_in
from enclavegw.processes import wait_until
from enclavegw.run_folder import refuse_during_upgrade
from enclavegw.terminal import progress

STATUS = """Shows every tunnel of a running gateway, up or down, and what its elements have dropped. With a tenant's
site file, it asks the gateway from afar, and shows what the enclaves have signed."""
CONNECT = """Starts a tunnel now, also one that was disconnected, and waits. It exits with 0 only if the tunnel is
up. One that starts always goes on trying after a failure."""
DISCONNECT = """Ends a tunnel, tells the peer, and keeps it down until `connect`, or until `up` restarts. Its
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
    refuse_during_upgrade(gateway_client.folder)

    def ready() -> bool:
        with suppress(NotRunning), gateway_client.agent() as agent:
            return bool(agent.status(name_in(arguments.tunnel)).get("attached", True))
        return False

    with suppress(Failure), progress("waiting for the gateway"):  # if it is not starting, the next step says so
        wait_until(
            ready, "the gateway", min(START_SECONDS, arguments.timeout) if arguments.command == "connect" else 0
        )
    with gateway_client.agent() as agent, progress("waiting for the peer"):
        outcome = arguments.action(Tunnel(agent, arguments.tunnel, arguments.timeout), arguments)
    print(outcome)


class _Source(NamedTuple):
    gather: Callable[[], dict[str, Any]]
    to_text: Callable[[dict[str, Any]], str]


def _titles(found: dict[str, Any]) -> list[str]:
    return list(map(display.title, found["tunnels"]))


def _gather_here(arguments: argparse.Namespace) -> dict[str, Any]:
    gateway_client = options.gateway_client(arguments)
    if arguments.tunnel and matching(
        arguments.tunnel, _titles(found := gather(gateway_client, name_in(arguments.tunnel)))
    ):
        return found
    return gather(gateway_client)


@garbage.collected_afterwards()
def _render_status(arguments: argparse.Namespace, view: _Source | None) -> tuple[str, str]:
    """Returns the text, and the reason to exit with 1 if there is one."""
    source = view or _Source(partial(_gather_here, arguments), display.to_text)
    found = source.gather()
    if arguments.tunnel:
        title = choose(
            arguments.tunnel, list(dict.fromkeys(_titles(found)))
        )  # a tunnel that moves may be there twice
        found["tunnels"] = [one for one in found["tunnels"] if display.title(one) == title]
    indent = None if arguments.watch else 2
    text = json.dumps(found, indent=indent, sort_keys=True) if arguments.json else source.to_text(found)
    if arguments.tunnel:
        return text, "" if any(
            one["state"] == "up" for one in found["tunnels"]
        ) else f"{arguments.tunnel} is not up"
    silent = [one["name"] for one in found["machines"] if one["error"]] if view else []
    return text, f"no status from: {', '.join(silent)}" if silent else ""


def _tenant_view(arguments: argparse.Namespace) -> _Source | None:
    """The first argument is a site file if it ends in .toml, or if a tunnel follows it."""
    if not arguments.tunnel and not (arguments.first or "").lower().endswith(".toml"):
        if arguments.key or arguments.accept_simulated or arguments.collateral or arguments.pccs:
            raise Failure("those options are a tenant's, so name its site file too: `enclavegw status tenant.toml`")
        arguments.tunnel = arguments.first
        return None
    from enclavegw.commands import tenant_status  # it is slow to load

    arguments.site = Path(arguments.first)
    return _Source(tenant_status.TenantStatus(arguments).gather, tenant_status.to_text)


def status(arguments: argparse.Namespace) -> None:
    view = _tenant_view(arguments)
    unreachable = Failure if view else NotRunning
    with progress("asking the gateway"):
        if arguments.tunnel and not arguments.watch and not view:
            # What is wrong is shown below.
            with suppress(Failure), options.gateway_client(arguments).agent() as agent:
                Tunnel(agent, arguments.tunnel, PROBE_SECONDS).is_alive()
        text, fault = _render_status(arguments, view)
    if not arguments.watch:
        print(text, flush=True)
        if fault:
            raise Failure(fault)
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
