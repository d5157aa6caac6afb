"""What the demos have in common: saying what happens, and carrying traffic."""

import json
import re
import subprocess
import time
from collections.abc import Callable
from typing import Any

from enclavegw import Failure
from enclavegw.control import Control
from enclavegw.processes import finish, wait_until
from enclavegw_lab.namespaces import Namespace


def step(text: str) -> None:
    print(f"\n* {text}", flush=True)


def say(text: str) -> None:
    print(f"    {text}", flush=True)


def quote(text: str) -> None:
    for line in text.splitlines():
        say(f"| {line}")


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def finish_ping(ping: subprocess.Popen[str]) -> str:
    output = finish(ping, "ping")
    counts = re.search(r"(\d+) packets transmitted, (\d+) received", output)
    times = re.search(r"= [\d.]+/([\d.]+)/", output)
    if counts is None or times is None or counts[1] != counts[2]:
        raise Failure(f"ping lost packets:\n{output.strip()}")
    return f"{counts[2]} of {counts[1]} answered, {times[1]} ms on average"


def _last_sent(gateway: Control) -> int:
    return max(int(sa["seq"]) for sa in gateway.read_json("esp.sas") if sa["direction"] == "out")


def swap_in_mid_stream(gateway: Control, graph: str, counter: str) -> None:
    """Once traffic flows, swaps in the graph with one more element, and sees the traffic pass through it."""
    start = _last_sent(gateway)
    wait_until(lambda: _last_sent(gateway) > start + 100, "traffic through the tunnel")
    before, began = _last_sent(gateway), time.monotonic()
    gateway.hot_swap(graph.replace("encap -> wire;", f"encap -> {counter} :: Counter -> wire;"))
    took, after = time.monotonic() - began, _last_sent(gateway)
    if after < before:
        raise Failure(f"the sequence number went back from {before} to {after}")
    wait_until(lambda: gateway.read_json(f"{counter}.count") > 0, "traffic through the new graph")
    say(f"swapped in {took * 1000:.0f} ms; the sequence number went on from {before} to {after}")


def iperf3(
    client: Namespace, server: Namespace, address: str, seconds: int, meanwhile: Callable[[], None] = lambda: None
) -> Any:
    """What the server received over one TCP connection."""
    listening = server.start("iperf3 --server --one-off")
    wait_until(lambda: server.run("ss --no-header --listening --tcp sport = 5201"), "iperf3 to listen")
    sending = client.start(f"iperf3 --client {address} --time {seconds} --connect-timeout 5000 --json")
    meanwhile()
    report = json.loads(finish(sending, "iperf3"))
    if "error" in report or report["end"]["sum_received"]["bytes"] == 0:
        raise Failure(f"iperf3 failed: {report.get('error', 'nothing arrived')}")
    finish(listening, "iperf3's server")
    return report["end"]["sum_received"]


def carry_iperf3(
    client: Namespace,
    server: Namespace,
    address: str,
    meanwhile: Callable[[], None] = lambda: None,
    seconds: int = 4,
) -> None:
    received = iperf3(client, server, address, seconds, meanwhile)
    say(f"{received['bytes'] / 1e6:.0f} MB over one TCP connection, {received['bits_per_second'] / 1e6:.0f} Mbit/s")
