"""Two hosts and two gateways in kernel mode, beside wireguard-go; and an endpoint behind a gateway that relays."""

import json
import os
import signal
import socket
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import rig
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from network import FAR_HOST, SECONDS, SUITE, TURNS, Sites

from enclavegw import generate
from enclavegw.installation import Installation
from enclavegw.processes import wait_until
from enclavegw_lab.machines import Gateway
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.processes import finish
from enclavegw_lab.traffic import iperf3
from harness.cloud import CloudTestbed, KernelCloudTestbed
from harness.testbed import KEY, OURS, THEIRS, kernel_site, site_text

WIREGUARD, WIREGUARD_PORT = "wireguard-go", 51820
SMALL_PAYLOAD = 64 - 20 - 8
IDLE_SECONDS = 10
UDP_SEGMENT, BACKLOG, SEGMENTS = 103, 3000, 45


class KernelSites(Sites):
    def enclavegw(self, installation, driver, backend="soft", cycles=0, threads=1, **keys):
        self.give_to_the_kernel()
        for near, far, namespace in self.each():
            tunnel = {"peer": f"198.51.100.{far}", "start": "always" if near == 2 else "respond"}
            tunnel |= {"local_subnets": f"10.{near}.0.0/24", "remote_subnets": f"10.{far}.0.0/24"}
            gateway = self.running = self.lab.enter_context(Gateway(installation, namespace, driver, backend))
            site = gateway.folder / "site.toml"
            site.write_text(kernel_site({"t": tunnel | keys}, router={"threads": threads}))
            gateway.write_secret("key", KEY.encode())
            if cycles:
                gateway.enclavegw("generate", "--out", ".")
                graph = gateway.folder / generate.GRAPH
                charged = graph.read_text().replace("EnclaveESP;", f"EnclaveESP(TRANSITION_CYCLES {cycles});")
                assert "TRANSITION_CYCLES" in charged
                graph.write_text(charged)
                site.write_text(kernel_site({"t": tunnel | keys}, router={"graph": generate.GRAPH}))
            gateway.start()
        self.connected()
        assert self.running.tunnel("t")["ike_sas"][0]["children"][0]["suite"].startswith(SUITE)
        return self

    def wireguard(self, program):
        """Each has a /run of its own, for its control socket."""
        self.give_to_the_kernel()
        keys = {number: X25519PrivateKey.generate() for number in (1, 2)}
        for near, far, namespace in self.each():
            script = Path(self.lab.enter_context(TemporaryDirectory()), "start")
            script.write_text(f"mount -t tmpfs tmpfs /run && exec '{program}' -f wg0")
            control = Path(
                f"/proc/{namespace.start(f'unshare --mount sh {script}').pid}/root/run/wireguard/wg0.sock"
            )
            wait_until(control.exists, "wireguard-go to start")
            settings = {
                "set": 1,
                "private_key": keys[near].private_bytes_raw().hex(),
                "listen_port": WIREGUARD_PORT,
                "public_key": keys[far].public_key().public_bytes_raw().hex(),
                "endpoint": f"198.51.100.{far}:{WIREGUARD_PORT}",
                "allowed_ip": f"10.{far}.0.0/24",
            }
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(control))
                connection.sendall("".join(f"{key}={value}\n" for key, value in settings.items()).encode() + b"\n")
                assert connection.recv(100).startswith(b"errno=0")
            namespace.ip("link set wg0 up", f"route add 10.{far}.0.0/24 dev wg0")
        return self.connected()

    def small_packets(self):
        """Thousands a second that arrive, while iperf3 sends as many as it can."""
        listening = self.hosts[1].start("iperf3 --server --one-off")
        wait_until(lambda: self.hosts[1].run("ss --no-header --listening --tcp sport = 5201"), "iperf3 to listen")
        command = f"iperf3 --client {FAR_HOST} --udp --bitrate 0 --length {SMALL_PAYLOAD} --time {SECONDS} --json"
        received = json.loads(self.hosts[0].run(command))["end"]["sum_received"]
        finish(listening, "iperf3's server")
        return [received["bytes"] / SMALL_PAYLOAD / received["seconds"] / 1000]

    def backlog_time(self, size):
        """Nanoseconds for each packet that waits in the TUN device. Nothing else needs a core meanwhile, since the
        other gateway's kernel drops the ESP."""
        router = self.running.pid("router")
        with self.hosts[1].open_socket() as sender, self.running.router() as control:
            sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, size - 28)
            wanted = control.read_json("encap.count") + BACKLOG * SEGMENTS
            os.kill(router, signal.SIGSTOP)
            try:
                for _ in range(BACKLOG):
                    sender.sendto(bytes((size - 28) * SEGMENTS), ("10.1.0.2", 9))
            finally:
                began = time.perf_counter()
                os.kill(router, signal.SIGCONT)
            while control.read_json("encap.count") < wanted:
                assert time.perf_counter() - began < 5, "packets were lost"
                time.sleep(0.001)
            return [(time.perf_counter() - began) * 1e9 / BACKLOG / SEGMENTS]

    def busy_nanoseconds(self):
        """Of `up`, the router and the agent, with all of their threads."""
        processes = (self.running.process.pid, self.running.pid("router"), self.running.pid("agent"))
        files = (one for pid in processes for one in Path(f"/proc/{pid}/task").glob("*/schedstat"))
        return sum(int(one.read_text().split()[0]) for one in files)


