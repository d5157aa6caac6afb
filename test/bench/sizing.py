"""Cores and enclave memory for a link's speed, worked out from the other parts' figures."""

import math
import statistics

import graph
import rig

GIGABITS = (10, 40, 100)
OVERHEAD = 54 + 38  # bytes on the wire for each packet: ESP in IPv4 with AES-GCM, and Ethernet
LOAD = 0.7  # of each core
STACK_MB = 0.131
KEY_TABLES_MB = 2.2  # that 1,000 tunnels make once they carry traffic


def heap_for_a_thread(installation):
    enclaves = "".join(f"with{n} :: EnclaveESP(BACKEND sgx-sim, MODE exitless, WORKERS {n});" for n in (1, 16))
    with rig.start(installation, installation.driver(), enclaves) as router:
        return (router.control.read_json("with16.peak_heap") - router.control.read_json("with1.peak_heap")) / 15e6


def guide(installation, report):
    if not {"graph", "memory"} <= set(report.tables):
        return report.skip("the sizing guide", "it needs the parts `graph` and `memory`")
    times = report.tables["graph"]["rows"]["modelled: batched"]
    ike, _, esp, *_ = report.tables["memory"]["rows"]["1,000"]
    thread = heap_for_a_thread(installation) + STACK_MB
    rows = {}
    for gigabits in GIGABITS:
        cores = [
            math.ceil(gigabits / (8 * (size + OVERHEAD)) * statistics.mean(ns) / LOAD)
            for size, ns in zip(graph.SIZES, times, strict=False)
        ]
        rows[f"{gigabits} Gbit/s"] = [*cores, ike + esp + KEY_TABLES_MB + thread * cores[1]]
    columns = ["On paper", *(f"Cores at {size} bytes" for size in graph.SIZES), "Enclave memory, MB"]
    report.table("sizing", columns, rows)
