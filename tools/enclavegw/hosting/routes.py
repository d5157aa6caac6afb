"""An endpoint's routes in its VM's kernel.

Each remote subnet has two: one into the TUN device, and behind it one that refuses. The first goes with the
device when the router ends. The second stays, so that nothing for that subnet ever leaves in the clear."""

import json
import subprocess
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, collapse_addresses
from typing import Any

from enclavegw import Failure
from enclavegw.processes import program

PROTOCOL = 173  # marks our routes: `ip route flush proto 173` takes them away


def ip(*arguments: object, script: str = "") -> Any:
    result = subprocess.run(
        [program("ip"), "-json", *map(str, arguments)], input=script, capture_output=True, text=True, timeout=30
    )
    if result.returncode != 0:
        raise Failure(f"`ip {' '.join(map(str, arguments))}` failed: {result.stderr.strip()}")
    return json.loads(result.stdout or "[]")


def add_routes(subnets: Iterable[IPv4Network], source: IPv4Address, device: str | None, mtu: int) -> None:
    """With no device, just the refusals. Earlier ones stay, so that no mistake in a policy lets plaintext out.

    A default route is split in two, to leave the VM's own alone."""
    wanted = {
        half for one in collapse_addresses(subnets) for half in (one.subnets() if one.prefixlen == 0 else [one])
    } | {IPv4Network(old["dst"]) for old in ip("-4", "route", "show", "table", "all", "proto", PROTOCOL)}
    lines = [f"route replace unreachable {one} proto {PROTOCOL} metric 2" for one in wanted]
    if device:
        lines += [
            f"route replace {one} dev {device} src {source} mtu {mtu} proto {PROTOCOL} metric 1" for one in wanted
        ]
    ip("-batch", "-", script="".join(f"{line}\n" for line in lines))
