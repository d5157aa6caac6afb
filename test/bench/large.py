"""A gateway with 10,000 tunnels: how long each look and change takes, and how long it stalls forwarding."""

import hashlib
import socket
import statistics
import time
from pathlib import Path

import ike
import stalls

from enclavegw.processes import wait_until
from enclavegw_lab.machines import Gateway
from enclavegw_lab.namespaces import Lab
from harness.testbed import OURS, THEIRS, toml

TUNNELS, TURNS, REKEYS, METRICS_PORT = 10_000, 3, 200, 9750
ONE, SCRAPE, CHANGE, ADD = "`status NAME`", "A scrape", "`apply` changes a tunnel", "`apply` adds a tunnel"
MOST_SECONDS = {ONE: 0.3, SCRAPE: 1, CHANGE: 3, ADD: 3}
MOST_STALL = 1  # milliseconds


class Site:
    """The hub has one subnet. Its peer plays every branch, each with an identity, a key and one host."""

    def __init__(self, lab, installation, hub, mode, driver, backend):
        namespace, number = lab.namespace(), 1 + hub
        self.gateway = lab.enter_context(Gateway(installation, namespace, installation.driver(driver), backend))
        self.host = lab.namespace(), ike.host(number, 0)
        lab.link(self.host[0], "eth0", namespace, "eth1")
        self.host[0].ip(f"address add {self.host[1]}/16 dev eth0", f"route add default via 10.{number}.0.1")
        namespace.ip("link set lo up")
        self._mode = mode
        self._sides = {
            "outside": {"interface": "eth0", "address": f"{THEIRS if hub else OURS}/24"},
            "inside": {"interface": "eth1", "address": f"10.{number}.0.1/16"},
        }
        self.tunnels = {f"tunnel.t{one}": self._tunnel(one, hub) for one in range(TUNNELS)}

    def _tunnel(self, number, hub):
        name, branch, centre = f"site{number}.example", ike.host(1, number), "10.2.0.0/16"
        self.gateway.write_secret(f"key{number}", hashlib.sha256(name.encode()).hexdigest()[:32].encode())
        keys = ("peer", "remote_id", "remote_subnets", "local_subnets", "start")
        if not hub:
            keys = ("peer", "local_id", "local_subnets", "remote_subnets", "start")
        values = (OURS if hub else THEIRS, name, branch, centre, "respond" if hub else "always")
        return dict(zip(keys, values, strict=True)) | {"psk_file": f"key{number}", "liveness": 0}

    def write(self):
        sides = self._sides if self._mode == "port" else {}
        (self.gateway.folder / "site.toml").write_text(toml(sides | self.tunnels))

    def start(self):
        if self._mode == "kernel":
            for side in self._sides.values():
                self.gateway.namespace.ip(f"address add {side['address']} dev {side['interface']}")
        self.write()
        self.gateway.start()


