"""`enclavegw peer-config`."""

import argparse
from pathlib import Path

from enclavegw import Failure, as_failure, one_line, say
from enclavegw.commands import options
from enclavegw.operating.tunnels import choose
from enclavegw.site.reader import read_site
from enclavegw.storing import store
from enclavegw.swanctl import peer

PEER_CONFIG = """Writes the swanctl.conf for the other end of a tunnel, with its pre-shared key."""


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "peer-config", peer_config, "write the other end's swanctl.conf", PEER_CONFIG
    )
    options.add_site(parser)
    parser.add_argument("tunnel", nargs="?", help="needed if the tunnels have several peers")
    parser.add_argument(
        "-o", "--out", type=Path, metavar="FILE", help="a new file that only you can read; default: standard output"
    )
    options.add_flag(parser, "--no-secret", "leave the pre-shared key out")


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
