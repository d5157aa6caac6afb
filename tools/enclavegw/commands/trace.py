"""`enclavegw trace`."""

import argparse
import math
import time
from contextlib import suppress
from datetime import datetime

from enclavegw import one_line, say, values
from enclavegw.commands import options
from enclavegw.operating.tunnels import Tunnel

DESCRIPTION = """Follows one tunnel's IKE exchanges as they happen, payload by payload, until Ctrl-C.
It shows no key, nonce or proof. To make the tunnel negotiate, run `enclavegw connect` or `enclavegw rekey`
beside it."""
POLL_INTERVAL = 0.1  # seconds
NO_LINE_YET = 2**63


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "trace", run, "follow a tunnel's IKE messages", DESCRIPTION)
    parser.add_argument("tunnel", help="its name, or TENANT/NAME")
    parser.add_argument(
        "--duration",
        type=options.checked(values.seconds),
        default=math.inf,
        metavar="TIME",
        help="stop after this long",
    )
    options.add_gateway_location(parser)


def run(arguments: argparse.Namespace) -> None:
    end = time.monotonic() + arguments.duration
    with suppress(KeyboardInterrupt), options.gateway_client(arguments).agent() as agent:
        tunnel = Tunnel(agent, arguments.tunnel, 0)
        _, wanted = tunnel.trace(NO_LINE_YET)
        say(f"tracing {tunnel.title}")
        while time.monotonic() < end:
            time.sleep(POLL_INTERVAL)
            lines, following = tunnel.trace(wanted)
            if following - wanted != len(lines):
                say("some lines are missing here")
            for when, text in lines:
                clock = datetime.fromtimestamp(when).time().isoformat("milliseconds")
                print(clock, "    " * text.startswith(" ") + one_line(text.lstrip(), 2000), flush=True)
            wanted = following
