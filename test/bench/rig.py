"""A router with the benchmarks' own elements, and the way that contenders take turns on it."""

import dataclasses
import os
import statistics
import struct
import time

from enclavegw.devices import dpdk_arguments
from enclavegw_lab.router import Router

PEER, OTHER_PEER = "crypto_aesni_mb", "crypto_aesni_gcm"
PACKAGES = 'require(package "enclavegw"); require(package "espbenchmark");\n'
CYCLES = 10_000  # charged for a transition, where one is modelled
SO_TIMESTAMPNS = 35


def cpus():
    """For the router, and for a second thread or a worker; the same where there is only one."""
    allowed = sorted(os.sched_getaffinity(0))
    return allowed[-1], allowed[0]


def start(installation, driver, graph, threads=1, devices=(), cpu=0):
    """`cpu` is the first thread's place in `cpus()`."""
    folders = f"{driver.package_folder}:{installation.prefix / 'meson/test/bench'}"
    pinned = "--lcores=" + ",".join(f"{thread}@{cpu}" for thread, cpu in enumerate(cpus()[cpu:][:threads]))
    options = dpdk_arguments([PEER, OTHER_PEER, *devices], megabytes=512)
    options = [pinned if word.startswith("--lcores") else word for word in options]
    return Router(dataclasses.replace(driver, package_folder=folders), PACKAGES + graph, options=options)


def run(control, undisturbed=0, meanwhile=lambda: None, **plans):
    """Runs an experiment on each named element, all at once, and returns their results. Asking for them takes the
    router's time, so the first seconds can be left `undisturbed`."""
    for element, plan in plans.items():
        control.write(f"{element}.run", ", ".join(f"{keyword} {value}" for keyword, value in plan.items()))
    meanwhile()
    time.sleep(undisturbed)
    results = []
    for element in plans:
        while (result := control.read_json(f"{element}.result")) is None:
            time.sleep(0.002)
        if "error" in result:
            raise RuntimeError(f"{plans[element]}: {result['error']}")
        results.append(result)
    return results


def quiet_time(times):
    """The first decile. Other guests only ever add time, in spells that a median falls on one side of by chance."""
    return statistics.quantiles(times, n=10, method="inclusive")[0]


def in_turns(contenders, turns, choose=statistics.median):
    """Each is a function that gives some figures. They take short turns, so a busy machine slows them alike."""
    figures = {label: [] for label in contenders}
    for _ in range(turns):
        for label, measure in contenders.items():
            figures[label].append(measure())
    return {label: [choose(one) for one in zip(*some, strict=True)] for label, some in figures.items()}


def receive_stamped(socket):
    """A packet, and when the kernel got it, in nanoseconds."""
    packet, ((_, _, stamp),), *_ = socket.recvmsg(2048, 64)
    seconds, nanoseconds = struct.unpack("qq", stamp)
    return packet, seconds * 10**9 + nanoseconds


def best(*rows):
    """The least time of several contenders, at each size and in each way."""
    return [list(map(min, *cells)) for cells in zip(*rows, strict=True)]


def over(ones, others):
    return [one / other for one, other in zip(ones, others, strict=True)]
