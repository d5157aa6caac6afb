"""Carries ping and iperf3 between two hosts through two gateways, and hot-swaps one gateway's graph in
mid-stream. It all runs in network namespaces of its own, which end with it."""

import json
import re
import subprocess
import time

from enclavegw import Failure
from enclavegw.control import Control
from enclavegw.installation import Driver, Installation
from enclavegw.lab import Lab
from enclavegw.processes import finish, wait_until
from enclavegw.sites import Site, two_sites

SUMMARY = "carry ping and iperf3 through two gateways, and hot-swap one"
TOPOLOGY = "10.1.0.2 -- gateway 192.0.2.1 == ESP == gateway 192.0.2.2 -- 10.2.0.2"


def step(text: str) -> None:
    print(f"\n* {text}", flush=True)


def say(text: str) -> None:
    print(f"    {text}", flush=True)


def last_sent(gateway: Control) -> int:
    return next(int(sa["seq"]) for sa in gateway.read_json("esp.sas") if sa["direction"] == "out")


def finish_ping(ping: subprocess.Popen[str]) -> None:
    output = finish(ping, "ping")
    counts = re.search(r"(\d+) packets transmitted, (\d+) received", output)
    times = re.search(r"= [\d.]+/([\d.]+)/", output)
    if counts is None or times is None or counts[1] != counts[2]:
        raise Failure(f"ping lost packets:\n{output.strip()}")
    say(f"{counts[2]} of {counts[1]} answered, {times[1]} ms on average")


def swap_in_mid_stream(gateway: Control, graph: str, counter: str) -> None:
    """Once traffic flows, swaps in the graph with one more element, and sees the traffic pass through it."""
    start = last_sent(gateway)
    wait_until(lambda: last_sent(gateway) > start + 100, "traffic through the tunnel")
    before, began = last_sent(gateway), time.monotonic()
    gateway.hot_swap(graph.replace("encap -> wire;", f"encap -> {counter} :: Counter -> wire;"))
    took, after = time.monotonic() - began, last_sent(gateway)
    if after < before:
        raise Failure(f"the sequence number went back from {before} to {after}")
    wait_until(lambda: gateway.read_json(f"{counter}.count") > 0, "traffic through the new graph")
    say(f"swapped in {took * 1000:.0f} ms; the sequence number went on from {before} to {after}")


def carry_iperf3(left: Site, right: Site, gateway: Control, graph: str) -> None:
    server = right.host.start("iperf3 --server --one-off")
    wait_until(lambda: right.host.run("ss --no-header --listening --tcp sport = 5201"), "iperf3 to listen")
    client = left.host.start(f"iperf3 --client {right.host_address} --time 4 --connect-timeout 5000 --json")
    swap_in_mid_stream(gateway, graph, "during_iperf3")
    report = json.loads(finish(client, "iperf3"))
    if "error" in report or report["end"]["sum_received"]["bytes"] == 0:
        raise Failure(f"iperf3 failed: {report.get('error', 'nothing arrived')}")
    finish(server, "iperf3's server")
    received = report["end"]["sum_received"]
    say(f"{received['bytes'] / 1e6:.0f} MB over one TCP connection, {received['bits_per_second'] / 1e6:.0f} Mbit/s")


def run(installation: Installation, driver: Driver, backend: str | None) -> None:
    graph = (installation.configs / "gateway.click").read_text()
    with Lab() as lab:
        step("Making four network namespaces")
        left, right = two_sites(lab)
        say(TOPOLOGY)

        step(f"Starting two gateways from gateway.click, on {driver.name} and DPDK, with fresh keys")
        gateway = lab.enter_context(left.start(driver, backend, graph, right)).control
        lab.enter_context(right.start(driver, backend, graph, left))
        running = left.with_keys(graph, right)
        say(f"backend {gateway.read('esp.backend')}: {gateway.read('esp.protection')}")

        step("Pinging through the tunnel")
        finish_ping(left.host.start(f"ping -q -c 5 -i 0.1 {right.host_address}"))

        step("Hot-swapping the first gateway's graph during 1000 pings")
        ping = left.host.start(f"ping -q -c 1000 -i 0.002 {right.host_address}")
        swap_in_mid_stream(gateway, running, "during_ping")
        finish_ping(ping)

        step("Hot-swapping it again during 4 seconds of iperf3")
        carry_iperf3(left, right, gateway, running)

        step("Reading the first gateway's handlers")
        for sa in gateway.read_json("esp.sas"):
            say(
                f"SA {sa['spi']:#x} {sa['direction']:3} {sa['suite']}: {sa['packets']} packets, {sa['bytes']} bytes"
            )
        for name in ("encap", "decap"):
            count, ecalls, drops = (gateway.read(f"{name}.{handler}") for handler in ("count", "ecalls", "drops"))
            say(f"{name}: {count} packets in {ecalls} ECalls, {drops} dropped")

        step("Stopping the gateways and removing the namespaces")
    print("\nThe demo passed.")
