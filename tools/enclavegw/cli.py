"""The `enclavegw` command line."""

import argparse
import signal
import sys
from pathlib import Path

from enclavegw import Failure, __version__, generate, up
from enclavegw.demos import manual, strongswan
from enclavegw.installation import BACKENDS, DRIVERS, Installation
from enclavegw.site.model import Site
from enclavegw.site.reader import read_site

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
DEMOS = {"strongswan": strongswan, "manual": manual}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="enclavegw", description="A site-to-site IPsec gateway in SGX enclaves.")
    parser.add_argument("--version", action="version", version=f"enclavegw {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    site = argparse.ArgumentParser(add_help=False)
    site.add_argument("site", type=Path, help="the site file, such as site.toml")
    running = argparse.ArgumentParser(add_help=False)
    running.add_argument("--driver", choices=DRIVERS, help="default: fastclick if the build found it")
    running.add_argument(
        "--backend", choices=BACKENDS, help="default: $ENCLAVEGW_BACKEND, or sgx where the device exists, or soft"
    )

    command = commands.add_parser("up", parents=[site, running], help=up.SUMMARY, description=up.__doc__)
    command.add_argument(
        "--run-dir",
        type=Path,
        metavar="DIR",
        help="for the generated files and the sockets; default: a temporary folder",
    )
    command = commands.add_parser(
        "generate", parents=[site], help="write a site's graph and agent settings", description=generate.__doc__
    )
    command.add_argument(
        "--out", type=Path, metavar="DIR", required=True, help=f"for {generate.GRAPH} and {generate.SETTINGS}"
    )
    command = commands.add_parser(
        "demo", parents=[running], help="show a gateway at work, in namespaces of its own"
    )
    described = " ".join(f"{name}: {demo.__doc__}" for name, demo in DEMOS.items())
    command.add_argument(
        "name", nargs="?", choices=DEMOS, default="strongswan", help=f"{described} Default: strongswan."
    )
    return parser


def load_site(path: Path) -> Site:
    site = read_site(path)
    for warning in site.warnings:
        up.say(f"warning: {warning}")
    return site


def run(arguments: argparse.Namespace) -> None:
    if arguments.command == "generate":
        print(*generate.write(load_site(arguments.site), arguments.out), sep="\n")
        return
    installation = Installation.find()
    driver, backend = installation.driver(arguments.driver), installation.backend(arguments.backend)
    if arguments.command == "up":
        up.run(installation, load_site(arguments.site), driver, backend, arguments.run_dir)
    else:
        DEMOS[arguments.name].run(installation, driver, backend)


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
        run(arguments)
    except (Failure, OSError) as failure:
        print(f"enclavegw: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("enclavegw: interrupted", file=sys.stderr)
        return 130
    return 0
