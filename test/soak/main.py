"""Runs a gateway against strongSwan, under traffic, rekeys, hot-swaps and faults. It fails if a promise is broken.
A whole run rewrites the figures in docs/testing.md."""

import argparse
import os
import re
import statistics
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from itertools import cycle
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:1] = [str(ROOT / "test"), str(ROOT / "tools")]

# ruff: noqa: E402
from tabulate import tabulate

from enclavegw import Failure
from enclavegw.installation import Installation
from enclavegw_lab.namespaces import Lab
from harness.manual import fill_in
from soak.site_under_test import IKE_LIFETIME, SITES, Site
from soak.traffic import LATEST, Traffic
from soak.wire import Wire

MINUTES, TUNNELS = 20, 100
RECOVERY, CALM, GIVE_UP = 10, 2.5, 60  # seconds
IN_FLIGHT = 0.1  # what was sent this long before a fault may meet it
LEAST_SWAPS = 0.9  # a second; none can be made while the router is down
MOST_GROWTH, MOST_DESCRIPTORS = 2.0, 2  # MB, and their number

# Those of the first half leave our processes and enclaves running, so that a leak has time to show.
GENTLE = [
    Site.drop_the_outside_link,
    Site.step_the_clock,
    Site.kill_the_peer,
    Site.drop_an_endpoints_link,
]
FATAL = [
    Site.kill_the_agent,
    Site.kill_the_router,
    Site.kill_an_endpoint,
    Site.lose_enclave_esp,
    Site.lose_enclave_ike,
]
NEW_ENCLAVE_IKE = [Site.kill_the_agent, Site.lose_enclave_ike]
HARMLESS = [Site.step_the_clock, *NEW_ENCLAVE_IKE]
PROVISIONED = "gateway: provisioned"


def allocated_megabytes(pid):
    """It leaves out the pages of files. The kernel may reclaim those at any time, which would hide a leak."""
    sizes = re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return sum(map(int, sizes)) / 1024


class Routine(threading.Thread):
    """Each second, a hot-swap and a look at the processes."""

    def __init__(self, site):
        super().__init__(daemon=True)
        self._site, self.done, self.swaps, self.samples = site, False, 0, defaultdict(list)
        self.refusals = []

    def run(self):
        while not self.done:
            try:
                with self._site.gateway.router() as router:
                    router.hot_swap(router.read("config"))
                self.swaps += 1
            except (OSError, Failure) as failure:
                self.refusals.append((time.monotonic(), failure))
            for name, pid in self._site.processes().items():
                with suppress(OSError):
                    if memory := allocated_megabytes(pid):  # a zombie has none
                        self.samples[name, pid].append((memory, len(os.listdir(f"/proc/{pid}/fd"))))
            time.sleep(1 - time.monotonic() % 1)

    def growth(self):
        """In the longest life of each, the medians of its second quarter and its last."""
        for name in dict.fromkeys(name for name, _ in self.samples):
            life = max((one for (its, _), one in self.samples.items() if its == name), key=len)
            quarter = len(life) // 4
            early, late = (
                [statistics.median(column) for column in zip(*part, strict=True)]
                for part in (life[quarter : 2 * quarter], life[-quarter:])
            )
            yield name, len(life), early, late


class Soak:
    def __init__(self, site, traffic):
        self._site, self._traffic = site, traffic
        self.broken, self.recoveries, self.excused = [], defaultdict(list), []

    def settle(self, since, ended):
        """Waits until nothing has been lost for a while, and gives the time of the last loss."""
        while True:
            last = max((when for when, _ in self._traffic.losses(since)), default=since)
            if time.monotonic() > max(last, ended) + LATEST + CALM:
                return last
            if time.monotonic() > ended + GIVE_UP:
                down = sorted({flow.tunnel for _, flow in self._traffic.losses(time.monotonic() - 2 * LATEST)})
                raise Failure(f"after {GIVE_UP} s these are still down: {' '.join(down)}\n{self._site.logs()}")
            time.sleep(0.2)

    def inflict(self, fault):
        name, began = fault.__name__.replace("_", " "), time.monotonic()
        provisionings = self._site.tenant.log.count(PROVISIONED)
        host = fault(self._site)
        ended = time.monotonic()
        if fault in NEW_ENCLAVE_IKE:  # the old SAs carry on until it is provisioned, so a calm means nothing yet
            self._site.tenant.await_log(PROVISIONED, "the watch to provision the new EnclaveIKE", provisionings)
            if (waited := time.monotonic() - ended) > RECOVERY:
                self.broken.append(f"{name}: the gateway had no policy for {waited:.1f} s afterwards")
        last = self.settle(began - IN_FLIGHT, time.monotonic())
        self.recoveries[name].append(took := max(last - ended, 0))
        lost = len(self._traffic.losses(began - IN_FLIGHT))
        print(f"{time.strftime('%X')} {name}: {lost} lost, and whole again after {took:.1f} s", flush=True)
        if not lost and fault not in HARMLESS:
            self.broken.append(f"{name}: nothing was lost, so the fault has not happened")
        if took > RECOVERY:
            self.broken.append(f"{name}: traffic was lost for {took:.1f} s afterwards")
        if fault != Site.step_the_clock:
            self.excused.append((ended if fault == Site.kill_the_agent else began - IN_FLIGHT, last, host))

    def excuses(self, when, host=None):
        return any(since <= when <= until and only in (None, host) for since, until, only in self.excused)

    def stay_calm(self):
        """For long enough that each SA is rekeyed."""
        time.sleep(IKE_LIFETIME)
        for name, tunnel in self._site.status()["tunnels"].items():
            if tunnel["child_rekeys"] < 2 or not tunnel["ike_rekeys"]:
                self.broken.append(f"{name} has had too few rekeys")

    def run(self, seconds):
        began = time.monotonic()
        self.excused.append((0, self.settle(0, began), None))
        self.stay_calm()
        for faults, once, until in ((GENTLE, GENTLE, seconds / 2), (FATAL + GENTLE, FATAL, seconds)):
            for number, fault in enumerate(cycle(faults)):
                if number >= len(once) and time.monotonic() > began + until:
                    break
                self.inflict(fault)
                time.sleep(seconds / 150)
        unexcused = [(when, flow) for when, flow in self._traffic.losses(0) if not self.excuses(when, flow.host)]
        for when, flow in unexcused[:20]:
            clock = time.strftime("%X", time.localtime(time.time() - time.monotonic() + when))
            self.broken.append(
                f"{clock} {flow.tunnel} lost a datagram to {flow.destination}, with no fault to blame"
            )
        return len(unexcused)


