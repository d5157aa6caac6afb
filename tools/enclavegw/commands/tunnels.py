"""The commands for a running gateway's tunnels: `status`, `connect`, `disconnect` and `rekey`."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from enclavegw import Failure
from enclavegw.commands import options
from enclavegw.operating import display
from enclavegw.operating.gateway_client import Absent
from enclavegw.operating.status import gather
from enclavegw.operating.tunnels import Tunnel, choose
from enclavegw.processes import wait_until
from enclavegw.site import values
from enclavegw.terminal import progress

STATUS = "Shows every tunnel of a running gateway, up or down, and what its elements have dropped."
CONNECT = """Starts a tunnel now, also one that was disconnected, and waits. It exits with 0 only if the tunnel is
up. One that starts always goes on trying after a failure."""
DISCONNECT = """Ends a tunnel, tells the peer, and keeps it down until `connect`, or until the agent restarts. Its
traffic is dropped."""
REKEY = "Rekeys a tunnel's Child SAs or its IKE SA, and waits. It exits with 0 only if the new SAs are in use."
BETWEEN_SHOWINGS, STARTING, PROBING = 1.0, 10.0, 10.0  # seconds
CLEAR_SCREEN = "\033[H\033[2J"


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("status", help="show the tunnels of a running gateway", description=STATUS)
    parser.add_argument(
        "tunnel", nargs="?", help="show just this one, after a liveness check, and exit with 1 unless it is up"
    )
    parser.add_argument("--json", action="store_true", help="for scripts; with --watch, a line each time")
    parser.add_argument("--watch", action="store_true", help="show it again each second, until Ctrl-C")
    options.add_running(parser, with_socket=True)
    parser.set_defaults(run=status)

    actions: dict[str, tuple[str, str, Callable[[Tunnel, argparse.Namespace], str]]] = {
        "connect": ("start a tunnel", CONNECT, lambda tunnel, _: tunnel.connect()),
        "disconnect": ("end a tunnel, and keep it down", DISCONNECT, lambda tunnel, _: tunnel.disconnect()),
        "rekey": ("rekey a tunnel", REKEY, lambda tunnel, arguments: tunnel.rekey(arguments.ike)),
    }
    for name, (summary, description, action) in actions.items():
        parser = commands.add_parser(name, help=summary, description=description)
        parser.add_argument("tunnel", help="its name, or TENANT/NAME")
        if name == "rekey":
            parser.add_argument("--ike", action="store_true", help="rekey the IKE SA instead")
        parser.add_argument(
            "--timeout",
            type=options.checked(values.seconds),
            default=30,
            metavar="TIME",
            help="how long to wait; default: 30s",
        )
        options.add_running(parser)
        parser.set_defaults(run=act, action=action)


def act(arguments: argparse.Namespace) -> None:
    running = options.running(arguments)

    def ready() -> bool:
        with suppress(Absent), running.agent() as agent:
            status = agent.status()
            return bool(status.get("attached", True))
        return False

    with suppress(Failure), progress("waiting for the gateway"):  # it may be starting; if not, that is said next
        wait_until(ready, "the gateway", min(STARTING, arguments.timeout) if arguments.command == "connect" else 0)
    with running.agent() as agent, progress("waiting for the peer"):
        outcome = arguments.action(Tunnel(agent, arguments.tunnel, arguments.timeout), arguments)
    print(outcome)


def _look(arguments: argparse.Namespace) -> tuple[str, bool]:
    found = gather(options.running(arguments))
    if arguments.tunnel:
        title = choose(arguments.tunnel, list(map(display.title, found["tunnels"])))
        found["tunnels"] = [one for one in found["tunnels"] if display.title(one) == title]
    text = (
        json.dumps(found, indent=None if arguments.watch else 2, sort_keys=True)
        if arguments.json
        else display.to_text(found)
    )
    return text, not arguments.tunnel or found["tunnels"][0]["state"] == "up"


def status(arguments: argparse.Namespace) -> None:
    with progress("asking the gateway"):
        if arguments.tunnel and not arguments.watch:
            with suppress(Failure), options.running(arguments).agent() as agent:  # what is wrong is shown below
                Tunnel(agent, arguments.tunnel, PROBING).answers()
        text, well = _look(arguments)
    if not arguments.watch:
        print(text, flush=True)
        if not well:
            raise Failure(f"{arguments.tunnel} is not up")
        return
    start = "" if arguments.json else CLEAR_SCREEN if sys.stdout.isatty() else "\n"
    with suppress(KeyboardInterrupt):
        while True:
            print(start + text, flush=True)
            time.sleep(BETWEEN_SHOWINGS)
            try:
                text, _ = _look(arguments)
            except Absent as absent:
                text = json.dumps({"problems": [str(absent)]}) if arguments.json else str(absent)