def _contenders(lab, installation, report):
    usual, contenders = installation.driver(), {"the kernel, with no ESP": KernelSites(lab).plain()}
    if (program := installation.prefix / "wireguard/wireguard").exists():
        contenders[WIREGUARD] = KernelSites(lab).wireguard(program)
    else:
        report.skip("kernel mode beside wireguard-go", "it needs Go 1.23 or later")
    for driver in dict.fromkeys((usual, installation.driver("miniclick"))):
        contenders[f"soft, on {driver.name}"] = KernelSites(lab).enclavegw(installation, driver)
    contenders["soft, modelled"] = KernelSites(lab).enclavegw(installation, usual, cycles=rig.CYCLES)
    for backend in (one for one in ("sgx-sim", "sgx") if not installation.why_not(one)):
        contenders[backend] = KernelSites(lab).enclavegw(installation, usual, backend)
    contenders["soft, with bare ESP"] = KernelSites(lab).enclavegw(installation, usual, encap=False)
    return contenders


def _judge(rows, report):
    ours = [row for label, row in rows.items() if label.startswith("soft, on")]
    report.target("Kernel mode: an idle gateway, % of a core", max(row[4] for row in ours), most=1)
    if not (theirs := rows.get(WIREGUARD)):
        return
    report.target(
        "Kernel mode: TCP over wireguard-go's, on each driver", [row[0] / theirs[0] for row in ours], least=1.75
    )
    for label in (one for one in ("sgx-sim", "soft, modelled") if one in rows):
        report.target(f"The same on {label}", rows[label][0] / theirs[0], least=1.5)
    report.target("64-byte packets over wireguard-go's", [row[1] / theirs[1] for row in ours], least=1.0)
    report.target("Round trip over wireguard-go's", [row[2] / theirs[2] for row in ours], most=1.0)


def beside_wireguard(installation, report):
    with Lab() as lab:
        report.progress("starting the gateways")
        contenders = _contenders(lab, installation, report)
        rows = {label: [] for label in contenders}
        for measure in (KernelSites.megabits, KernelSites.small_packets, KernelSites.round_trip):
            report.progress(measure.__name__.replace("_", " "))
            turns = {label: measure.__get__(sites) for label, sites in contenders.items()}
            for label, figures in rig.in_turns(turns, TURNS).items():
                rows[label] += figures
        before = {label: sites.busy_nanoseconds() for label, sites in contenders.items() if sites.running}
        time.sleep(IDLE_SECONDS)
        for label, sites in contenders.items():
            rows[label].append(
                (sites.busy_nanoseconds() - before[label]) / IDLE_SECONDS / 1e7 if sites.running else ""
            )
    _judge(rows, report)
    columns = ["TCP, Mbit/s", "64 bytes, 1,000 a second", "Round trip, µs", "99%", "Idle, % of a core"]
    report.table("kernel", ["Through two gateways", *columns], rows)


