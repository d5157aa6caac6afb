"""Running `ip`, `nft` and `ss`."""

import json
import subprocess
from collections.abc import Sequence
from typing import Any

from enclavegw import Failure, one_line
from enclavegw.processes import program

TOOL_SECONDS = 120
BYPASS = 0x1000  # in a packet's mark, and its connection's: the kernel routes it outside the tunnels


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
        run_tool("ip", *options, "-batch", "-", script="".join(f"{line}\n" for line in lines))
