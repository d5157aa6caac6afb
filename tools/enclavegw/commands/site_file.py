"""The commands that make and read site files: `init`, `check`, `import` and `peer-config`."""

import argparse
import json
import re
from contextlib import suppress
from ipaddress import IPv4Interface
from pathlib import Path

from enclavegw import Failure, as_failure, generate, one_line, own_addresses, say, values, warn
from enclavegw.commands import options
from enclavegw.gateway.graph_choice import GraphChoice
from enclavegw.gateway.requests import GRAPH_UNCHECKED
from enclavegw.installation import Installation
from enclavegw.operating.tunnels import choose
from enclavegw.site import effective, value_types, writing
from enclavegw.site.host import read_root
from enclavegw.site.reader import read_site
from enclavegw.storing import store
from enclavegw.swanctl import importer, peer
from enclavegw.tenant.keys import new_shared_key
from enclavegw.terminal import progress

INIT = """Writes a commented site file for one tunnel, and a new pre-shared key beside it. What is not given is a
sample, to be edited. The file is for kernel mode, unless --outside, --inside or --gateway asks for port mode. It
overwrites nothing."""
CHECK = """Reads a site file and its credentials, and shows the settings in effect, defaults too. It needs no
running gateway, and prints no secret."""
IMPORT = """Turns the site-to-site connections of a swanctl.conf into a site file, and lists all that it could not
carry over. Pre-shared keys get files beside the site file; certificates stay where they are. The file is
for kernel mode, unless --outside, --inside or --gateway asks for port mode. It overwrites nothing."""
PEER_CONFIG = """Writes the swanctl.conf for the other end of a tunnel, with its pre-shared key."""

PORT_OPTIONS = ("outside", "inside", "gateway")


def _side(text: str) -> dict[str, object]:
    interface, equals, address = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError("expected INTERFACE=ADDRESS/LENGTH, such as eth0=198.51.100.1/24")
    return {"interface": interface, "address": address}


def _add_network(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--public-address", metavar="ADDRESS", help="what peers call, if a 1:1 NAT is in between")
    ports = parser.add_argument_group("port mode")
    for name, facing in (("outside", "the peers"), ("inside", "your hosts")):
        ports.add_argument(
            f"--{name}", type=_side, metavar="INTERFACE=ADDRESS/LENGTH", help=f"the side that faces {facing}"
        )
    ports.add_argument("--gateway", metavar="ADDRESS", help="the next router on the outside")


def _asks_for_ports(arguments: argparse.Namespace) -> bool:
    return any(getattr(arguments, key) for key in PORT_OPTIONS)


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "init", init, "write a new site file", INIT)
    options.add_site(parser)
    _add_network(parser)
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

    parser = options.add_command(commands, "import", import_, "make a site file from a swanctl.conf", IMPORT)
    parser.add_argument("conf", type=Path, help="such as /etc/swanctl/swanctl.conf")
    parser.add_argument(
        "-o", "--out", type=Path, default=Path("site.toml"), metavar="FILE", help="default: site.toml"
    )
    _add_network(parser)

    parser = options.add_command(
        commands, "peer-config", peer_config, "write the other end's swanctl.conf", PEER_CONFIG
    )
    options.add_site(parser)
    parser.add_argument("tunnel", nargs="?", help="needed if the tunnels have several peers")
    parser.add_argument(
        "-o", "--out", type=Path, metavar="FILE", help="a new file that only you can read; default: standard output"
    )
    options.add_flag(parser, "--no-secret", "leave the pre-shared key out")


def _interface(side: dict[str, object], default: str) -> IPv4Interface:
    """Uses the default for a bad address, which is reported later with the file's other mistakes."""
    try:
        return IPv4Interface(str(side["address"]))
    except ValueError:
        return IPv4Interface(default)


