"""What several demos share: printing their steps, checking results, and hot-swapping under traffic."""

import time
from collections.abc import Callable

from enclavegw import Failure
from enclavegw.control import RouterControl
from enclavegw.installation import Installation
from enclavegw.processes import wait_until
from enclavegw_lab.cloud import has_programs
from enclavegw_lab.namespaces import Namespace
from enclavegw_lab.traffic import iperf3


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


def _last_sent(gateway: RouterControl) -> int:
    return max(int(sa["seq"]) for sa in gateway.read_json("esp.sas") if sa["direction"] == "out")


def swap_in_mid_stream(gateway: RouterControl, graph: str, counter: str) -> None:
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


def carry_iperf3(
    client: Namespace,
    server: Namespace,
    address: str,
    meanwhile: Callable[[], None] = lambda: None,
    seconds: int = 4,
) -> None:
    received = iperf3(client, server, address, seconds, meanwhile)
    say(f"{received['bytes'] / 1e6:.0f} MB over one TCP connection, {received['bits_per_second'] / 1e6:.0f} Mbit/s")


def require_programs(installation: Installation) -> None:
    if not has_programs(installation):
        raise Failure("this build is without lwIP, and so without programs for an enclave; `make` says why")


def print_result(backend: str) -> None:
    print("\nThe demo passed.")
    if backend != "sgx":
        print(f"Backend {backend} is a simulation: the host could have read the enclaves' own memory.")
