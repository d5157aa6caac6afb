"""The `enclavegw` command line."""

import argparse
import signal
import sys

from enclavegw import Failure, __version__, demo
from enclavegw.installation import BACKENDS, DRIVERS, Installation


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="enclavegw", description="A site-to-site IPsec gateway in SGX enclaves.")
    parser.add_argument("--version", action="version", version=f"enclavegw {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    demo_parser = commands.add_parser("demo", help=demo.SUMMARY, description=demo.__doc__)
    demo_parser.add_argument("--driver", choices=DRIVERS, help="default: fastclick if the build found it")
    demo_parser.add_argument(
        "--backend", choices=BACKENDS, help="default: $ENCLAVEGW_BACKEND, or sgx where the device exists, or soft"
    )
    return parser


def main() -> int:
    arguments = make_parser().parse_args()
    for ending in (signal.SIGTERM, signal.SIGHUP):  # clean up as for Ctrl-C
        signal.signal(ending, signal.default_int_handler)
    try:
        installation = Installation.find()
        demo.run(installation, installation.driver(arguments.driver), arguments.backend)
    except (Failure, OSError) as failure:
        print(f"enclavegw: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("enclavegw: interrupted", file=sys.stderr)
        return 130
    return 0
