"""Runs `enclavegw import` in this process, which is much quicker than starting it."""

import argparse
import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from enclavegw import Failure
from enclavegw.commands import importing
from enclavegw.site.reader import read_site


@dataclass
class Outcome:
    said: str
    tunnels: dict  # as the written site file has them


def run_import(folder, files, *options):
    """Imports the first of the files."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    for old in (*folder.glob("site.toml"), *folder.glob("*.p[sp]k")):
        old.unlink()
    site, output = folder / "site.toml", io.StringIO()
    importing.register((parser := argparse.ArgumentParser()).add_subparsers())
    arguments = parser.parse_args(["import", str(folder / next(iter(files))), "--out", str(site), *options])
    with redirect_stdout(output), redirect_stderr(output):
        try:
            arguments.run(arguments)
        except Failure as failure:
            print(failure)
    tunnels = read_site(site).tunnels if site.exists() else ()
    return Outcome(output.getvalue().replace(f"{folder}/", ""), {one.name: one for one in tunnels})


def subnets(tunnel):
    return tuple(" ".join(map(str, side)) for side in (tunnel.local_subnets, tunnel.remote_subnets))
