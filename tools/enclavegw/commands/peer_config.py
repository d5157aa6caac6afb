"""`enclavegw peer-config`."""

import argparse
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from enclavegw import Failure, as_failure, one_line, say
from enclavegw.commands import options
from enclavegw.operating.tunnels import choose
from enclavegw.peer_files import libreswan, site_file, strongswan, table
from enclavegw.peer_files.common import Output, Request, refuse
from enclavegw.site.model import Site, Tunnel
from enclavegw.site.reader import read_sites
from enclavegw.storing import store

PEER_CONFIG = """Writes the configuration for the other end of a tunnel, with its pre-shared key. That is a
swanctl.conf for strongSwan, an ipsec.conf for libreswan, a site file for enclavegw, or a table of parameters for
any appliance."""

WRITERS: dict[str, Callable[[Request], Output]] = {
    "strongswan": strongswan.write,
    "strongswan6": partial(strongswan.write, version6=True),
    "libreswan": libreswan.write,
    "enclavegw": site_file.write,
    "table": table.write,
}


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "peer-config", peer_config, "write the other end's configuration", PEER_CONFIG
    )
    options.add_site(parser)
    parser.add_argument("tunnel", nargs="?", help="needed if the tunnels have several peers or gateways")
    parser.add_argument(
        "--for",
        dest="kind",
        type=str.lower,
        choices=WRITERS,
        default="strongswan",
        help="default: strongswan, which 5.9 and 6 both load; strongswan6 adds ML-KEM",
    )
    parser.add_argument(
        "-o",
        "--out",
        type=Path,
        metavar="FILE",
        help="a new file that only you can read, with any key files beside it; default: standard output",
    )
    options.add_flag(parser, "--no-secret", "leave the pre-shared keys out")


def _chosen(sites: list[Site], wanted: str | None) -> tuple[Site, list[Tunnel]]:
    every = {tunnel.name: (site, tunnel) for site in sites for tunnel in site.tunnels}
    used = [site for site in sites if site.tunnels] or sites[:1]
    if wanted:
        site, tunnel = every[choose(wanted, list(every))]
        chosen = [tunnel]
    else:
        site, chosen = used[0], [*used[0].tunnels]
        if len(used) > 1 or len({one.peer_name or one.peer or one.name for one in chosen}) > 1:
            several = "gateways" if len(used) > 1 else "peers"
            raise Failure(one_line(f"the tunnels have several {several}, so name one: {', '.join(every)}"))
    for tunnel in chosen:
        if tunnel.peer_error and tunnel.id_follows_peer:
            refuse(tunnel, f"{tunnel.peer_error}, so its identity is unknown; give it a remote_id")
    return site, chosen


def _store(path: Path, output: Output) -> None:
    """Writes all of the files or none."""
    contents = {path.parent / name: content for name, content in output.key_files.items()}
    if path in contents:
        raise Failure(f"{path} is the name that the keys' file gets; name another file")
    with ExitStack() as undo:
        for one, content in ({path: output.text.encode()} | contents).items():
            if one.exists():
                raise Failure(f"{one} exists, and is never overwritten; remove it, or name another file")
            with as_failure(OSError, f"cannot write {one}: "):
                store(one, content, secret=True, replace=False)
            undo.callback(one.unlink)
        undo.pop_all()
    for one in contents:
        say(f"the peer also needs {one}, which is written too and holds a key")


def peer_config(arguments: argparse.Namespace) -> None:
    path, wanted, out = arguments.site, arguments.tunnel, arguments.out
    if wanted is None and not path.exists() and not path.suffix:
        path, wanted = Path("site.toml"), str(path)
    sites, write = read_sites(path), WRITERS[arguments.kind]
    stem = re.sub(r"[^\w.-]", "_", out.stem, flags=re.ASCII) if out else "peer"
    request = Request(*_chosen(sites, wanted), not arguments.no_secret, stem)
    output = write(request)
    if out:
        _store(out, output)
    else:
        if output.key_files:
            output = write(request._replace(with_secrets=False))
            output.hint = "this peer keeps keys in files of their own, which only --out writes"
        print(output.text, end="", flush=True)
    for item in output.needs:
        say(f"the peer also needs {item}")
    if output.hint:
        say(output.hint)
