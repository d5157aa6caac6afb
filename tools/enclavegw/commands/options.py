"""Arguments that several commands share."""

import argparse
from pathlib import Path
from typing import TypeAlias

from enclavegw import say
from enclavegw.installation import BACKENDS, DRIVERS, Driver, Installation

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_site(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("site", type=Path, help="the site file, such as site.toml")


def add_machinery(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--driver", choices=DRIVERS, help="default: fastclick if the build found it")
    parser.add_argument(
        "--backend", choices=BACKENDS, help="default: $ENCLAVEGW_BACKEND, or sgx where the device exists, or soft"
    )


def machinery(arguments: argparse.Namespace) -> tuple[Installation, Driver, str]:
    installation = Installation.find()
    return installation, installation.driver(arguments.driver), installation.backend(arguments.backend)


def add_folders(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--run-dir",
        type=Path,
        metavar="DIR",
        help="for the generated files and the sockets; default: a temporary folder",
    )
    parser.add_argument(
        "--state-dir",
        type=Path,
        metavar="DIR",
        help="for sealed state, if a tenant asks for that; default: state, beside the site file",
    )


def state_folder(arguments: argparse.Namespace) -> Path:
    folder: Path = arguments.state_dir or arguments.site.parent / "state"
    return folder.absolute()


def warn_of_simulation(backend: str) -> None:
    if backend != "sgx":
        say(f"warning: backend {backend} is a simulation, and protects nothing from this host")
