"""Encap and decap through the real elements, beside librte_ipsec and the bare cipher."""

import secrets
from ipaddress import IPv4Address

import rig
from rig import CYCLES, OTHER_PEER, PEER, over

SIZES = {"64 bytes": 64, "512 bytes": 512, "IMIX": 0, "1420 bytes": 1420}
GCM, CBC, CHACHA = "aes256gcm16", "aes256-sha256", "chacha20poly1305"
TURNS, PACKETS = 61, 8192
MANY = 10_000
FRAMES = {"FRAMES": "true"}  # as the generated graph hands them on


def sa_pair(sender, receiver, number, suite=GCM, far="10.128.0.0/9", action="terminate"):
    keys = f"{secrets.token_hex(32)}, AUTH_KEY {secrets.token_hex(32)}" if suite == CBC else secrets.token_hex(36)
    both = f"SPI {0x1000 + number}, SUITE {suite}, KEY {keys}, ESN true"
    return (
        f"ManualSA({sender}, DIRECTION out, {both}, LOCAL 192.0.2.1, REMOTE 192.0.2.2,"
        f" LOCAL_TS 10.1.0.0/16, REMOTE_TS {far});\n"
        f"ManualSA({receiver}, DIRECTION in, {both}, LOCAL 192.0.2.2, REMOTE 192.0.2.1,"
        f" LOCAL_TS {far}, REMOTE_TS 10.1.0.0/16, ACTION {action});\n"
    )


class Bench:
    """Collects a graph in which each output of `bench` leads through one element, and then runs it."""

    def __init__(self, installation, driver=None):
        self._installation, self._driver = installation, driver or installation.driver()
        self.graph, self._outputs = "bench :: ESPBenchmark;\n", 0

    def path(self, *elements):
        first = self._outputs
        for element in elements:
            self.graph += f"bench[{self._outputs}] -> e{self._outputs} :: {element} -> bench;\n"
            self._outputs += 1
        return {"OUTPUT": first, "STEPS": len(elements)}

    def tunnel(self, arguments="BACKEND soft", suite=GCM, sas=1):
        """One enclave has both ends."""
        esp = f"esp{self._outputs}"
        self.graph += f"{esp} :: EnclaveESP({arguments}, CAPACITY {2 * sas});\n"
        for i in range(sas):
            self.graph += sa_pair(esp, esp, i, suite, IPv4Address("10.128.0.0") + i if sas > 1 else "10.128.0.0/9")
        return self.path(f"EnclaveESPEncap({esp})", f"EnclaveESPDecap({esp})")

    def start(self):
        return rig.start(self._installation, self._driver, self.graph)


def timer(router, plan, size):
    return lambda: rig.run(router.control, bench={"SIZE": size, "PACKETS": PACKETS} | plan)[0]["ns"]


def by_size(report, what, make_timers):
    """Returns the figures for each contender and size. The sizes take turns too."""
    report.progress(f"timing {what}")
    timers = {(label, size): one for size in SIZES.values() for label, one in make_timers(size).items()}
    figures = rig.in_turns(timers, TURNS, rig.quiet_time)
    return {label: [figures[label, size] for size in SIZES.values()] for label, _ in timers}


def race(report, what, bench, plans):
    with bench.start() as router:
        return by_size(
            report, what, lambda size: {label: timer(router, plan, size) for label, plan in plans.items()}
        )


def rates(rows, ours, theirs):
    """Ours over theirs, at each size."""
    return [over(*pair) for pair in zip(rows[theirs], rows[ours], strict=True)]


def peers(installation, report):
    bench = Bench(installation)
    plans = {
        "bare cipher": {"PEER": "cipher"},
        "the same, with both copies": {"PEER": "copying-cipher"},
        "librte_ipsec": {"PEER": PEER},
        "librte_ipsec, GCM device": {"PEER": OTHER_PEER},
        "soft": bench.tunnel() | FRAMES,
    }
    plans["soft, with Click packets"] = plans["soft"] | {"FRAMES": "false"}
    plans["soft, a new flow in each packet"] = plans["soft"] | {"FLOWS": MANY}
    for backend in ("sgx-sim", "sgx"):
        if not installation.why_not(backend):
            plans[backend] = bench.tunnel(f"BACKEND {backend}") | FRAMES
            plans[f"{backend}, batches of 256"] = plans[backend] | {"BURST": 256}
    plans["CBC: librte_ipsec"] = {"PEER": PEER, "SUITE": CBC}
    plans["CBC: soft"] = bench.tunnel(suite=CBC) | FRAMES
    plans["ChaCha20: soft"] = bench.tunnel(suite=CHACHA) | FRAMES
    rows = race(report, "one core", bench, plans)
    report.table("peers", ["ns for a packet", *SIZES], rows)
    rows["the faster device"] = rig.best(rows["librte_ipsec"], rows["librte_ipsec, GCM device"])
    for name, ratio, least in zip(
        SIZES, rates(rows, "soft", "the faster device"), (1.4, 1.1, 1.1, 0.95), strict=True
    ):
        report.target(f"Over librte_ipsec, {name}", ratio, least=least)
    limit = rates(rows, "soft", "the same, with both copies")[-1]
    report.target("Over the cipher with both copies, 1420 bytes", limit, least=0.9)
    for name, ratio in zip(SIZES, rates(rows, "CBC: soft", "CBC: librte_ipsec"), strict=True):
        report.target(f"Over librte_ipsec, CBC, {name}", ratio, least=1.0)


