"""Sending traffic between namespaces with ping, curl and iperf3."""

import fcntl
import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from enclavegw import Failure
from enclavegw.processes import stop, wait_until
from enclavegw_lab.namespaces import Namespace
from enclavegw_lab.processes import finish


def reaches(host: Namespace, address: str) -> bool:
    """Gives up after a fifth of a second, so it suits polling. Use `ping` where an answer must come."""
    process = host.start(f"ping -q -c 1 -W 0.2 {address}")
    process.wait()
    stop(process)
    return process.returncode == 0


def _round_trips(process: subprocess.Popen[str], count: int) -> list[float]:
    """In milliseconds. Raises Failure unless each of the first `count` echo requests was answered."""
    answers = dict(re.findall(r"icmp_seq=(\d+) ttl=\d+ time=([\d.]+)", finish(process, "ping")))
    if lost := [number for number in range(1, count + 1) if str(number) not in answers]:
        raise Failure(f"ping lost packets: {len(lost)} of {count}, and number {lost[0]} first")
    return [float(answers[str(number)]) for number in range(1, count + 1)]


def _summary(times: list[float]) -> str:
    return f"{len(times)} of {len(times)} answered, {fmean(times):.3f} ms on average"


def ping(host: Namespace, arguments: str, count: int = 1) -> str:
    """Sends exactly `count` echo requests, each when the last is answered. Raises Failure if one is not."""
    return _summary([_round_trips(host.start(f"ping -n -c 1 -W 5 {arguments}"), 1)[0] for _ in range(count)])


class PingStream:
    """Sends echo requests at a steady rate, while the caller does something else.

    With a count alone, ping waits as little as 10 ms for the last answer, and then calls it lost. With a deadline,
    ping sends more requests until it has enough answers. So the sequence numbers tell what was lost.
    """

    def __init__(self, host: Namespace, arguments: str, count: int, interval: float) -> None:
        self._count = count
        self._process = host.start(f"ping -n -c {count} -i {interval} -w 50 {arguments}")
        assert self._process.stdout is not None
        fcntl.fcntl(self._process.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)  # a full pipe would pause the stream

    def finish(self) -> str:
        """Raises Failure if a request was not answered."""
        return _summary(_round_trips(self._process, self._count))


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
