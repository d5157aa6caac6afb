"""Checks this machine's CPU, SGX, huge pages, interfaces, UDP ports, routes, firewall and versions, and gives
the cure for each finding. It changes nothing, and exits with 1 if it finds an error."""

import argparse
from contextlib import suppress
from pathlib import Path

from enclavegw import Failure
from enclavegw.commands import options
from enclavegw.graphs.port_mode import sides, tenant_sides
from enclavegw.installation import Installation
from enclavegw.operating import kernel_doctor, standby_doctor
from enclavegw.operating.cores import check_cores
from enclavegw.operating.doctor import Doctor
from enclavegw.site import peer_names
from enclavegw.site.host import read_host, read_root
from enclavegw.site.reader import read_site
from enclavegw.terminal import coloured, table

COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "doctor", run, "check this machine", __doc__)
    parser.add_argument(
        "site",
        type=Path,
        nargs="?",
        help="the site file whose network to check; default: site.toml, if there is one",
    )


def run(arguments: argparse.Namespace) -> None:
    installation, interfaces, of_kernel_mode, of_site = None, {}, [], []
    with suppress(Failure):
        installation = Installation.find()
    if path := arguments.site or next(Path().glob("site.toml"), None):
        host = read_host(read_root(path))
        interfaces = sides(host) | tenant_sides(host)
        of_site = [*check_cores(host), *standby_doctor.examine(host)]
        site = None
        with suppress(Failure):  # `check` reports what is wrong with its tunnels
            site = None if host.provisioning else read_site(path, lookup_timeout=peer_names.SHORT_TIMEOUT)
        of_kernel_mode = list(kernel_doctor.examine(host, site))
    findings, rows = [*Doctor(installation, interfaces).examine(of_kernel_mode), *of_site], []
    for one in findings:
        rows.append([coloured(one.level, COLOURS[one.level]), one.subject, one.text])
        if one.cure:
            rows.append(["", "", f"cure: {one.cure}"])
    print(table((), rows), flush=True)
    if errors := [one.subject for one in findings if one.level == "error"]:
        raise Failure(f"a gateway would not work; see {', '.join(dict.fromkeys(errors))}")