def exitless_timer(router, plan, size):
    """Also gives the time for which the router's thread was not waiting."""

    def waited():
        return router.control.read_json(f"esp{plan['OUTPUT']}.workers")["waited_ns"]

    def measure():
        before = waited()
        times = timer(router, plan | {"BURST": 256, "BURSTS": 8}, size)()
        return [*times, sum(times) - (waited() - before) / PACKETS]

    return measure


def transitions(installation, report):
    bench, charged = Bench(installation), f"BACKEND soft, TRANSITION_CYCLES {CYCLES}"
    free, paying = bench.tunnel(), bench.tunnel(charged)
    singly = {"BURST": 1, "PACKETS": 256}
    plans = {
        "uncharged, batches of 32": free,
        "uncharged, batches of 256": free | {"BURST": 256},
        "two ECalls a packet": bench.tunnel(f"BACKEND soft, TRANSITION_CYCLES {2 * CYCLES}") | singly,
        "one ECall a packet": paying | singly,
        "batches of 32": paying,
        "batches of 256": paying | {"BURST": 256},
    }
    two_cores = len(set(rig.cpus())) == 2
    exitless = two_cores and bench.tunnel(f"{charged}, MODE exitless, WORKER_CPUS {rig.cpus()[1]}")
    with bench.start() as router:

        def timers(size):
            all_of_them = {label: timer(router, plan, size) for label, plan in plans.items()}
            return all_of_them | ({"exitless": exitless_timer(router, exitless, size)} if exitless else {})

        rows = by_size(report, "modelled transitions", timers)

    rows = {
        "uncharged": rig.best(rows.pop("uncharged, batches of 32"), rows.pop("uncharged, batches of 256"))
    } | rows
    kept = dict(zip(SIZES, rates(rows, "batches of 256", "uncharged"), strict=True))
    report.target("Batched over uncharged, 1420 bytes (modelled)", kept["1420 bytes"], least=0.9)
    report.target("Batched over uncharged, 64 bytes (modelled)", kept["64 bytes"], least=0.75)
    if exitless:
        busy = [times.pop() for times in rows["exitless"]]
        shares = rates(rows, "exitless", "uncharged")
        rows["exitless: rate over uncharged"] = shares
        rows["the same, for a core's busy time"] = [
            sum(free) / (sum(workers) + routers)
            for free, workers, routers in zip(rows["uncharged"], rows["exitless"], busy, strict=True)
        ]
    else:
        report.skip("exitless", "it needs two cores")
    report.table("transitions", ["ns for a packet, modelled", *SIZES], rows)


def relay(installation, report):
    bench = Bench(installation)
    bench.graph += "".join(f"{name} :: EnclaveESP(BACKEND soft);\n" for name in ("near", "middle", "far"))
    bench.graph += sa_pair("near", "middle", 0, action="relay") + sa_pair("middle", "far", 1)
    path = bench.path("EnclaveESPEncap(near)", "EnclaveESPDecap(middle)", "EnclaveESPDecap(far)")
    times = race(report, "relay", bench, {"relay": path, "apart": bench.tunnel()})
    rows = {
        "one decap and one encap": list(map(sum, times["apart"])),
        "relay": [steps[1] for steps in times["relay"]],
    }
    report.table("relay", ["ns for a packet", *SIZES], rows)
    worst = max(over(rows["relay"], rows["one decap and one encap"]))
    report.target("Relay's time over decap and encap's, at worst", worst, most=1.1)


def many_sas(installation, report):
    bench, at_random = Bench(installation), {"FLOWS": MANY, "PACKETS": 4 * PACKETS}
    ours, theirs = f"{MANY:,} SAs", f"librte_ipsec, {MANY:,} SAs"
    plans = {
        "1 SA": bench.tunnel() | FRAMES,
        ours: bench.tunnel(sas=MANY) | FRAMES | at_random,
        theirs: {"PEER": PEER, "TUNNELS": MANY} | at_random,
    }
    rows = race(report, "many SAs", bench, plans)
    report.table("sas", ["ns for a packet", *SIZES], rows)
    for name, ratio, least in zip(SIZES, rates(rows, ours, "1 SA"), (0.65, 0.7, 0.75, 0.7), strict=True):
        report.target(f"{ours} over one, {name}", ratio, least=least)
    report.target(f"{ours} over librte_ipsec's, at worst", min(map(min, rates(rows, ours, theirs))), least=1.0)