def threads(installation, report):
    if installation.driver().name != "fastclick" or len(set(rig.cpus())) < 2:
        return report.skip("two threads in kernel mode", "they need FastClick and two cores")
    sizes, counts = (64, 512, 1420), {"one thread": 1, "two threads": 2}
    with Lab() as lab:
        timers = {}
        for label, count in counts.items():
            sites = KernelSites(lab).enclavegw(installation, installation.driver(), threads=count, liveness=0)
            sites.gateways[1].ip(f"link set egw0 txqueuelen {2 * BACKLOG}")
            sites.gateways[0].run(
                "nft add table t { chain c { type filter hook input priority -9; policy drop; }; }"
            )
            timers |= {(label, size): partial(sites.backlog_time, size) for size in sizes}
        times = rig.in_turns(timers, 3 * TURNS, rig.quiet_time)
    rows = {label: [times[label, size][0] for size in sizes] for label in counts}
    report.table("kernel_threads", ["ns to send a packet", *(f"{size} bytes" for size in sizes)], rows)


def _relayed(lab, installation, in_kernel_mode, offloads=True):
    """Returns a function that times TCP from a host, through its gateway and one that relays, to an endpoint."""
    cloud = (KernelCloudTestbed if in_kernel_mode else CloudTestbed)(
        lab, installation, installation.driver(), "soft", 1
    )
    host, vm = lab.namespace(), cloud.vms["vm1"].namespace
    lab.link(host, "eth0", cloud.peer, "eth1")
    host.ip("address add 10.2.0.9/24 dev eth0", "route add default via 10.2.0.1")
    tunnels = {
        "t": {"peer": OURS, "local_subnets": "10.2.0.0/16", "remote_subnets": "10.1.0.0/24", "start": "respond"}
    }
    if in_kernel_mode:
        cloud.peer.run("ip address add 10.2.0.1/24 dev eth1")
        text = kernel_site(tunnels)
    else:
        cloud.peer.run("ip address flush dev eth0")
        text = site_text(
            tunnels,
            {"interface": "eth0", "address": f"{THEIRS}/24"},
            {"interface": "eth1", "address": "10.2.0.1/24"},
        )
    for namespace in () if offloads else (host, vm, cloud.peer, cloud.switch, cloud.gateway.namespace):
        for link in json.loads(namespace.run("ip -json link"))[1:]:
            namespace.run(f"ethtool --offload {link['ifname']} tx off")
    far = lab.enter_context(Gateway(installation, cloud.peer, installation.driver(), "soft"))
    (far.folder / "site.toml").write_text(text)
    far.write_secret("key", KEY.encode())
    far.start()
    cloud.start(action="relay")
    cloud.provision()
    cloud.wait_up()
    return lambda: [iperf3(host, vm, cloud.address("vm1"), SECONDS)["bits_per_second"] / 1e6]


def to_an_endpoint(installation, report):
    ours, earlier = "in kernel mode", "release 72bf27f, in port mode"
    with Lab() as lab:
        contenders = {ours: _relayed(lab, installation, True), "in port mode": _relayed(lab, installation, False)}
        if prefix := os.environ.get("ENCLAVEGW_EARLIER_PREFIX"):
            contenders[earlier] = _relayed(lab, Installation(Path(prefix)), False, offloads=False)
        else:
            report.skip("an endpoint beside release 72bf27f", "ENCLAVEGW_EARLIER_PREFIX names no build of it")
        rows = rig.in_turns(contenders, TURNS)
    if earlier in rows:
        report.target(
            "TCP to an endpoint under relay, over release 72bf27f", rows[ours][0] / rows[earlier][0], least=3.0
        )
    report.table("endpoint", ["With both gateways", "TCP, Mbit/s"], rows)
