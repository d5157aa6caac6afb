"""`release` lifts the guard, and `guard` raises it with no gateway or endpoint running."""

import argparse
from contextlib import suppress
from pathlib import Path

from enclavegw.commands import endpoint, options
from enclavegw.endpoint.running import guard_of
from enclavegw.guard import gateway_guard, offline
from enclavegw.guard.manager import InUse
from enclavegw.guard.record import SYSTEM_FOLDER
from enclavegw.site import schema
from enclavegw.site.host import read_host, read_root
from enclavegw.site.model import TunnelSubnets
from enclavegw.site.tunnels import read_subnets

UNITS = Path("/etc/systemd/system")
RELEASE = """Lifts the guard that `up`, `endpoint` and `client` leave behind, so that the kernel again routes their
tunnels' subnets, in the clear. One that is still running keeps what its tunnels need."""
GUARD = """Raises every guard that has a record in the state folder, and starts nothing. enclavegw-guard.service
runs this before the network comes up, and again when nftables is reloaded."""


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "release", release, "let the kernel route the tunnels' subnets again", RELEASE
    )
    options.add_folder(parser, "--state-dir", "lift only the guards with a record there; default: all")

    parser = options.add_command(commands, "guard", guard, "raise the guard from its records, as at boot", GUARD)
    options.add_folder(parser, "--state-dir", f"default: {SYSTEM_FOLDER}", default=SYSTEM_FOLDER)
    options.add_file(parser, "--site", "instead, guard this file's subnets for the enabled services")
    options.add_folder(parser, "--units", f"where services are enabled; default: {UNITS}", default=UNITS)


def release(arguments: argparse.Namespace) -> None:
    for line in offline.release(arguments.state_dir):
        print(line, flush=True)


def _guard_gateway(site: Path, state_folder: Path) -> None:
    """It reads no credential and looks up no peer, since there is no network yet."""
    root = read_root(site)
    host, tunnels = read_host(root), []
    if host.provisioning:
        return
    for _, table in root.named(schema.TUNNEL, strict=False):
        if "backup_for" not in table:
            keys = read_subnets(table)
            tunnels.append(TunnelSubnets.of(keys.pop("local_subnets"), keys.pop("remote_subnets"))._replace(**keys))
    with gateway_guard(host, state_folder) as manager:
        manager.cover(host.network, tunnels)


def _guard_endpoint(site: Path, name: str, state_folder: Path) -> None:
    found, tenant, subnets = endpoint.read(site, name)
    with guard_of(found, tenant, state_folder) as manager:
        manager.cover(subnets)


def guard(arguments: argparse.Namespace) -> None:
    if arguments.site is None:
        print(f"guards raised from {arguments.state_dir}: {offline.install_all(arguments.state_dir)}")
        return
    for unit in sorted({path.stem for path in arguments.units.glob("*/enclavegw*.service")}):
        service, _, instance = unit.partition("@")
        with suppress(InUse):  # it is running, and has its guard
            if service == "enclavegw":
                _guard_gateway(arguments.site, arguments.state_dir)
            elif service == "enclavegw-endpoint":
                _guard_endpoint(arguments.site, instance, arguments.state_dir)
