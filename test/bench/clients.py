"""Two thousand clients on one gateway: its memory, the time to a first packet, and the time for an update."""

import ctypes
import os
import re
import resource
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from enclavegw import values
from enclavegw.client import updating
from enclavegw.client.admission_client import Admission, AdmissionClient
from enclavegw.graphs import client as graphs
from enclavegw.processes import stop, wait_until
from enclavegw.site import credentials
from enclavegw.site.model import Stage
from enclavegw_lab.client_network import ADMISSION, INTRANET
from enclavegw_lab.cloud import has_programs
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.router import Router
from harness.client_testbed import ClientTestbed, application
from harness.graphs import PACKAGE

ROUTERS, IN_A_ROUTER, STARTS = 16, 125, 5
CLIENTS = ROUTERS * IN_A_ROUTER
STAGE = Stage("edge", "firewall", 1, 64)


class ClientGroup:
    """Real clients' enclaves, each with a socket and a firewall's enclave of its own, in one router."""

    def __init__(self, testbed, machine, admission_client):
        self._admission_client, self._token = (
            admission_client,
            credentials.read_shared_key(testbed.tenant.folder / "a.token"),
        )
        self._router = testbed.lab.enter_context(
            Router(testbed.driver, "Idle -> Discard", backend="soft", wrapper=machine.wrapper)
        )
        self._control, self._folder = self._router.control, self._router.socket_path.parent
        self._names, self._admitted = [f"c{number}/" for number in range(IN_A_ROUTER)], None

    def load(self, first):
        (self._folder / graphs.rules_file(STAGE)).write_bytes(first.rule_sets[STAGE])
        body = graphs.body(self._admission_client.gateway, graphs.TUN, (), [STAGE])
        self._control.hot_swap(
            PACKAGE
            + f"elementclass Client {{ {body} }}"
            + "".join(f"{name[:-1]} :: Client;" for name in self._names)
        )

    def state(self, name):
        return self._control.read_json(f"{name}client.state")

    def _update(self, name):
        updating.install(
            self._control, self._folder, [STAGE], self._admission_client.fetch(self._admitted), None, name
        )

    def join(self):
        """One by one. The seconds that each takes, from asking for admission to having its lease."""
        for name in self._names:
            began = time.monotonic()
            self._admitted = self._admission_client.admit(
                lambda message, name=name: self._control.exchange(f"{name}client.provision", message),
                self._token,
                None,
            )
            self._update(name)
            self._control.write(f"{name}client.connect")
            while self.state(name)["state"] != "up":
                if time.monotonic() > began + 30:
                    raise RuntimeError(self.state(name))
                time.sleep(0.0005)
            yield time.monotonic() - began

    def hear(self, version):
        for name in self._names:
            wait_until(lambda name=name: self.state(name)["newest"] > version, "the announcement")

    def update(self):
        for name in self._names:
            self._update(name)


@contextmanager
def joined(namespace):
    """This thread, and those that it starts, are on its network meanwhile. It takes root."""
    setns = ctypes.CDLL(None, use_errno=True).setns
    with open("/proc/thread-self/ns/net") as own, open(f"/proc/{namespace.pid}/ns/net") as other:
        if setns(other.fileno(), 0) != 0:
            raise OSError(ctypes.get_errno(), "cannot join the clients' network")
        try:
            yield
        finally:
            setns(own.fileno(), 0)


def resident(testbed):
    pids = [testbed.gateway.pid("router"), testbed.gateway.pid("agent")]
    return (
        sum(1024 * int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) for pid in pids)
        / 1e6
    )


def to_first_packet(testbed, machine):
    """From the command's start until the intranet has its program's first packet."""
    with closing(testbed.intranet.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_TCP)) as tap:
        client = testbed.client(machine, "a.token")
        began = time.monotonic()
        client.launch("client", *client.options, *client.run_options, "fetch", f"http://{INTRANET}/")
        tap.recv(100)
        took = time.monotonic() - began
        client.process.wait(10)
        stop(client.process)
    return took


def measure(installation, backend):
    with Lab() as lab:
        testbed = ClientTestbed(lab, installation, installation.driver(), backend, max_clients=CLIENTS + 100)
        testbed.firewall_rules("allow icmp\nallow tcp port 80\n", capacity=STAGE.capacity)
        crowd = application(
            ["tun", "fetch"][: 1 + has_programs(installation)], 0, subnet="10.8.0.0/20", chain="edge", lease="1h"
        )
        testbed.start(crowd=crowd)
        machine, empty = testbed.machine(), resident(testbed)

        # This process calls the admission service for them all, and so must be on their network.
        with joined(machine):
            admission_client = AdmissionClient(values.port(ADMISSION, 7600), values.public_key(testbed.public_key))
            first = admission_client.fetch(Admission("crowd", "crowd@198.51.100.1", ""))
            crowds = [ClientGroup(testbed, machine, admission_client) for _ in range(ROUTERS)]
            for one in crowds:
                one.load(first)
            joins = [took for one in crowds for took in one.join()]
            if len({address for address, one in testbed.leases().items() if one["state"] == "up"}) != CLIENTS:
                raise RuntimeError("not all have a lease of their own")
            full = resident(testbed)
            heaps = (
                testbed.read("esp.peak_heap") + testbed.gateway.agent.request("status", tenant="acme")["peak_heap"]
            )
            starts = [to_first_packet(testbed, machine) for _ in range(STARTS * has_programs(installation))]

            testbed.firewall_rules("allow icmp\nallow tcp port 443\n", capacity=STAGE.capacity)
            began = time.monotonic()
            testbed.publish()
            published = time.monotonic()
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(lambda one: one.hear(first.version), crowds))
                heard = time.monotonic()
                list(threads.map(ClientGroup.update, crowds))
            wait_until(
                lambda: all(one["version"] > first.version for one in testbed.leases().values()), "their proofs"
            )
            proved = time.monotonic()
        return {
            "Router and agent with no client, resident MB": empty,
            f"With {CLIENTS:,}, resident MB": full,
            "Of that, the two enclaves' heaps, MB": heaps / 1e6 or "",
            "Admission, configuration and lease, median ms": statistics.median(joins) * 1000,
            "From a command's start to its first packet, ms": statistics.median(starts) * 1000 if starts else "",
            "`publish`, s": published - began,
            "From its start until all have heard, s": heard - began,
            "Until all have proved the new version, s": proved - began,
        }


def crowd(installation, report):
    if os.geteuid() != 0:
        return report.skip("clients", "it needs root, or `unshare -Ur`, to call for them all from their network")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    columns = {}
    for backend in ("soft", "sgx-sim"):
        if reason := installation.why_not(backend):
            report.skip(f"clients on {backend}", reason)
            continue
        report.progress(f"{CLIENTS:,} clients on {backend}")
        columns[backend] = measure(installation, backend)
    rows = {name: [column[name] for column in columns.values()] for name in columns["soft"]}
    report.table("clients", ["The gateway's backend", *columns], rows)
    report.target(
        f"Router and agent with {CLIENTS:,} clients, on soft, resident MB",
        rows[f"With {CLIENTS:,}, resident MB"][0],
        most=100,
    )
