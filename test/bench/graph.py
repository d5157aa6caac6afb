"""The graph that `enclavegw generate` writes, from port to port on ring devices."""

import signal
import statistics
import tempfile
from contextlib import ExitStack
from functools import partial
from ipaddress import IPv4Network
from pathlib import Path

import esp
import rig
from esp import CBC, GCM
from rig import CYCLES

from enclavegw import generate
from harness.testbed import KEY, OURS, THEIRS, site_text

WAYS = ("encap", "decap")
SIZES = (64, 512, 1420)
TURNS = 15
FAR = "10.128.0.0/9"
MANY = 100  # tunnels or flows, to spread over threads
FREE, CHARGED = "BACKEND soft", f"BACKEND soft, TRANSITION_CYCLES {CYCLES}"

# Tables 6 and 7 of the EnclaveVPN paper, by packet size: Mbit/s, latency in ms, and cycles without and with SGX.
PAPER = {
    64: (106.9, 0.91, 3420, 22998),
    128: (210.8, 1.12, 4646, 23312),
    256: (400.0, 0.94, 7105, 24576),
    512: (750.5, 0.89, 12026, 26195),
    1024: (1355.9, 1.31, 21860, 28999),
    1280: (1603.9, 1.31, 26770, 30644),
    1420: (1734.8, 1.33, 29227, 31431),
}


def generated_graph(arguments, suite, device="net_ring", threads=1, tunnels=1):
    """With manual keys in the agent's place. The inbound ones are librte_ipsec's."""
    sides = [
        {"interface": f"{device}_{name}", "address": address, "mac": "02:00:00:00:00:01"}
        for name, address in (("outside", f"{OURS}/24"), ("inside", "10.1.0.1/24"))
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "key").touch(0o600)
        Path(folder, "key").write_text(KEY)
        site = site_text({"t": {"remote_subnets": FAR}}, *sides, router={"poll": True, "threads": threads})
        Path(folder, "site.toml").write_text(site)
        graph = generate.graph(generate.read_plan(Path(folder, "site.toml")))
    for number in range(tunnels):
        far = IPv4Network(FAR)[number] if tunnels > 1 else FAR
        for direction, byte in (("in", "01"), ("out", f"{2 + number:02x}")):
            keys = byte * 36 if suite == GCM else f"{byte * 32}, AUTH_KEY {byte * 32}"
            graph += (
                f"ManualSA(esp, DIRECTION {direction}, SPI {0x1000 + number}, SUITE {suite}, KEY {keys}, ESN true,"
                f" LOCAL {OURS}, REMOTE {THEIRS}, LOCAL_TS 10.1.0.0/24, REMOTE_TS {far});"
            )
    return graph.replace(":: EnclaveESP;", f":: EnclaveESP({arguments});")


class Gateway(ExitStack):
    """Polling routers cannot share a core, so each is stopped but for its own turns."""

    def __init__(self, installation, driver, arguments, suite=GCM, threads=1, tunnels=1, flows=1):
        super().__init__()
        graph = generated_graph(arguments, suite, threads=threads, tunnels=tunnels) + "load :: PortLoad;"
        self._router = self.enter_context(rig.start(installation, driver, graph, threads))
        self.callback(self._router.process.send_signal, signal.SIGCONT)
        self._traffic = {"SUITE": suite, "QUEUES": threads, "TUNNELS": tunnels, "FLOWS": flows}
        for way in WAYS:
            self.cycles_in_a_nanosecond = self._run(way, 64, 0, count=1)["rate"]

    def _run(self, way, size, gap, count=8192):
        """Also gives the mean batch: the packets for each ECall."""
        control = self._router.control
        self._router.process.send_signal(signal.SIGCONT)
        before = control.read_json(f"{way}.ecalls")
        plan = {"WAY": way, "SIZE": size, "COUNT": count, "GAP": gap} | self._traffic
        (result,) = rig.run(control, undisturbed=count * (2e-6 + 1.2e-9 * gap), load=plan)
        ecalls = control.read_json(f"{way}.ecalls") - before
        self._router.process.send_signal(signal.SIGSTOP)
        return result | {"batch": ecalls and count / ecalls}

    def flat_out(self, size, count=8192):
        """The nanoseconds for a packet each way, and the mean batch."""
        results = [self._run(way, size, 0, count) for way in WAYS]
        return [*(one["ns"] for one in results), statistics.mean(one["batch"] for one in results)]

    def half_loaded(self, size, times):
        """Of both ways together: the mean batch, and each packet's latency in microseconds."""
        runs = [
            self._run(way, size, round(2 * ns)) for _ in range(TURNS) for way, ns in zip(WAYS, times, strict=True)
        ]
        return statistics.mean(one["batch"] for one in runs), [ns / 1000 for one in runs for ns in one["latencies"]]


def flat_out(gateways, size):
    return rig.in_turns(
        {label: partial(gateway.flat_out, size) for label, gateway in gateways.items()}, TURNS, rig.quiet_time
    )


