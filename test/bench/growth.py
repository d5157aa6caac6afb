"""Ten times the work: whether time and memory grow with it, and no faster."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ike
import workloads

from enclavegw import rules
from enclavegw.tenant import keys
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.router import Router
from harness.graphs import PACKAGE

TIMES, MOST = 10, 12.5


def peak(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1e3


def timed(work):
    began = time.monotonic()
    work()
    return time.monotonic() - began


def command(installation, folder, *arguments):
    """Its seconds, and its most MB. A child's most counts its parent's, so a small process starts it."""
    starter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    began = time.monotonic()
    line = [sys.executable, "-S", "-c", starter, installation.prefix / "bin/enclavegw", *arguments]
    most = subprocess.check_output(line, cwd=folder)
    return time.monotonic() - began, int(most) / 1e3


def tunnels(installation, count):
    with Lab() as lab:
        testbed = ike.open_testbed(lab, installation)
        responder = ike.start_responder(testbed, installation, "soft", count, "default", own_keys=True)
        gateway = testbed.gateway
        ike.write_site(gateway, count, "default", "always", own_keys=True)
        rows = {"`check`": command(installation, gateway.folder, "check")}
        rows["`up`, until it has started"] = timed(gateway.start), peak(gateway.process.pid)
        connecting = timed(lambda: ike.wait_for_tunnels(gateway, count))
        rows["Until all are up; router and agent"] = (
            connecting,
            sum(peak(responder.pid(one)) for one in ("router", "agent")),
        )
        for name in ("status", "apply"):
            rows[f"`{name}`"] = command(installation, gateway.folder, name, "--run-dir", "run")
        return rows


RULES = {
    "firewall": lambda count: "".join(f"allow tcp from {ike.host(2, n)} port {1 + n}\n" for n in range(count)),
    "ids": lambda count: "".join(
        f'alert tcp any any -> any {1 + n % 500} (content:"{n * 2654435761:x}"; pcre:"/a{n}b+c/"; sid:{n + 1};)\n'
        for n in range(count)
    ),
    "lookup": workloads.route_lines,
}


def rule_sets(kind):
    def measure(installation, count):
        with (
            tempfile.TemporaryDirectory() as folder,
            Router(installation.driver(), "Idle -> Discard", backend="soft") as router,
        ):
            Path(folder, "given.rules").write_text(RULES[kind](count))
            keys.create_tenant_key(Path(folder, "tenant.key"))
            signing = command(installation, folder, "rules", "sign", "--kind", kind, "given.rules")
            graph = f"{PACKAGE} Idle -> {rules.KINDS[kind][0]}(RULES {folder}/given.signed) -> Discard"
            loading = timed(lambda: router.control.hot_swap(graph))
            return {"`rules sign`": signing, "Loading": (loading, peak(router.process.pid))}

    return measure


def graph(driver):
    def measure(installation, count):
        text = PACKAGE + "esp :: EnclaveESP;"
        for number in range(count):
            text += (
                f"ManualSA(esp, DIRECTION out, SPI {256 + number}, SUITE aes128gcm16, KEY {number + 1:040x}, "
                f"LOCAL 192.0.2.1, REMOTE 192.0.2.2, LOCAL_TS 10.1.0.0/16, REMOTE_TS {ike.host(2, number)});"
                "Idle -> EnclaveESPEncap(esp) -> Discard;\n"
            )
        with Router(installation.driver(driver), "Idle -> Discard", backend="soft") as router:
            router.control.hot_swap(text)
            return {
                "A hot-swap": (
                    min(timed(lambda: router.control.hot_swap(text)) for _ in range(3)),
                    peak(router.process.pid),
                )
            }

    return measure


def tenfold(installation, report):
    kinds = [("tunnels", 1000, tunnels), ("firewall rules", 1000, rule_sets("firewall"))]
    kinds += [("IDS rules", 4000, rule_sets("ids")), ("routes", 100_000, rule_sets("lookup"))]
    kinds += [
        (f"SAs with 3 elements each, on {name}", 250, graph(name))
        for name in {installation.driver().name, "miniclick"}
    ]
    rows = {}
    for what, usual, measure in kinds:
        report.progress(f"{usual:,} {what}, and ten times that")
        few, many = (measure(installation, count) for count in (usual, TIMES * usual))
        for name, (seconds, memory) in few.items():
            more_seconds, more_memory = many[name]
            rows[f"{usual:,} {what}: {name}"] = [
                seconds,
                more_seconds,
                more_seconds / seconds,
                memory,
                more_memory,
                more_memory / memory,
            ]
    report.table("growth", ["", "Seconds", "At ten times", "Ratio", "Most MB", "At ten times ", "Ratio "], rows)
    report.target(
        "Time / memory for ten times the work, at worst",
        [max(row[i] for row in rows.values()) for i in (2, 5)],
        most=MOST,
    )
