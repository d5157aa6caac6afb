"""The commands that make and read site files: `init` and `check`."""

import argparse
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from enclavegw import Failure, generate, own_addresses, say, values, warn
from enclavegw.commands import network_options, options
from enclavegw.gateway.graph_choice import GraphChoice
from enclavegw.gateway.requests import GRAPH_UNCHECKED
from enclavegw.installation import Installation
from enclavegw.site import effective, value_types, writing
from enclavegw.site.host import read_file
from enclavegw.site.model import Site
from enclavegw.site.reader import read_sites
from enclavegw.tenant.keys import new_shared_key
from enclavegw.terminal import progress

INIT = """Writes a commented site file for one tunnel, and a new pre-shared key beside it. What is not given is a
sample, to be edited. The file is for kernel mode, unless --outside, --inside or --gateway asks for port mode. It
overwrites nothing."""
CHECK = """Reads a site file and its credentials, and shows the settings in effect, defaults too. It needs no
running gateway, and prints no secret."""


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "init", init, "write a new site file", INIT)
    options.add_site(parser)
    network_options.add_network(parser)
    parser.add_argument("--name", default="head-office", help="the tunnel's; default: head-office")
    parser.add_argument("--peer", metavar="ADDRESS", help="the other end's address or host name, or any")
    parser.add_argument(
        "--remote-id", metavar="ID", help="the peer's identity; default: its address, or for any the tunnel's name"
    )
    parser.add_argument(
        "--local-subnets", metavar="SUBNETS", help="with commas between them; default in port mode: the inside's"
    )
    parser.add_argument("--remote-subnets", metavar="SUBNETS", help="those behind the peer")

    parser = options.add_command(commands, "check", check, "check a site file, and show its settings", CHECK)
    options.add_site(parser)
    options.add_flag(parser, "--strict", "exit with 1 on a warning too")
    options.add_flag(parser, "--json", "print the settings as JSON")


def _sample_ports(arguments: argparse.Namespace) -> tuple[writing.Tables, dict[str, str]]:
    """Returns [outside] and [inside], and a peer and local subnets that fit them."""
    outside = arguments.outside or network_options.side("eth0=198.51.100.1/24")
    inside = arguments.inside or network_options.side("eth1=10.1.0.1/24")
    link = network_options.interface_of(outside, "198.51.100.1/24").network
    gateway = arguments.gateway or ("198.51.100.254" if arguments.outside is None else None)
    outside |= {"gateway": gateway, "public_address": arguments.public_address}
    return {"outside": outside, "inside": inside}, {
        "peer": str(link[7] if link.num_addresses > 8 else link[-1]),
        "local_subnets": str(network_options.interface_of(inside, "10.1.0.1/24").network),
    }


def _own_address(peer: str) -> values.IPAddress | None:
    address = None
    with suppress(ValueError):  # it is a host name, or a mistake that is reported later
        address = values.any_address(peer)
    with suppress(ValueError):
        return own_addresses.first_source(address)
    return None


def init(arguments: argparse.Namespace) -> None:
    name, ports = arguments.name, network_options.asks_for_ports(arguments)
    if not re.fullmatch(r"\w[\w-]{0,63}", name, re.ASCII):
        raise Failure("--name: expected up to 64 letters, digits and dashes")
    tables: writing.Tables = {"kernel": {"public_address": arguments.public_address}}
    sample = {"peer": "198.51.100.7", "local_subnets": "10.1.0.0/24"}
    if ports:
        tables, sample = _sample_ports(arguments)
    peer = arguments.peer or sample["peer"]

    # The identity is written down, since the peer must know it also after DHCP has changed the address.
    own = None if ports or arguments.public_address else _own_address(peer)
    tunnel = {
        "peer": peer,
        "local_subnets": (arguments.local_subnets or sample["local_subnets"]).split(","),
        "remote_subnets": (arguments.remote_subnets or "10.2.0.0/16").split(","),
        "psk_file": f"{name}.psk",
        "local_id": own and str(own),
        "remote_id": arguments.remote_id or (name if value_types.is_any_peer(peer) else None),
    }
    remarks = ["A gateway. `enclavegw check` checks this file, and `enclavegw up` runs it."]
    text = writing.to_text(remarks, {**tables, f"tunnel.{name}": tunnel}) + writing.optional_keys(tunnel)
    warn(*writing.create(arguments.site, text, {f"{name}.psk": new_shared_key()}))
    print(f"wrote {arguments.site}, and a new key in {arguments.site.with_name(f'{name}.psk')}")
    needed = ("outside", "inside", "peer") if ports else ("peer", "local_subnets")
    if samples := [key for key in (*needed, "remote_subnets") if getattr(arguments, key) is None]:
        print(f"edit these, which are samples: {', '.join(samples)}")
    if own and own_addresses.is_private(own):
        print(f"this gateway's identity is {own}; if the peer expects a public address, put that in local_id")


def _read_whole(path: Path) -> Sequence[generate.Plan]:
    with progress(f"reading {path}"):
        whole = {"gateway", "tunnel", "application"} & {*read_file(path)}
        return read_sites(path) if whole else [generate.read_plan(path)]


def check(arguments: argparse.Namespace) -> None:
    plans, graph = _read_whole(arguments.site), None
    for plan in (one for one in plans if not (isinstance(one, Site) and one.label)):  # other graphs are not here
        if graph := generate.host_of(plan).graph:
            GraphChoice().for_site_file(graph, None).check(Installation.find().driver(), generate.settings(plan))
    tables = effective.tables_of_file(plans)
    warnings = list(dict.fromkeys(warning for plan in plans for warning in generate.warnings_of(plan)))
    if arguments.json:
        print(json.dumps({"settings": tables, "warnings": warnings}, indent=2))
    else:
        for name, table in tables.items():
            print(f"[{name}]", *(f"  {key:16} {value}" for key, value in table.items()), sep="\n", flush=True)
    warn(*warnings)
    if warnings and arguments.strict:
        raise Failure(f"{arguments.site} has warnings")
    say(f"{arguments.site} is valid" + (GRAPH_UNCHECKED if graph else ""))
