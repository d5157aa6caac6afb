"""Writes the Gramine manifest that runs an unmodified program inside the tunnel, for `enclavegw client` or
`enclavegw endpoint`. The program's measurement covers the program, its libraries, its arguments, its environment,
the files that it may read, and the tenant."""

import argparse
import re
from pathlib import Path

from enclavegw import Failure, say, values
from enclavegw.commands import options
from enclavegw.installation import Installation
from enclavegw.preload import writing
from enclavegw.preload.manifest import LIBRARIES, name_of
from enclavegw.storing import store


def _variable(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("expected NAME=VALUE, or NAME")
    return name, value if equals else None


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "manifest", run, "write an unmodified program's manifest", __doc__)
    parser.add_argument("file", type=Path, help="NAME.manifest; the site file names the program by NAME")
    parser.add_argument("program", nargs="+", help="the program and its arguments, after --")
    parser.add_argument(
        "--tenant", required=True, type=options.checked(values.public_key), metavar="KEY", help="its public key"
    )
    for name, kind, metavar, text in (
        ("--read", Path, "PATH", "a file or a folder that the program may read, as it is now"),
        ("--write", Path, "DIR", "a folder that the program may write, and that its host can read and change"),
        ("--env", options.checked(_variable), "NAME[=VALUE]", "a variable; without VALUE, the host chooses that"),
        ("--name-server", options.checked(values.address), "ADDRESS", "a DNS server behind the gateway"),
    ):
        parser.add_argument(
            name, type=kind, action="append", default=[], metavar=metavar, help=f"{text}; repeatable"
        )
    options.add_flag(parser, "--any-arguments", "let whoever starts the program choose its arguments")
    options.add_flag(parser, "--no-gramine", "run it on the host's kernel, as a simulation, though Gramine is here")
    parser.add_argument(
        "--backend",
        choices=tuple(LIBRARIES),
        help="default: $ENCLAVEGW_BACKEND, or sgx where the device exists, or soft",
    )


def run(arguments: argparse.Namespace) -> None:
    installation, name = Installation.find(), name_of(arguments.file)
    backend = arguments.backend or installation.backend()
    if backend not in LIBRARIES:
        raise Failure(f"Gramine has no backend {backend}; give --backend soft or --backend sgx")
    library = installation.images / LIBRARIES[backend]
    if not library.exists():
        raise Failure("this build is without lwIP, and so without the preloaded library")
    gramine = writing.has_gramine() and not arguments.no_gramine
    if backend == "sgx" and not gramine:
        raise Failure("backend sgx needs Gramine" + ("" if arguments.no_gramine else ", which is not installed"))
    text = writing.template(
        writing.Request(
            arguments.program,
            arguments.any_arguments,
            library,
            backend == "soft",
            arguments.tenant,
            arguments.read,
            arguments.write,
            dict(arguments.env),
            arguments.name_server,
        )
    )
    store(arguments.file, writing.with_gramine(text) if gramine else text.encode())
    if backend == "sgx":
        say(f"sign it: gramine-sgx-sign --manifest {arguments.file} --output {arguments.file}.sgx")
    else:
        say(f"{name} will run {'under gramine-direct' if gramine else 'without Gramine'}, which protects nothing")
