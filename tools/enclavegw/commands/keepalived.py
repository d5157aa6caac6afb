"""`enclavegw keepalived`."""

import argparse

from enclavegw import as_failure, keepalived
from enclavegw.commands import options
from enclavegw.site.host import read_host, read_root
from enclavegw.storing import store

KEEPALIVED = """Writes keepalived's configuration for this machine of a standby pair. Run it on each of the two,
since it names the machine's own interfaces. It reads no credential."""


def register(commands: options.Commands) -> None:
    summary = "write keepalived's configuration for a standby pair"
    parser = options.add_command(commands, "keepalived", write, summary, KEEPALIVED)
    options.add_site(parser)
    options.add_file(parser, "--out", "default: standard output")


def write(arguments: argparse.Namespace) -> None:
    text = keepalived.configuration(read_host(read_root(arguments.site)))
    if arguments.out is None:
        print(text, end="")
        return
    with as_failure(OSError, f"cannot write {arguments.out}: "):
        store(arguments.out, text.encode())
    print(f"wrote {arguments.out}")
