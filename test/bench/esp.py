"""Times encap and decap on one core beside librte_ipsec and the bare cipher, and prints the tables.

Contenders take turns in short slices, so that a busy machine slows them alike. Each figure is the median
of its slices. The exit status is 1 if a target is missed.
"""

import dataclasses
import os
import secrets
import statistics
import sys
from ipaddress import IPv4Address
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))

from enclavegw.devices import dpdk_arguments
from enclavegw.installation import Installation
from enclavegw.router import Router

SIZES = (64, 512, 1420)
TARGETS = {64: 1.0, 1420: 0.9}  # soft's rate over librte_ipsec's, for encap and for decap
PEER, OTHER_PEER = "crypto_aesni_mb", "crypto_aesni_gcm"
SLICES, BURSTS = 61, 200
MANY = 100_000


def tunnel(number, backend="soft", suite="aes256gcm16", sas=1):
    """Two enclaves, and the elements that make contender `number`."""
    lines = [
        f"sender{number} :: EnclaveESP(BACKEND {backend}); receiver{number} :: EnclaveESP(BACKEND {backend});",
        f"bench[{2 * number}] -> EnclaveESPEncap(sender{number}) -> bench;",
        f"bench[{2 * number + 1}] -> EnclaveESPDecap(receiver{number}) -> bench;",
    ]
    for i in range(sas):
        keys = (
            secrets.token_hex(32) + ", AUTH_KEY " + secrets.token_hex(32) if "-" in suite else secrets.token_hex(36)
        )
        both = f"SPI {0x1000 + i}, SUITE {suite}, KEY {keys}, ESN true"
        far = IPv4Address("10.128.0.0") + i if sas > 1 else "10.128.0.0/9"
        lines += [
            f"ManualSA(sender{number}, DIRECTION out, {both}, LOCAL 192.0.2.1, REMOTE 192.0.2.2,"
            f" LOCAL_TS 10.1.0.0/16, REMOTE_TS {far});",
            f"ManualSA(receiver{number}, DIRECTION in, {both}, LOCAL 192.0.2.2, REMOTE 192.0.2.1,"
            f" LOCAL_TS {far}, REMOTE_TS 10.1.0.0/16);",
        ]
    return "\n".join(lines)


def start(installation, driver, tunnels):
    folders = f"{driver.package_folder}:{installation.prefix / 'meson/test/bench'}"
    graph = 'require(package "enclavegw"); require(package "espbenchmark"); bench :: ESPBenchmark;\n'
    return Router(
        dataclasses.replace(driver, package_folder=folders),
        graph + "\n".join(tunnel(number, **options) for number, options in enumerate(tunnels)),
        options=dpdk_arguments([PEER, OTHER_PEER]),
    )


def measure(control, contenders, size):
    """`contenders` maps a label to a name and a number of flows. Returns (encap, decap) ns by label."""
    slices = {label: [] for label in contenders}
    for _ in range(SLICES):
        for label, (name, flows) in contenders.items():
            control.write("bench.run", f"{name} {size} {flows} {BURSTS}")
            slices[label].append(control.read_json("bench.result"))
    return {label: [statistics.median(way) for way in zip(*times, strict=True)] for label, times in slices.items()}


def print_table(corner, columns, rows):
    print(f"\n| {corner:44} |" + "".join(f" {column:>13} |" for column in columns))
    print("|" + "-" * 46 + "|" + ("-" * 14 + ":|") * len(columns))
    for label, cells in rows.items():
        print(f"| {label:44} |" + "".join(f" {cell:>13} |" for cell in cells), flush=True)


def beside_peers(installation, driver):
    ours = {"enclavegw, soft": {}}
    for backend in ("sgx-sim", "sgx"):
        if not installation.why_not(backend):
            ours[f"enclavegw, {backend}"] = {"backend": backend}
    for suite in ("chacha20poly1305", "aes256-sha256"):
        ours[f"enclavegw, soft, {suite}"] = {"suite": suite}
    contenders = {
        "bare cipher": ("cipher", 1),
        "librte_ipsec, multi-buffer device": (PEER, 1),
        "librte_ipsec, GCM device": (OTHER_PEER, 1),
    } | {label: (number, 1) for number, label in enumerate(ours)}
    with start(installation, driver, ours.values()) as router:
        times = {size: measure(router.control, contenders, size) for size in SIZES}

    rows = {label: ["{:.0f} / {:.0f}".format(*times[size][label]) for size in SIZES] for label in contenders}
    ratios = {}
    for device in ("multi-buffer", "GCM"):
        ratios[device] = {
            size: [at[f"librte_ipsec, {device} device"][way] / at["enclavegw, soft"][way] for way in (0, 1)]
            for size, at in times.items()
        }
        rows[f"soft's rate over the {device} device's"] = [
            "{:.2f} / {:.2f}".format(*r) for r in ratios[device].values()
        ]
    print_table("ns for a packet, encap / decap", [f"{size} bytes" for size in SIZES], rows)
    return {size: min(ratios["multi-buffer"][size]) for size in TARGETS}


def with_many_sas(installation, driver):
    contenders = {
        "1 SA, one flow": (0, 1),
        f"1 SA, {MANY:,} flows at random": (0, MANY),
        f"{MANY:,} SAs, traffic on 1": (1, 1),
        f"{MANY:,} SAs, traffic on 100 at random": (1, 100),
        f"{MANY:,} SAs, traffic on all at random": (1, MANY),
    }
    with start(installation, driver, [{}, {"sas": MANY}]) as router:
        times = [measure(router.control, contenders, size) for size in SIZES]
    rows = {label: ["{:.0f} / {:.0f}".format(*at[label]) for at in times] for label in contenders}
    print_table("ns for a packet on soft, encap / decap", [f"{size} bytes" for size in SIZES], rows)


def main():
    installation = Installation.find()
    driver = installation.driver(*sys.argv[1:2])
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"AES-256-GCM unless named, bursts of 32, ESN, window 1024, one core, on {driver.name}.", flush=True)
    print("soft and sgx-sim are not SGX hardware, and their times say nothing of it.")
    reached = beside_peers(installation, driver)
    with_many_sas(installation, driver)
    print()
    for size, target in TARGETS.items():
        verdict = "met" if reached[size] >= target else "MISSED"
        print(f"Target at {size} bytes, {target} times librte_ipsec: {reached[size]:.2f}, {verdict}")
    return 0 if all(reached[size] >= target for size, target in TARGETS.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
