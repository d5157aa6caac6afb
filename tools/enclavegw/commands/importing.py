"""`enclavegw import`."""

import argparse
from ipaddress import IPv4Interface
from pathlib import Path

from enclavegw import Failure, one_line, warn
from enclavegw.commands import network_options, options
from enclavegw.commands.network_options import PORT_OPTIONS
from enclavegw.site import writing
from enclavegw.swanctl import importer
from enclavegw.terminal import progress

IMPORT = """Turns the site-to-site connections of a swanctl.conf into a site file, and lists all that it could not
carry over. Pre-shared keys get files beside the site file; certificates stay where they are. The file is
for kernel mode, unless --outside, --inside or --gateway asks for port mode. It overwrites nothing."""


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "import", import_, "make a site file from a swanctl.conf", IMPORT)
    parser.add_argument("conf", type=Path, help="such as /etc/swanctl/swanctl.conf")
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("site.toml"), metavar="FILE", help="default: site.toml"
    )
    network_options.add_network(parser)


def _guessed_ports(arguments: argparse.Namespace, found: importer.Imported) -> writing.Tables:
    """A swanctl.conf leaves interfaces and routes to the kernel."""
    local = importer.first_local_network(found)
    own = IPv4Interface((next(filter(None, found.local_addresses), "198.51.100.1"), 24))
    first_host = f"{local[1]}/{local.prefixlen}" if 0 < local.prefixlen < 31 else "10.1.0.1/24"
    outside = arguments.outside or network_options.side(f"eth0={own}")
    link = network_options.interface_of(outside, str(own))
    router = next((one for one in link.network.hosts() if one != link.ip), link.ip + 1)
    outside |= {"gateway": arguments.gateway or str(router), "public_address": arguments.public_address}
    return {"outside": outside, "inside": arguments.inside or network_options.side(f"eth1={first_host}")}


def import_(arguments: argparse.Namespace) -> None:
    ports = network_options.asks_for_ports(arguments)
    with progress(f"reading {arguments.conf}"):
        found = importer.read(arguments.conf, ports)
    notes = [one_line(note, 1000) for note in found.notes]
    if notes:
        print("Not carried over:", *(f"  {note}" for note in notes), sep="\n", flush=True)
    if not found.tunnels:
        raise Failure(f"{arguments.conf} has no connection that can be carried over")

    listen = None if None in found.local_addresses else list(map(str, found.local_addresses))
    kernel = {"kernel": {"listen": listen, "public_address": arguments.public_address}}
    tables = dict(_guessed_ports(arguments, found) if ports else kernel)
    guessed = [key for key in PORT_OPTIONS if ports and getattr(arguments, key) is None]
    guess = [f"Guessed, so check them: {', '.join(guessed)}."] if guessed else []
    for name, tunnel in found.tunnels.items():
        tables[f"tunnel.{name}"] = tunnel | {"psk_file": f"{name}.psk" if name in found.shared_keys else None}
    remarks = [f"Imported from {arguments.conf}.", *guess, *(["", "Not carried over:", *notes] if notes else [])]
    secrets = {f"{name}.psk": f"{key}\n" for name, key in found.shared_keys.items()}
    warn(*writing.create(arguments.out, writing.to_text(remarks, tables), secrets))
    print(f"wrote {arguments.out}, with {', '.join(found.tunnels)}", *guess, sep="\n")
