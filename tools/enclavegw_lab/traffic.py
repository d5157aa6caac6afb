"""Sending traffic between namespaces with ping, curl and iperf3."""

import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from enclavegw import Failure
from enclavegw.processes import stop, wait_until
from enclavegw_lab.namespaces import Namespace
from enclavegw_lab.processes import finish


def reaches(host: Namespace, address: str) -> bool:
    ping = host.start(f"ping -q -c 1 -W 0.2 {address}")
    ping.wait()
    stop(ping)
    return ping.returncode == 0


def finish_ping(ping: subprocess.Popen[str]) -> str:
    output = finish(ping, "ping")
    counts = re.search(r"(\d+) packets transmitted, (\d+) received", output)
    times = re.search(r"= [\d.]+/([\d.]+)/", output)
    if counts is None or times is None or counts[1] != counts[2]:
        raise Failure(f"ping lost packets:\n{output.strip()}")
    return f"{counts[2]} of {counts[1]} answered, {times[1]} ms on average"


def iperf3(
    client: Namespace, server: Namespace, address: str, seconds: int, meanwhile: Callable[[], None] = lambda: None
) -> Any:
    """Returns iperf3's summary of what the server received over one TCP connection."""
    listening = server.start("iperf3 --server --one-off")
    wait_until(lambda: server.run("ss --no-header --listening --tcp sport = 5201"), "iperf3 to listen")
    sending = client.start(f"iperf3 --client {address} --time {seconds} --connect-timeout 5000 --json")
    meanwhile()
    report = json.loads(finish(sending, "iperf3"))
    if "error" in report or report["end"]["sum_received"]["bytes"] == 0:
        raise Failure(f"iperf3 failed: {report.get('error', 'nothing arrived')}")
    finish(listening, "iperf3's server")
    return report["end"]["sum_received"]


def curl(namespace: Namespace, arguments: str, seconds: float = 10, key_log: Path | None = None) -> str | None:
    """Returns the response's body, or None if there is no answer in time."""
    try:
        logging = f"env SSLKEYLOGFILE={key_log} " if key_log else ""
        return namespace.run(f"{logging}curl --silent --noproxy * --max-time {seconds} {arguments}")
    except Failure:
        return None
