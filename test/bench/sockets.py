"""Sockets inside an enclave, beside the kernel's over the same kind of tunnel."""

import re
import socket
import statistics
import threading
import time

from enclavegw.processes import wait_until
from enclavegw_lab.client_network import INTRANET
from enclavegw_lab.cloud import has_programs
from enclavegw_lab.namespaces import Lab
from enclavegw_lab.nginx import Nginx
from harness.client_testbed import ClientTestbed, application

ROUNDS, SECONDS, BULK_BYTES, PAGE_BYTES = 5, 2, 200_000_000, 612


def sending(testbed, url):
    speed = testbed.intranet.run(
        f"curl --silent --fail --noproxy * --output /dev/null --write-out %{{speed_download}} {url}"
    )
    return float(speed) * 8 / 1e6


def requests(testbed, url, options=""):
    output = testbed.intranet.run(f"wrk --threads 1 --connections 32 --duration {SECONDS} {options} {url}")
    if "Non-2xx" in output:
        raise RuntimeError(output)
    return float(re.search(r"Requests/sec: +([\d.]+)", output)[1])


def receiving(testbed, fetch):
    """From the request to the connection's end, as the server sees them."""
    took = []
    with testbed.intranet.open_socket(kind=socket.SOCK_STREAM) as server:
        server.bind((INTRANET, 0))
        server.listen()

        def serve():
            with server.accept()[0] as connection:
                connection.recv(4096)
                began, piece = time.monotonic(), bytes(1_000_000)
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % BULK_BYTES)
                for _ in range(BULK_BYTES // len(piece)):
                    connection.sendall(piece)
                connection.recv(1)
                took.append(time.monotonic() - began)

        serving = threading.Thread(target=serve)
        serving.start()
        output = fetch(f"http://{INTRANET}:{server.getsockname()[1]}/")
        serving.join()
    if f"{BULK_BYTES} bytes" not in output:
        raise RuntimeError(output)
    return BULK_BYTES * 8 / took[0] / 1e6


def measure(installation, backend):
    built = installation.prefix / "meson/test/bench"
    with Lab() as lab:
        testbed = ClientTestbed(lab, installation, installation.driver(), backend)
        testbed.start(**{name: application(name, number) for number, name in enumerate(("tun", "httpd", "fetch"))})
        machine = testbed.machine()
        tun, httpd, fetch = (testbed.client(machine, "a.token") for _ in range(3))
        tun.start()
        httpd.start("httpd")
        machine.start(f"{built}/kernel-httpd")
        wait_until(lambda: machine.run("ss --no-header --listening --tcp sport = 80"), "httpd to listen")
        nginx = lab.enter_context(Nginx(installation, machine, 8080))
        (nginx.folder / "bytes").mkdir()
        for size in (BULK_BYTES, PAGE_BYTES):
            (nginx.folder / f"bytes/{size}").write_bytes(b"x" * size)

        closing = testbed.tenant.folder / "closing.lua"
        closing.write_text('wrk.headers["Connection"] = "close"')
        servers = [f"http://{one}/bytes" for one in (httpd.address, tun.address, f"{tun.address}:8080")]
        fetchers = [
            lambda url: fetch.run("fetch", url).stdout,
            lambda url: machine.run(f"{built}/kernel-fetch {url}"),
        ]
        trials = {
            "Sending, Mbit/s": (servers, lambda url: sending(testbed, f"{url}/{BULK_BYTES}")),
            "Receiving, Mbit/s": (fetchers, lambda one: receiving(testbed, one)),
            "HTTP requests a second": (servers, lambda url: requests(testbed, f"{url}/{PAGE_BYTES}")),
            "The same, a connection for each": (
                servers,
                lambda url: requests(testbed, f"{url}/{PAGE_BYTES}", f"--script {closing}"),
            ),
        }
        rows = {}
        for name, (contenders, trial) in trials.items():
            rounds = [list(map(trial, contenders)) for _ in range(ROUNDS)]
            inside, kernel, *stock = map(statistics.median, zip(*rounds, strict=True))
            rows[name] = [inside, kernel, statistics.median(one[0] / one[1] for one in rounds), *(stock or [""])]
        return rows


def beside_the_kernel(installation, report):
    if not has_programs(installation):
        return report.skip("sockets", "this build is without lwIP")
    rows = {}
    for backend in ("soft", "sgx-sim"):
        if reason := installation.why_not(backend):
            report.skip(f"sockets on {backend}", reason)
            continue
        report.progress(f"sockets on {backend}")
        rows |= {f"{name}, {backend}": row for name, row in measure(installation, backend).items()}
    report.table("sockets", ["", "Enclave's sockets", "Kernel's sockets", "Ratio", "nginx, on the kernel's"], rows)
    report.target(
        "Enclave sockets over the kernel's, sending / receiving",
        [rows[f"{way}, Mbit/s, soft"][2] for way in ("Sending", "Receiving")],
        least=0.9,
    )
    report.target(
        "The same, HTTP requests / with a connection for each",
        [row[2] for row in list(rows.values())[2:4]],
        least=0.9,
    )
