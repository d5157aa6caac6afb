"""Each network function beside its own code called directly; routing beside rte_lpm; and the stages of a chain."""

import os
import signal
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import rig
import workloads
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from rig import CYCLES

from enclavegw import rules
from enclavegw.tenant import measurement
from enclavegw.tenant.rule_set import FIRST_SCOPE, Rules
from harness import fake_ike_enclave
from harness.by_hand import counted

TURNS, BATCH, IN_A_TURN = 9, 256, 131_072
COMMUNITY = "ENCLAVEGW_COMMUNITY_RULES"
PEERS_ROUTES = 100_000  # rte_lpm takes time by the square of their number to load
KEY = Ed25519PrivateKey.generate()


class Files:
    """A workload, as a router reads it."""

    def __init__(self, folder, workload):
        self.workload, self.rules, self.packets = workload, Path(folder, "signed"), Path(folder, "packets")
        Path(folder, "text").write_text(workload.rules)
        self.compiled = rules.compile_file(Path(folder, "text"), workload.kind)[1]
        self.rules.write_bytes(
            Rules.of(KEY, f"{workload.kind} rules", self.compiled.body, FIRST_SCOPE).stored(KEY, 1, [], False)
        )
        self.packets.write_bytes(b"".join(map(counted, workload.packets)))

    def element(self, arguments):
        name = rules.KINDS[self.workload.kind][0]
        return f"{name}(RULES {self.rules}, CAPACITY {self.workload.capacity}, {arguments})"

    def graph(self, arguments):
        last = self.workload.outputs - 1
        unused = "it[0] -> Discard;" * last
        return f"load :: FunctionLoad -> it :: {self.element(arguments)}; it[{last}] -> load; {unused}"


class Contender(ExitStack):
    """A polling worker cannot share a core, so each router is stopped but for its own turns."""

    def __init__(self, installation, graph, files, prepare=lambda control: None):
        super().__init__()
        self._router = self.enter_context(rig.start(installation, installation.driver(), graph))
        self.callback(self._router.process.send_signal, signal.SIGCONT)
        prepare(self._router.control)
        count = len(files.workload.packets)
        self._plan = {
            "FILE": files.packets,
            "BATCH": BATCH,
            "COUNT": count if 20_000 < count < IN_A_TURN else IN_A_TURN,
        }
        self._run(self._plan | {"COUNT": count})  # which fills the tables

    def _run(self, plan):
        self._router.process.send_signal(signal.SIGCONT)
        (result,) = rig.run(self._router.control, load=plan)
        self._router.process.send_signal(signal.SIGSTOP)
        return [result["ns"]]

    def __call__(self):
        return self._run(self._plan)


def race(installation, files, graphs, prepare=None):
    with ExitStack() as running:
        contenders = {
            label: running.enter_context(
                Contender(installation, graph, files, *([partial(prepare, label)] if prepare else []))
            )
            for label, graph in graphs.items()
        }
        return {label: ns for label, (ns,) in rig.in_turns(contenders, TURNS, rig.quiet_time).items()}


def _ways(installation):
    charged = f"BACKEND soft, TRANSITION_CYCLES {CYCLES}"
    ways = {
        "Direct": f"BACKEND soft, IMAGES {installation.prefix / 'meson/test/bench'}",
        "Uncharged": "BACKEND soft",
        "Batched (modelled)": charged,
    }
    if len(set(rig.cpus())) == 2:
        ways["Exitless, on two cores (modelled)"] = (
            f"{charged}, MODE exitless, POLL true, WORKER_CPUS {rig.cpus()[1]}"
        )
    return ways


def each_function(installation, report, folder):
    cases = {
        "Switch, a million addresses, 64 bytes": (workloads.switch, 0.98),
        "Lookup, a million routes, 64 bytes": (partial(workloads.lookup, workloads.MILLION), 0.98),
        "Balancer, a million flows, 64 bytes": (workloads.balancer, 0.95),
        "Firewall, 10,000 flows, 64 bytes": (workloads.firewall, None),
        "Rate limit, 10,000 sources, 64 bytes": (workloads.rate_limit, None),
        "MACsec, protecting 1420 bytes": (workloads.macsec, None),
        "Analyser, web traffic": (workloads.analyzer, None),
    }
    if community := os.environ.get(COMMUNITY):
        cases["IDS, community rules, web traffic"] = (partial(workloads.ids, Path(community).read_text()), 0.9)
    else:
        report.skip("The IDS", f"{COMMUNITY} does not name a file of Snort's community rules")
    ways, rows = _ways(installation), {}
    for label, (make, least) in cases.items():
        report.progress(label)
        files = Files(folder, make())
        times = list(race(installation, files, {way: files.graph(words) for way, words in ways.items()}).values())
        size = sum(map(len, files.workload.packets)) / len(files.workload.packets)
        rows[label] = [*times, 8 * size / times[1]]
        if least and len(times) == 4:
            report.target(
                f"{label.partition(',')[0]}: exitless over direct (modelled)", times[0] / times[3], least=least
            )
    report.table("functions", ["ns for a packet", *ways, "Gbit/s, uncharged"], rows)


