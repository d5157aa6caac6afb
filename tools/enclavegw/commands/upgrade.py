"""`enclavegw upgrade`. The running gateway does the work, so this loads little."""

import argparse
from contextlib import suppress
from pathlib import Path

from enclavegw import Code, Failure, as_failure, say, values
from enclavegw.commands import options
from enclavegw.commands.apply import send_to_gateway
from enclavegw.gateway.request_socket import is_listening
from enclavegw.installation import Installation
from enclavegw.processes import wait_until
from enclavegw.run_folder import CANCELLED, MAIN_PID, is_upgrading, refuse_during_upgrade

NEEDS_RESTART = 3  # the exit status
UPGRADE = """Has this build take over from the running gateway. It starts beside the old one, is provisioned, and
sets every tunnel up before the old SAs end. If it fails, the old one stays, and the exit status is 1. The exit
status is 3 if the gateway can only be restarted."""


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "upgrade", upgrade, "take over from a running gateway", UPGRADE)
    parser.add_argument(
        "--timeout",
        type=options.checked(values.seconds),
        default=60,
        metavar="TIME",
        help="how long to wait for the tenants to provision the new build; default: 60s",
    )
    options.add_gateway_location(parser)


def _process_in(folder: Path) -> str:
    with suppress(FileNotFoundError):
        return (folder / MAIN_PID).read_text()
    return ""


def upgrade(arguments: argparse.Namespace) -> None:
    client, program = options.gateway_client(arguments), Installation.find().prefix / "bin/enclavegw"
    refuse_during_upgrade(client.folder)
    with client.explaining_errors("the gateway"):
        if not is_listening(client.folder):
            say(f"no gateway is running in {client.folder}, so there is nothing to upgrade")
            return
    old = _process_in(client.folder)
    try:
        if not old:
            raise Failure("the running gateway is of a release that needs a restart", Code.NEEDS_RESTART)
        send_to_gateway(client, {"command": "upgrade", "program": str(program), "timeout": str(arguments.timeout)})
    except KeyboardInterrupt:
        (client.folder / CANCELLED).touch()
        wait_until(lambda: not is_upgrading(client.folder), "the upgrade to end", timeout=60)
        stays = _process_in(client.folder) == old
        say(
            "the upgrade is cancelled, and the old build stays" if stays else "the new build had already taken over"
        )
        raise
    except Failure as failure:
        if failure.code != Code.NEEDS_RESTART:
            raise
        say(str(failure))
        raise SystemExit(NEEDS_RESTART) from None
    with as_failure(Failure, "the old build has handed over, but the new one does not answer: "):
        wait_until(
            lambda: _process_in(client.folder) not in (old, "") and not is_upgrading(client.folder),
            "it",
            timeout=60,
        )
