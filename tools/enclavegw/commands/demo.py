"""`enclavegw demo`."""

from enclavegw.commands import options
from enclavegw_demos import clients, forwarding, inspection, manual, strongswan

DEMOS = {
    "strongswan": strongswan,
    "forwarding": forwarding,
    "inspect": inspection,
    "clients": clients,
    "manual": manual,
}


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("demo", help="show a gateway at work, in namespaces of its own")
    options.add_machinery(parser)
    described = " ".join(f"{name}: {demo.__doc__}" for name, demo in DEMOS.items())
    parser.add_argument(
        "name", nargs="?", choices=DEMOS, default="strongswan", help=f"{described} Default: strongswan."
    )
    parser.set_defaults(run=lambda arguments: DEMOS[arguments.name].run(*options.machinery(arguments)))