def beside_rte_lpm(installation, report, folder):
    report.progress("routing beside rte_lpm")
    files, table = Files(folder, workloads.lookup(PEERS_ROUTES)), Path(folder, "routes")
    table.write_bytes(
        b"".join(start.to_bytes(4) + bytes([length]) for start, length in workloads.routes(PEERS_ROUTES))
    )
    graphs = {"rte_lpm": f"load :: FunctionLoad -> LPMPeer({table}) -> load;"}
    times = race(
        installation,
        files,
        graphs | {f"EnclaveIPLookup: {way}": files.graph(words) for way, words in _ways(installation).items()},
    )
    report.table(
        "lpm",
        [f"{PEERS_ROUTES:,} routes", "ns for a packet", "Rate over rte_lpm's"],
        {label: [ns, times["rte_lpm"] / ns] for label, ns in times.items()},
    )


def chain(installation, files, length, arguments):
    """Firewalls between two EnclaveESPs with manual keys, and what then gives them their SAs."""
    hop_sas = [fake_ike_enclave.HopSa(0x1000 + number) for number in range(length + 1)]
    graph = f"{fake_ike_enclave.BRIDGE} near :: EnclaveESP({arguments}); far :: EnclaveESP({arguments});"
    for name, direction, junction, sides in (
        ("near", "out", hop_sas[0], ("LOCAL", "REMOTE")),
        ("far", "in", hop_sas[-1], ("REMOTE", "LOCAL")),
    ):
        graph += (
            f"ManualSA({name}, DIRECTION {direction}, SPI {junction.spi}, SUITE aes256gcm16, ESN true,"
            f" KEY {junction.inbound.hex()}, LOCAL 127.0.0.1, REMOTE 127.0.1.0,"
            f" {sides[0]}_TS 10.128.0.0/9, {sides[1]}_TS 10.1.0.0/24);"
        )
    middle = "".join(
        f"stage_{number} :: {files.element(f'GATEWAY esp, {arguments}')} -> " for number in range(length)
    )
    measurements = measurement.measure(installation.images, ["soft"])["soft", "function"]

    def link(control):
        for number in range(length):
            neighbours = [("127.0.0.1", [hop_sas[number]]), ("127.0.0.1", [hop_sas[number + 1].other_end()])]
            fake_ike_enclave.link(control, f"stage_{number}", KEY, measurements, "firewall rules", neighbours)

    return f"{graph} load :: FunctionLoad -> EnclaveESPEncap(near) -> {middle} EnclaveESPDecap(far) -> load;", link


def each_stage(installation, report, folder):
    rows = {}
    for size in (64, 1420):
        report.progress(f"chains, at {size} bytes")
        files = Files(folder, workloads.firewall(size))
        for way, arguments in (
            ("uncharged", "BACKEND soft"),
            ("modelled", f"BACKEND soft, TRANSITION_CYCLES {CYCLES}"),
        ):
            chains = {length: chain(installation, files, length, arguments) for length in (0, 1, 2, 4)}
            links = {length: link for length, (_, link) in chains.items()}
            graphs = {length: graph for length, (graph, _) in chains.items()}
            times = race(installation, files, graphs, lambda length, control, links=links: links[length](control))
            rows[f"{size} bytes, {way}"] = [*times.values(), (times[4] - times[0]) / 4]
    report.table("stages", ["ns for a packet", "No stage", "One", "Two", "Four", "Each stage"], rows)


def all_parts(installation, report):
    with tempfile.TemporaryDirectory() as folder:
        for part in (each_function, beside_rte_lpm, each_stage):
            part(installation, report, folder)