def whole(installation, report):
    usual = installation.driver()
    setups = {f"soft, on {one.name}": (one, FREE) for one in (usual, installation.driver("miniclick"))}
    setups |= {name: (usual, f"BACKEND {name}") for name in ("sgx-sim", "sgx") if not installation.why_not(name)}
    setups["modelled: batched"] = usual, CHARGED
    if len(set(rig.cpus())) == 2:
        setups["modelled: exitless, on two cores"] = (
            usual,
            f"{CHARGED}, MODE exitless, POLL true, WORKER_CPUS {rig.cpus()[1]}",
        )

    speeds, delays = {}, {}
    with ExitStack() as running:
        gateways = {label: running.enter_context(Gateway(installation, *setup)) for label, setup in setups.items()}
        report.progress("the whole graph, flat out")
        figures = {size: flat_out(gateways, size) for size in SIZES}
        report.progress("the whole graph, at half load")
        for label, gateway in gateways.items():
            times = {size: figures[size][label][:2] for size in SIZES}
            speeds[label] = [*times.values(), [8 * 1420 / ns for ns in times[1420]], figures[64][label][2] or ""]
            for size in (64, 1420):
                batch, latencies = gateway.half_loaded(size, times[size])
                thousandths = statistics.quantiles(latencies, n=1000)
                delays[f"{label}, {size} bytes"] = [
                    *(thousandths[n - 1] for n in (500, 900, 990, 999)),
                    batch or "",
                ]
    report.table(
        "graph", ["ns for a packet", *(f"{size} bytes" for size in SIZES), "Gbit/s at 1420", "Mean batch"], speeds
    )
    report.table("latency", ["Microseconds at half load", "Median", "90%", "99%", "99.9%", "Mean batch"], delays)
    beside_the_element(installation, report)


def beside_the_element(installation, report):
    bench = esp.Bench(installation)
    plan = bench.tunnel() | esp.FRAMES
    with bench.start() as router, Gateway(installation, installation.driver(), FREE) as gateway:
        timers = {"element": esp.timer(router, plan, 64), "graph": lambda: gateway.flat_out(64)[:2]}
        times = rig.in_turns(timers, esp.TURNS, rig.quiet_time)
    report.target(
        "The graph's time over the element's, 64 bytes", rig.over(times["graph"], times["element"]), most=1.6
    )


def threads(installation, report):
    """One tunnel carries as many flows as the many tunnels do."""
    if installation.driver().name != "fastclick" or len(set(rig.cpus())) < 2:
        return report.skip("two threads", "they need FastClick and two cores")
    rows = {}
    for label, tunnels, least in ((f"{MANY} tunnels", MANY, 1.8), ("one tunnel", 1, 1.5)):
        report.progress(f"two threads, {label}")
        with ExitStack() as running:
            gateways = {
                count: running.enter_context(
                    Gateway(installation, installation.driver(), FREE, GCM, count, tunnels, MANY)
                )
                for count in (1, 2)
            }
            timers = {
                (count, size): partial(gateway.flat_out, size, 16384)
                for size in esp.SIZES.values()
                for count, gateway in gateways.items()
            }
            times = rig.in_turns(timers, 2 * TURNS, rig.quiet_time)
        for count, name in ((1, "one thread"), (2, "two threads")):
            rows[f"{label}, {name}"] = [times[count, size][:2] for size in esp.SIZES.values()]
        gains = esp.rates(rows, f"{label}, two threads", f"{label}, one thread")
        report.target(f"Two threads over one, {label}, at worst", list(map(min, *gains)), least=least)
    report.table("threads", ["ns for a packet", *esp.SIZES], rows)


def beside_the_paper(installation, report):
    """In the paper's suite and at its sizes. Each figure is the mean of the two ways."""
    ours = {size: [] for size in PAPER}
    with ExitStack() as running:
        gateways = {
            one: running.enter_context(Gateway(installation, installation.driver(), one, CBC))
            for one in (FREE, CHARGED)
        }
        for size in PAPER:
            report.progress(f"the paper's tables, {size} bytes")
            for label, (*times, _) in flat_out(gateways, size).items():
                gateway, ns = gateways[label], statistics.mean(times)
                latency = statistics.mean(gateway.half_loaded(size, times)[1])
                ours[size].append((round(8000 * size / ns), latency, round(ns * gateway.cycles_in_a_nanosecond)))
    report.table(
        "paper6",
        [
            "Bytes",
            "Paper: Mbit/s",
            "Latency, µs",
            "Measured on soft: Mbit/s",
            "Latency, µs",
            "Modelled: Mbit/s",
            "Latency, µs",
        ],
        {
            str(size): [PAPER[size][0], 1000 * PAPER[size][1], *free[:2], *paying[:2]]
            for size, (free, paying) in ours.items()
        },
    )
    report.table(
        "paper7",
        ["Cycles for a packet of", "Paper: native", "Paper: SGX", "Measured on soft", "Modelled"],
        {f"{size} bytes": [*PAPER[size][2:], free[2], paying[2]] for size, (free, paying) in ours.items()},
    )