class Operator:
    """Each piece of work has a step that prepares it, which is not measured."""

    def __init__(self, hub):
        self._hub, self._gateway, self._changes = hub, hub.gateway, 0
        self._last = f"tunnel.t{TUNNELS - 1}", hub.tunnels[f"tunnel.t{TUNNELS - 1}"]
        self.work = {
            ONE: (self._command("status", "t5"), lambda: None),
            "`status`": (self._command("status"), lambda: None),
            SCRAPE: (self._scrape, self._connect),
            "`read esp.sas`": (self._command("read", "esp.sas"), lambda: None),
            "`graph`": (self._command("graph"), lambda: None),
            f"{REKEYS} rekeys": (self._rekey, lambda: None),
            CHANGE: (self._command("apply"), self._change),
            ADD: (self._command("apply"), self._remove),
        }

    def _command(self, *words):
        return lambda: self._gateway.enclavegw(*words, "--run-dir", "run")

    def _connect(self):
        time.sleep(1)  # until the last page is stale
        self._scraper = self._gateway.namespace.open_socket(kind=socket.SOCK_STREAM)
        self._scraper.settimeout(60)

    def _scrape(self):
        self._scraper.connect(("127.0.0.1", METRICS_PORT))
        self._scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        with self._scraper, self._scraper.makefile("rb") as stream:
            assert stream.read().count(b"\nenclavegw_tunnel_up{") == TUNNELS

    def _rekey(self):
        def count():
            return self._gateway.agent.request("status", tunnel="t0")["tunnels"]["t0"]["child_rekeys"]

        before = count()
        for number in reversed(range(REKEYS)):
            self._gateway.agent.request("rekey", tunnel=f"t{number}")
        wait_until(lambda: count() > before, "the rekeys")

    def _change(self):
        self._changes += 1
        self._hub.tunnels["tunnel.t7"]["esp_packets"] = 10**9 + self._changes
        self._hub.write()

    def _remove(self):
        name, tunnel = self._last
        del self._hub.tunnels[name]
        self._hub.write()
        self._command("apply")()
        self._hub.tunnels[name] = tunnel
        self._hub.write()

    def _cpu_seconds(self):
        """Of the gateway's three processes, and of this one's commands."""
        pids = self._gateway.process.pid, self._gateway.pid("router"), self._gateway.pid("agent")
        fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in (*pids, "self")]
        return (sum(int(one[11]) + int(one[12]) for one in fields[:3]) + sum(map(int, fields[3][13:15]))) / 100

    def cost(self, name):
        """The median seconds and CPU seconds, with no traffic."""
        (work, prepare), turns = self.work[name], []
        for _ in range(TURNS):
            prepare()
            began, used = time.monotonic(), self._cpu_seconds()
            work()
            turns.append((time.monotonic() - began, self._cpu_seconds() - used))
        return list(map(statistics.median, zip(*turns, strict=True)))


def start(lab, installation, mode, driver, backend):
    hub = Site(lab, installation, True, mode, driver, backend)
    branches = Site(lab, installation, False, "kernel", None, "soft")
    lab.link(hub.gateway.namespace, "eth0", branches.gateway.namespace, "eth0")
    hub.start()
    branches.start()
    ike.wait_for_tunnels(hub.gateway, TUNNELS)
    stalls.prioritise(hub.gateway.pid("router"), stalls.SUBJECT)
    stalls.prioritise(branches.gateway.pid("router"), stalls.PEER)
    return Operator(hub), stalls.Probe(hub.host, branches.host)


def measure(installation, report, *setting):
    with Lab() as lab:
        operator, probe = start(lab, installation, *setting)
        results = {}
        for name, (work, prepare) in operator.work.items():
            cost, stall = results[name] = operator.cost(name), probe.stall(work, TURNS, prepare)
            report.progress(f"{name}: {cost[0]:.2f} s, and a stall of {stall.added:.2f} ms")
        return results


def stays_quick(installation, report):
    if reason := stalls.why_not():
        return report.skip("a large gateway", reason)
    simulated = "soft" if installation.why_not("sgx-sim") else "sgx-sim"
    settings, results = [("port", installation.driver().name, "soft"), ("kernel", "miniclick", simulated)], {}
    for setting in settings:
        title = "{} mode, {}, {}".format(*setting)
        report.progress(f"{TUNNELS:,} tunnels in {title}")
        results[title] = measure(installation, report, *setting)
    columns = ["", "Seconds", "CPU seconds", "Longest delay, ms", "With no work, ms", "Lost"]
    rows = {
        f"{name}; {title}": [*cost, *stall] for title, its in results.items() for name, (cost, stall) in its.items()
    }
    report.table("large", columns, rows)
    for name, most in MOST_SECONDS.items():
        seconds = [its[name][0][0] for its in results.values()]
        report.target(f"{name}: seconds at {TUNNELS:,} tunnels", seconds, most=most)
    longest = [max(stall.added for _, stall in its.values()) for its in results.values()]
    report.target(f"Stall by a look or a change at {TUNNELS:,} tunnels, ms", longest, most=MOST_STALL)
