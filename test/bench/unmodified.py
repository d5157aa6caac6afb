"""Unmodified programs with the preloaded library, beside the same on the kernel's sockets and a TUN device."""

import json
import statistics

from sockets import PAGE_BYTES, requests

from enclavegw.preload.writing import has_gramine
from enclavegw.processes import stop, wait_until
from enclavegw_lab.cloud import has_programs
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.nginx import Nginx
from enclavegw_lab.unmodified import Manifests
from harness.client_testbed import ClientTestbed, application

ROUNDS, SECONDS = 5, 2


def iperf3(testbed, address, option=""):
    report = json.loads(testbed.intranet.run(f"iperf3 --client {address} --time {SECONDS} --json {option}"))
    return report["end"]["sum_received"]["bits_per_second"] / 1e6


def measure(installation, *options):
    with Lab() as lab:
        testbed = ClientTestbed(lab, installation, installation.driver(), "soft")
        manifests = Manifests(testbed.tenant, testbed.public_key, "soft", *options)
        page = b"x" * PAGE_BYTES
        paths = [
            manifests.add("iperf3", "--", "iperf3", "--server"),
            manifests.add_nginx(installation, {"page": page}),
        ]
        testbed.trust += manifests.measure()
        testbed.start(**{name: application(name, number) for number, name in enumerate(("tun", "iperf3", "nginx"))})
        machine = testbed.machine()
        tun = testbed.client(machine, "a.token").start()
        bulk, web = (testbed.client(machine, "a.token").start(path) for path in paths)
        kernels = machine.start("iperf3 --server")
        wait_until(lambda: machine.run("ss --no-header --listening --tcp sport = 5201"), "iperf3 to listen")
        (lab.enter_context(Nginx(installation, machine, 80)).folder / "page").write_bytes(page)
        closing = testbed.tenant.folder / "closing.lua"
        closing.write_text('wrk.headers["Connection"] = "close"')
        trials = {
            "iperf3 receiving, Mbit/s": (bulk, lambda address: iperf3(testbed, address)),
            "iperf3 sending, Mbit/s": (bulk, lambda address: iperf3(testbed, address, "--reverse")),
            "nginx, requests a second": (web, lambda address: requests(testbed, f"http://{address}/page")),
            "nginx, with a connection for each": (
                web,
                lambda address: requests(testbed, f"http://{address}/page", f"--script {closing}"),
            ),
        }
        rows = {}
        for name, (client, trial) in trials.items():
            rounds = [(trial(client.address), trial(tun.address)) for _ in range(ROUNDS)]
            ratio = statistics.median(inside / kernel for inside, kernel in rounds)
            rows[name] = [*map(statistics.median, zip(*rounds, strict=True)), ratio]
        stop(kernels)
        return rows


def beside_the_kernel(installation, report):
    if not has_programs(installation):
        return report.skip("unmodified programs", "this build is without lwIP")
    report.progress("unmodified programs")
    rows = measure(installation, "--no-gramine")
    ratios = [row[2] for row in rows.values()]
    if has_gramine():
        report.progress("unmodified programs under gramine-direct")
        rows |= {f"{name}, gramine-direct": row for name, row in measure(installation).items()}
    else:
        report.skip("unmodified programs under Gramine", "it is not installed")
    report.table("unmodified", ["", "Preloaded library", "Kernel's sockets", "Ratio"], rows)
    report.target(
        "The preloaded library over the kernel's sockets, iperf3 receiving / sending", ratios[:2], least=0.9
    )
    report.target("The same, nginx's requests / with a connection for each", ratios[2:], least=0.9)
