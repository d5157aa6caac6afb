"""The `enclavegw` command line."""

import argparse
import signal
import sys

from enclavegw import Failure, __version__
from enclavegw.commands import demo, endpoint, gateway, tenant, verify_quote

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="enclavegw", description="A site-to-site IPsec gateway in SGX enclaves.")
    parser.add_argument("--version", action="version", version=f"enclavegw {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in (gateway, tenant, verify_quote, endpoint, demo):
        module.register(commands)
    return parser


def interrupt_once(*_: object) -> None:
    """A second signal does not cut the cleaning up short."""
    for ending in ENDINGS:
        signal.signal(ending, lambda *_: None)
    raise KeyboardInterrupt


def main() -> int:
    arguments = make_parser().parse_args()
    for ending in ENDINGS:
        if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, interrupt_once)
    try:
        arguments.run(arguments)
    except (Failure, OSError) as failure:
        print(f"enclavegw: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("enclavegw: interrupted", file=sys.stderr)
        return 130
    finally:
        for ending in ENDINGS:  # Python drops its handlers on the way out
            signal.signal(ending, signal.SIG_IGN)
    return 0