def table(headings, rows):
    return tabulate(
        rows, headings, "pipe", disable_numparse=True, colalign=["left", *["right"] * (len(headings) - 1)]
    )


def main():
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument(
        "--minutes", type=float, default=MINUTES, help="at least; each fault comes once in any case"
    )
    parser.add_argument("--tunnels", type=int, default=TUNNELS)
    parser.add_argument("--mode", choices=SITES, default="kernel")
    parser.add_argument("--driver")
    parser.add_argument("--backend")
    arguments, installation = parser.parse_args(), Installation.find()
    driver, backend = installation.driver(arguments.driver), installation.backend(arguments.backend)
    traffic, wire = Traffic(), Wire()
    with Lab() as lab:
        site = SITES[arguments.mode](lab, installation, driver, backend, arguments.tunnels, traffic, wire)
        soak, routine = Soak(site, traffic), Routine(site)
        try:
            for thread in (wire, traffic, routine):
                thread.start()
            began = time.monotonic()
            lost = soak.run(60 * arguments.minutes)
            lasted = time.monotonic() - began
        finally:
            for thread in (routine, traffic, wire):
                thread.done = True
                thread.join()
            for name, machine in {
                "gateway": site.gateway,
                "tenant": site.tenant,
                "peer": site.charon,
                **site.vms,
            }.items():
                (installation.prefix / f"soak-{name}.log").write_text(machine.log)
        site.stop_cleanly()

    broken = soak.broken + wire.faults[:20] + [f"{traffic.twice} datagrams came twice"] * bool(traffic.twice)
    lives = []
    for name, seconds, early, late in routine.growth():
        lives.append([name, seconds, f"{early[0]:.1f}, {late[0]:.1f}", f"{early[1]:.0f}, {late[1]:.0f}"])
        if late[0] - early[0] > MOST_GROWTH or late[1] - early[1] > MOST_DESCRIPTORS:
            broken.append(f"{name} has grown")
    broken += [f"a hot-swap failed: {why}" for when, why in routine.refusals if not soak.excuses(when)][:20]
    if routine.swaps < LEAST_SWAPS * lasted or wire.encrypted < traffic.sent / 4:
        broken.append("there were too few hot-swaps, or the links showed too little ESP")
    faults = [
        [name, len(all_), f"{statistics.median(all_):.1f}", f"{max(all_):.1f}"]
        for name, all_ in soak.recoveries.items()
    ]
    text = "\n\n".join(
        [
            f"On {driver.name} and {backend}, with {arguments.tunnels} tunnels, for {lasted / 60:.0f} minutes: "
            f"{traffic.sent:,} datagrams, "
            f"{routine.swaps:,} hot-swaps, and {wire.frames:,} frames inspected, under {wire.sas:,} SAs.\n"
            f"Lost with no fault to blame: {lost}. Plaintext, or a number or an IV used twice: {len(wire.faults)}.",
            table(["Fault", "Times", "Seconds until no more is lost, median", "At worst"], faults),
            table(["Process", "Longest life, s", "Allocated MB: early, late", "Descriptors: early, late"], lives),
        ]
    )
    print(text, *(f"BROKEN: {line}" for line in broken), sep="\n")
    if arguments == parser.parse_args(["--mode", arguments.mode]):
        fill_in(ROOT / "docs/testing.md", {f"soak_{arguments.mode}": text})
    if broken:
        print(f"The logs are {installation.prefix}/soak-*.log")
    return int(bool(broken))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"BROKEN: {failure}")
