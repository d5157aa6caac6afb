"""`enclavegw import`."""

import argparse
from ipaddress import IPv4Interface
from pathlib import Path

from enclavegw import Failure, as_failure, one_line, values, warn
from enclavegw.commands import network_options, options
from enclavegw.commands.network_options import PORT_OPTIONS
from enclavegw.importing import importer, ipsec_conf
from enclavegw.importing.settings import Options
from enclavegw.site import value_types, writing
from enclavegw.terminal import progress

IMPORT = """Makes a site file from a swanctl.conf, from an ipsec.conf of strongSwan or libreswan, or from the
configuration that AWS hands out for a Site-to-Site VPN connection. It lists all that it could not carry over.
Pre-shared keys get files beside the site file; certificates stay where they are. The file is for kernel
mode, unless --outside, --inside or --gateway asks for port mode. It overwrites nothing."""


def register(commands: options.Commands) -> None:
    summary = "make a site file from a swanctl.conf, an ipsec.conf or AWS's file"
    parser = options.add_command(commands, "import", import_, summary, IMPORT)
    parser.add_argument("conf", type=Path, help="such as /etc/swanctl/swanctl.conf or /etc/ipsec.conf")
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("site.toml"), metavar="FILE", help="default: site.toml"
    )
    network_options.add_network(parser)
    group = parser.add_argument_group("an ipsec.conf")
    group.add_argument("--secrets", metavar="FILE", help="default: the ipsec.secrets beside it")
    group.add_argument("--local", choices=ipsec_conf.SIDES, help="our end; default: the one with an address here")
    group = parser.add_argument_group("AWS with static routing, if it is not to be route-based")
    group.add_argument("--local-subnets", metavar="SUBNET", help="the subnet behind this gateway")
    group.add_argument("--remote-subnets", metavar="SUBNET", help="the VPC's subnet")


def _guessed_ports(arguments: argparse.Namespace, found: importer.Imported) -> writing.Tables:
    """The files leave interfaces and routes to the kernel."""
    local = importer.first_local_network(found)
    own = IPv4Interface((next(filter(None, found.local_addresses), "198.51.100.1"), 24))
    first_host = f"{local[1]}/{local.prefixlen}" if 0 < local.prefixlen < 31 else "10.1.0.1/24"
    outside = arguments.outside or network_options.side(f"eth0={own}")
    link = network_options.interface_of(outside, str(own))
    router = next((one for one in link.network.hosts() if one != link.ip), link.ip + 1)
    outside |= {"gateway": arguments.gateway or str(router), "public_address": arguments.public_address}
    return {"outside": outside, "inside": arguments.inside or network_options.side(f"eth1={first_host}")}


def _options(arguments: argparse.Namespace) -> Options:
    with as_failure(ValueError, "--outside: "):
        outside = values.interface_address(arguments.outside["address"]).ip if arguments.outside else None
    return Options(
        network_options.asks_for_ports(arguments),
        outside,
        arguments.public_address,
        arguments.local,
        arguments.secrets,
        arguments.local_subnets,
        arguments.remote_subnets,
    )


def _listed(heading: str, lines: list[str]) -> list[str]:
    """Prints the lines, and returns them as remarks for the site file."""
    safe = [one_line(line, 1000) for line in lines]
    if safe:
        print(heading, *(f"  {line}" for line in safe), sep="\n", flush=True)
    return ["", heading, *safe] if safe else []


def import_(arguments: argparse.Namespace) -> None:
    given = _options(arguments)
    with progress(f"reading {arguments.conf}"):
        found = importer.read(arguments.conf, given)
    lists = _listed("Not carried over:", found.notes) + _listed("Check:", found.advice)
    if not found.tunnels:
        raise Failure(f"{arguments.conf} has no connection that can be carried over")

    everywhere = None in found.local_addresses or len(found.local_addresses) > value_types.MAX_ADDRESSES
    listen = None if everywhere else list(map(str, found.local_addresses))
    kernel = {"kernel": {"listen": listen, "public_address": arguments.public_address}}
    tables = dict(_guessed_ports(arguments, found) if given.ports else kernel)
    tables |= {f"tunnel.{name}": tunnel for name, tunnel in found.tunnels.items()}
    guessed = [key for key in PORT_OPTIONS if given.ports and getattr(arguments, key) is None]
    guess = [f"Guessed, so check them: {', '.join(guessed)}."] if guessed else []
    remarks = [f"Imported from {arguments.conf}.", *guess, *lists]
    warn(*writing.create(arguments.out, writing.to_text(remarks, tables), found.secrets))
    print(f"wrote {arguments.out}, with {', '.join(found.tunnels)}", *guess, sep="\n")
