"""Running `ip`, `nft` and `ss`, and setting up the TUN device of an endpoint or a client."""

import json
import os
import socket
import subprocess
from collections.abc import Sequence
from ipaddress import IPv4Address
from typing import Any

from enclavegw import Failure, one_line
from enclavegw.processes import program

TOOL_SECONDS = 120


def run_tool(name: str, *arguments: object, script: str = "") -> str:
    """Runs the program in a session of its own, so that Ctrl-C does not end it halfway."""
    words = list(map(str, arguments))
    try:
        result = subprocess.run(
            [program(name), *words],
            input=script,
            capture_output=True,
            errors="replace",
            timeout=TOOL_SECONDS,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"cannot run {name}: {error}") from None
    if result.returncode != 0:
        raise Failure(f"`{' '.join([name, *words])}` failed: {one_line(result.stderr)}")
    return result.stdout


def ip(*arguments: object) -> Any:
    return json.loads(run_tool("ip", "-json", *arguments) or "[]", strict=False)


def ip_batch(lines: Sequence[str], *options: str) -> None:
    if lines:
        run_tool("ip", "-4", *options, "-batch", "-", script="".join(f"{line}\n" for line in lines))


def check_tun(device: str) -> None:
    if device in (name for _, name in socket.if_nameindex()):
        raise Failure(
            f"there is a device {device} already; is an endpoint or a client running? --tun names another"
        )
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        raise Failure("cannot open /dev/net/tun; `modprobe tun` makes it, and its usual mode is 666")


def lease(device: str, address: IPv4Address, mtu: int) -> None:
    """Gives a client's device that address, in place of any other."""
    lines = [f"link set {device} mtu {mtu:d}", f"address replace {address}/32 dev {device}"]
    for link in ip("-4", "address", "show", "dev", device):
        others = (one["local"] for one in link["addr_info"] if one["local"] != str(address))
        lines += [f"address delete {other}/32 dev {device}" for other in others]
    ip_batch(lines)
