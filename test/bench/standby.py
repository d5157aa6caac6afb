"""How long traffic stops when the active machine of a pair dies, and when a new build takes over."""

import socket
import tempfile
import time
from contextlib import contextmanager
from itertools import pairwise
from operator import itemgetter
from pathlib import Path

from enclavegw import Failure
from enclavegw.processes import wait_until
from enclavegw.tenant import measurement
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.processes import find_or_unpack
from enclavegw_lab.site_to_site import FAR_HOST
from harness.builds import another_build, upgrade
from harness.cloud import KernelCloudTestbed
from harness.failover import Stream
from harness.kernel_mode import KernelTestbed
from harness.standby import PairTestbed
from harness.testbed import SiteTestbed, connection

TURNS, IP_PKTINFO = 3, 8
NEAR = "10.100.0.0/16"


def near_host(number):
    return f"10.100.{number // 250}.{1 + number % 250}"


def cpu_seconds(processes):
    fields = (Path(f"/proc/{one}/stat").read_text().rpartition(")")[2].split() for one in processes)
    return sum(int(one[11]) + int(one[12]) for one in fields) / 100


class Branches:
    """Each tunnel has an identity and one host of its own. They are divided among the peers."""

    def __init__(self, pair, count, peers):
        self._pair, self._count, self._far, self.peer_processes = pair, count, [], []
        self.tunnels = {
            f"t{one}": {
                "peer": f"198.51.100.{10 + one % peers}",
                "local_id": f"site{one}.example",
                "local_subnets": near_host(one),
            }
            for one in range(count)
        }
        for number in range(peers):
            peer, address = pair.lab.namespace(), f"198.51.100.{10 + number}"
            pair.outside.attach(peer, "eth0", f"branch{number}")
            peer.ip("link set lo up", f"address add {FAR_HOST}/32 dev lo", f"address add {address}/24 dev eth0")
            pair.start_charon(connection(child={"remote_ts": NEAR}, local_addrs=address), peer, log_level=-1)
            self.peer_processes.append(pair.charon.process.pid)
            self._far.append(peer.open_socket())
            self._far[-1].bind((FAR_HOST, 7007))
        pair.host.ip("link set lo up", f"route add local {NEAR} dev lo")
        for gateway in pair.gateways:
            gateway.namespace.ip(f"route add {NEAR} via 10.1.0.2")
        self._near = pair.host.open_socket()

    def await_tunnels(self, gateway):
        deadline = time.monotonic() + 120
        while down := gateway.agent.request("down")["tunnels"]:
            assert time.monotonic() < deadline, [(one, gateway.tunnel(one)["last_error"]) for one in down[:3]]
            time.sleep(0.01 + len(down) / 20_000)

    def check_traffic(self, numbers):
        """A datagram goes through each of those tunnels, and comes back."""
        for number in numbers:
            far, source = self._far[number % len(self._far)], socket.inet_aton(near_host(number))
            self._near.sendmsg([b"x"], [(0, IP_PKTINFO, bytes(4) + source + bytes(4))], 0, (FAR_HOST, 7007))
            far.sendto(*far.recvfrom(10))
            self._near.recv(10)


def seconds_to_take_over(installation, mode, count, peers):
    """From the cut until the last tunnel is up, and the first one has carried a datagram both ways."""
    with Lab() as lab:
        pair = PairTestbed(lab, installation, installation.driver(), "soft", mode)
        if mode == "port":
            pair.tables["inside"] = pair.tables["inside"] | {"gateway": "10.1.0.2"}
        branches = Branches(pair, count, peers)
        active, standby = pair.start_both(branches.tunnels)
        branches.await_tunnels(active)
        time.sleep(1)
        ours = [standby.process.pid, standby.pid("router"), standby.pid("agent")]
        before = cpu_seconds(ours), cpu_seconds(branches.peer_processes)
        began = time.monotonic()
        pair.cut_power(active)
        wait_until(lambda: "now the active one" in standby.log, "the standby")
        promoted = time.monotonic() - began
        branches.await_tunnels(standby)
        branches.check_traffic([0])
        seconds = time.monotonic() - began
        used = cpu_seconds(ours) - before[0], cpu_seconds(branches.peer_processes) - before[1]
        branches.check_traffic(range(count))
        return promoted, seconds, *used


def pair(installation, report):
    try:
        find_or_unpack(installation, "keepalived", "/usr/sbin/keepalived")
    except Failure as failure:
        return report.skip("a standby pair", str(failure))
    rows = {}
    for mode, count, peers, turns, most in (
        ("kernel", 100, 1, TURNS, 2),
        ("port", 100, 1, TURNS, 2),
        ("kernel", 10_000, 50, 1, 10),
    ):
        title = f"{count:,} tunnels to {peers} strongSwan{'s' * (peers > 1)}, {mode} mode"
        report.progress(title)
        rows[title] = max(
            (seconds_to_take_over(installation, mode, count, peers) for _ in range(turns)), key=itemgetter(1)
        )
        report.target(f"Seconds until the standby carries {title}", rows[title][1], most=most)
    columns = ["The standby is active", "Every tunnel is up", "CPU seconds: the standby", "The peers"]
    report.table("standby", ["Seconds from the loss of power", *columns], rows)


@contextmanager
def terminating(installation, kind):
    with Lab() as lab:
        testbed = kind(lab, installation, installation.driver(), "soft")
        testbed.connect()
        yield testbed, Stream(testbed.host, "10.1.0.2", [testbed.peer])


@contextmanager
def relaying(installation, builds):
    with Lab() as lab:
        cloud = KernelCloudTestbed(lab, installation, installation.driver(), "soft", 1)
        cloud.connect(action="relay")
        options = []
        for number, prefix in enumerate(builds):
            text = measurement.to_text(measurement.measure(prefix / "lib/enclavegw"))
            (cloud.tenant.folder / f"build{number}").write_text(text)
            options += ["--measurements", f"build{number}"]
        cloud.provision(*options)
        cloud.tenant.launch(*cloud.provision_command(), *options, "--watch")
        yield cloud, Stream(cloud.vms["vm1"].namespace, cloud.address("vm1"), [cloud.peer])


def upgrades(installation, report):
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        builds = [another_build(installation, Path(folder)), installation.prefix]
        for title, opened in (
            ("Kernel mode", terminating(installation, KernelTestbed)),
            ("Kernel mode, with a tenant's endpoint", relaying(installation, builds)),
            ("Port mode", terminating(installation, SiteTestbed)),
        ):
            with opened as (testbed, stream), stream:
                began, seconds = stream.await_answers(0), []
                for prefix in builds * 2:
                    start = time.monotonic()
                    upgrade(testbed.gateway, prefix)
                    seconds.append(time.monotonic() - start)
                    stream.await_answers(0)
            gap = max(later[0] - earlier[0] for earlier, later in pairwise(stream.answers) if earlier[0] >= began)
            rows[title] = [max(seconds), 1000 * gap, stream.lost_since(began)]
            if title.startswith("Kernel"):
                report.target(f"Milliseconds without traffic in an upgrade: {title.lower()}", 1000 * gap, most=100)
    report.table("upgrade", ["Worst of four upgrades", "Seconds", "Longest gap, ms", "Lost in all four"], rows)
