"""Arguments that several commands share."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias, TypeVar

from enclavegw import run_folder, warn
from enclavegw.installation import BACKENDS, DRIVERS, Driver, Installation
from enclavegw.operating.gateway_client import GatewayClient

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Run = Callable[[argparse.Namespace], None]
Value = TypeVar("Value")


def checked(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """Wraps a parser for argparse, which then shows the parser's own error message."""

    def convert(text: str) -> Value:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def add_command(
    commands: Commands, name: str, run: Run, summary: str, description: str | None = None, **defaults: object
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=description)
    parser.set_defaults(run=run, **defaults)
    return parser


def add_flag(parser: argparse.ArgumentParser, name: str, text: str) -> None:
    parser.add_argument(name, action="store_true", help=text)


def add_file(parser: argparse.ArgumentParser, name: str, text: str, default: Path | None = None) -> None:
    parser.add_argument(name, type=Path, default=default, metavar="FILE", help=text)


def add_folder(parser: argparse.ArgumentParser, name: str, text: str, default: Path | None = None) -> None:
    parser.add_argument(name, type=Path, default=default, metavar="DIR", help=text)


def add_site(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "site", type=Path, nargs="?", default=Path("site.toml"), help="the site file; default: site.toml"
    )


def add_driver_and_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--driver", choices=DRIVERS, help="default: fastclick if the build found it")
    parser.add_argument(
        "--backend", choices=BACKENDS, help="default: $ENCLAVEGW_BACKEND, or sgx where the device exists, or soft"
    )


def _device_name(text: str) -> str:
    if not re.fullmatch(r"[a-zA-Z]\w{0,14}", text, re.ASCII):
        raise argparse.ArgumentTypeError("expected a name of up to 15 letters and digits, such as egw0")
    return text


def add_tun(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tun", type=_device_name, default="egw0", metavar="DEVICE", help="the TUN device to make; default: egw0"
    )


def driver_and_backend(arguments: argparse.Namespace) -> tuple[Installation, Driver, str]:
    installation = Installation.find()
    return installation, installation.driver(arguments.driver), installation.backend(arguments.backend)


def add_folders(parser: argparse.ArgumentParser) -> None:
    add_folder(
        parser,
        "--run-dir",
        "for the generated files and the sockets; default: $ENCLAVEGW_RUN_DIR; "
        "or for a gateway /run/enclavegw, if that is free; or a temporary folder",
    )
    add_folder(
        parser, "--state-dir", "for the guard's record and sealed state; default: state, beside the site file"
    )


def add_gateway_location(parser: argparse.ArgumentParser, with_socket: bool = False) -> None:
    add_folder(parser, "--run-dir", "that of `enclavegw up`; default: $ENCLAVEGW_RUN_DIR, or /run/enclavegw")
    parser.set_defaults(socket=None)
    if with_socket:
        parser.add_argument(
            "--socket",
            type=Path,
            metavar="PATH",
            help="the ControlSocket of a router that you started, with -u PATH",
        )


def gateway_client(arguments: argparse.Namespace) -> GatewayClient:
    beside = arguments.socket.parent if arguments.socket else None
    return GatewayClient(run_folder.find(arguments.run_dir or beside), arguments.socket)


def state_folder(arguments: argparse.Namespace) -> Path:
    folder: Path = arguments.state_dir or arguments.site.parent / "state"
    return folder.absolute()


def warn_of_simulation(backend: str) -> None:
    if backend != "sgx":
        warn(f"backend {backend} is a simulation, and protects nothing from this host")
