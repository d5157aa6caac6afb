"""Two hosts and two gateways in namespaces: `enclavegw up` beside strongSwan, and beside plain routing."""

import os
import socket
import statistics
import struct
import time
import timeit
from pathlib import Path

import rig
from rig import SO_TIMESTAMPNS, receive_stamped

from enclavegw import generate
from enclavegw.processes import wait_until
from enclavegw_lab.charon import Charon
from enclavegw_lab.machines import Gateway
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.traffic import iperf3, reaches
from harness.testbed import KEY, connection, site_text, swanctl_text

SUITE, FAR_HOST = "aes256gcm16", "10.2.0.2"
TURNS, SECONDS, PINGS = 5, 2, 1000
ECHO_REQUEST = bytes.fromhex("0800f7ff").ljust(64, b"\0")


class Sites:
    """Site n is 10.n.0.0/24, and its gateway is 198.51.100.n."""

    def __init__(self, lab):
        self.lab, self.running = lab, None
        self.hosts, self.gateways = ([lab.namespace(), lab.namespace()] for _ in range(2))
        lab.link(self.gateways[0], "eth0", self.gateways[1], "eth0")
        for (near, _, gateway), host in zip(self.each(), self.hosts, strict=True):
            lab.link(host, "eth0", gateway, "eth1")
            host.run(f"ip address add 10.{near}.0.2/24 dev eth0")
            host.run(f"ip route add default via 10.{near}.0.1")

    def each(self):
        return zip((1, 2), (2, 1), self.gateways, strict=True)

    def give_to_the_kernel(self):
        for near, _, gateway in self.each():
            gateway.run(f"ip address add 198.51.100.{near}/24 dev eth0")
            gateway.run(f"ip address add 10.{near}.0.1/24 dev eth1")
            gateway.run("sysctl net.ipv4.ip_forward=1")

    def connected(self):
        wait_until(lambda: reaches(self.hosts[0], FAR_HOST), "the way between the hosts")
        return self

    def plain(self):
        self.give_to_the_kernel()
        for _, far, gateway in self.each():
            gateway.run(f"ip route add 10.{far}.0.0/24 via 198.51.100.{far}")
        return self.connected()

    def strongswan(self, installation):
        self.give_to_the_kernel()
        for near, far, gateway in self.each():
            child = {"local_ts": f"10.{near}.0.0/24", "remote_ts": f"10.{far}.0.0/24", "esp_proposals": SUITE}
            ends = {"local_addrs": f"198.51.100.{near}", "remote_addrs": f"198.51.100.{far}"}
            secrets = {"ike": {"secret": f'"{KEY}"'}}
            charon = self.lab.enter_context(Charon(installation, gateway, log_level=-1))
            charon.configure(swanctl_text({"connections": connection(child=child, **ends), "secrets": secrets}))
            charon.start()
        charon.swanctl("--initiate", "--child", "t")
        return self.connected()

    def enclavegw(self, installation, driver, backend="soft", poll=False, own_macs=True):
        for (near, far, namespace), cpu in zip(self.each(), rig.cpus(), strict=True):
            tunnel = {"peer": f"198.51.100.{far}", "esp": SUITE, "start": "always" if near == 2 else "respond"}
            tunnel |= {"local_subnets": f"10.{near}.0.0/24", "remote_subnets": f"10.{far}.0.0/24"}
            outside = {"interface": "eth0", "address": f"198.51.100.{near}/24"}
            inside = {"interface": "eth1", "address": f"10.{near}.0.1/24"}
            for number, side in enumerate((outside, inside) if own_macs else ()):
                side["mac"] = f"02:00:00:00:0{number}:0{near}"
            gateway = self.lab.enter_context(Gateway(installation, namespace, driver, backend))
            (gateway.folder / "site.toml").write_text(site_text({"t": tunnel}, outside, inside, {"poll": poll}))
            gateway.write_secret("key", KEY.encode())
            gateway.start()
            self.running = gateway
            for thread in Path(f"/proc/{gateway.pid('router')}/task").iterdir() if poll else ():
                os.sched_setaffinity(int(thread.name), {cpu})
        return self.connected()

    def idle_share(self):
        """Of a core, in per cent, for the router's main thread."""
        statistics_file = Path(f"/proc/{self.running.pid('router')}/schedstat")
        before = int(statistics_file.read_text().split()[0])
        time.sleep(1)
        return (int(statistics_file.read_text().split()[0]) - before) / 1e7

    def swap_time(self):
        """The median of 50, in milliseconds, from sending the graph until it answers."""
        graph = (self.running.run_folder / generate.GRAPH).read_text()
        with self.running.router() as router:
            return 1000 * statistics.median(timeit.repeat(lambda: router.hot_swap(graph), number=1, repeat=50))

    def megabits(self):
        return [iperf3(*self.hosts, FAR_HOST, SECONDS)["bits_per_second"] / 1e6]

    def round_trip(self):
        """The median and the 99th percentile, in microseconds, of echoes a millisecond apart. ping itself would
        spin between them, on a core that a polling gateway needs."""
        echo = self.hosts[0].open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_ICMP)
        echo.connect((FAR_HOST, 0))
        echo.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        echo.setblocking(True)
        echo.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("qq", 5, 0))
        allowed, times = os.sched_getaffinity(0), []
        os.sched_setaffinity(0, {rig.cpus()[1]})  # the far gateway's, which is needed later
        try:
            for _ in range(PINGS):
                time.sleep(0.001)
                sent = time.time_ns()
                echo.send(ECHO_REQUEST)
                times.append((receive_stamped(echo)[1] - sent) / 1000)
        finally:
            os.sched_setaffinity(0, allowed)
        return [statistics.median(times), statistics.quantiles(times, n=100)[-1]]


def two_gateways(installation, report):
    usual = installation.driver()
    ours, polling = f"soft, on {usual.name}", "soft, polling"
    with Lab() as lab:
        report.progress("starting the gateways")
        contenders = {
            "the kernel, with no ESP": Sites(lab).plain(),
            "strongSwan": Sites(lab).strongswan(installation),
        }
        for driver in dict.fromkeys((usual, installation.driver("miniclick"))):
            contenders[f"soft, on {driver.name}"] = Sites(lab).enclavegw(installation, driver)
        contenders["soft, with the interfaces' MACs"] = Sites(lab).enclavegw(installation, usual, own_macs=False)
        for backend in ("sgx-sim", "sgx"):
            if not installation.why_not(backend):
                contenders[backend] = Sites(lab).enclavegw(installation, usual, backend)
        report.progress("iperf3 and ping")
        rates = rig.in_turns({label: sites.megabits for label, sites in contenders.items()}, TURNS)
        rows = {label: [*rates[label], *sites.round_trip()] for label, sites in contenders.items()}
        for label, sites in contenders.items():
            rows[label] += [sites.idle_share(), sites.swap_time()] if sites.running else ["", ""]
        report.target("iperf3 over strongSwan's", rates[ours][0] / rates["strongSwan"][0], least=3.0)
        if len(set(rig.cpus())) == 2:
            rows[polling] = ["", *Sites(lab).enclavegw(installation, usual, poll=True).round_trip(), "", ""]
            added = rows[polling][1] - rows["the kernel, with no ESP"][1]
            report.target("Added round trip when polling, µs", added, most=50)
        else:
            report.skip("the round trip when polling", "it needs two cores")
    report.table(
        "network",
        ["Through two gateways", "iperf3, Mbit/s", "Round trip, µs", "99%", "Idle, % of a core", "Hot-swap, ms"],
        rows,
    )