def _sample_ports(arguments: argparse.Namespace) -> tuple[writing.Tables, dict[str, str]]:
    """Returns [outside] and [inside], and a peer and local subnets that fit them."""
    outside = arguments.outside or _side("eth0=198.51.100.1/24")
    inside = arguments.inside or _side("eth1=10.1.0.1/24")
    link = _interface(outside, "198.51.100.1/24").network
    gateway = arguments.gateway or ("198.51.100.254" if arguments.outside is None else None)
    outside |= {"gateway": gateway, "public_address": arguments.public_address}
    return {"outside": outside, "inside": inside}, {
        "peer": str(link[7] if link.num_addresses > 8 else link[-1]),
        "local_subnets": str(_interface(inside, "10.1.0.1/24").network),
    }


def _own_address(peer: str) -> values.IPAddress | None:
    address = None
    with suppress(ValueError):  # it is a host name, or a mistake that is reported later
        address = values.any_address(peer)
    with suppress(ValueError):
        return own_addresses.first_source(address)
    return None


def init(arguments: argparse.Namespace) -> None:
    name, ports = arguments.name, _asks_for_ports(arguments)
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


def _read_whole(path: Path) -> generate.Plan:
    with progress(f"reading {path}"):
        return read_site(path) if {"tunnel", "application"} & {*read_root(path)} else generate.read_plan(path)


def check(arguments: argparse.Namespace) -> None:
    plan = _read_whole(arguments.site)
    if graph := generate.host_of(plan).graph:
        GraphChoice().for_site_file(graph, None).check(
            Installation.find().driver(), json.loads(generate.settings(plan))
        )
    tables, warnings = effective.tables_of(plan), generate.warnings_of(plan)
    if arguments.json:
        print(json.dumps({"settings": tables, "warnings": warnings}, indent=2))
    else:
        for name, table in tables.items():
            print(f"[{name}]", *(f"  {key:16} {value}" for key, value in table.items()), sep="\n", flush=True)
    warn(*warnings)
    if warnings and arguments.strict:
        raise Failure(f"{arguments.site} has warnings")
    say(f"{arguments.site} is valid" + (GRAPH_UNCHECKED if graph else ""))


def _guessed_ports(arguments: argparse.Namespace, found: importer.Imported) -> writing.Tables:
    """A swanctl.conf leaves interfaces and routes to the kernel."""
    local = importer.first_local_network(found)
    own = IPv4Interface((next(filter(None, found.local_addresses), "198.51.100.1"), 24))
    first_host = f"{local[1]}/{local.prefixlen}" if 0 < local.prefixlen < 31 else "10.1.0.1/24"
    outside = arguments.outside or _side(f"eth0={own}")
    link = _interface(outside, str(own))
    router = next((one for one in link.network.hosts() if one != link.ip), link.ip + 1)
    outside |= {"gateway": arguments.gateway or str(router), "public_address": arguments.public_address}
    return {"outside": outside, "inside": arguments.inside or _side(f"eth1={first_host}")}


def import_(arguments: argparse.Namespace) -> None:
    ports = _asks_for_ports(arguments)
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


def peer_config(arguments: argparse.Namespace) -> None:
    path, wanted = arguments.site, arguments.tunnel
    if wanted is None and not path.exists() and not path.suffix:
        path, wanted = Path("site.toml"), str(path)
    site = read_site(path)
    names = [tunnel.name for tunnel in site.tunnels]
    if wanted is None and len({tunnel.peer_name or tunnel.peer or tunnel.name for tunnel in site.tunnels}) > 1:
        raise Failure(one_line(f"the tunnels have several peers, so name one: {', '.join(names)}"))
    chosen = [choose(wanted, names)] if wanted else names
    text, missing = peer.peer_config(
        site, [one for one in site.tunnels if one.name in chosen], not arguments.no_secret
    )
    if arguments.out:
        if arguments.out.exists():
            raise Failure(f"{arguments.out} exists, and is never overwritten; remove it, or name another file")
        with as_failure(OSError, f"cannot write {arguments.out}: "):
            store(arguments.out, text.encode(), secret=True, replace=False)
    else:
        print(text, end="", flush=True)
    for item in missing:
        say(f"the peer also needs {one_line(item)}")
