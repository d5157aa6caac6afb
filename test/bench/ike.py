"""Setting tunnels up, beside strongSwan and the EnclaveVPN paper: time, rate and memory."""

import hashlib
import json
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rig import SO_TIMESTAMPNS, in_turns, receive_stamped

from enclavegw.installation import Installation
from enclavegw.processes import wait_until
from enclavegw_lab.charon import Charon, find_strongswan6
from enclavegw_lab.machines import Gateway
from enclavegw_lab.namespaces import Lab
from harness.ike import IKE_AUTH, SA_INIT
from harness.sockets import open_tap
from harness.testbed import KEY, OURS, THEIRS, SiteTestbed, connection, site_text, swanctl_text

SINGLES = 15  # tunnels that are set up one at a time
HYBRID = "x25519+mlkem768"
SUITES = {
    "x25519": "aes256gcm16-prfsha256-x25519",
    HYBRID: "aes256gcm16-prfsha256-x25519-ke1_mlkem768",
    "modp3072": "aes256-sha256-modp3072",
}

# The paper's Table 3, in MB: EnclaveIKE with and without clear-and-seal, and EnclaveESP. Then its Tables 4 and 5.
PAPER_MEMORY = {
    1: (0.12, 0.12, 0.004),
    10: (0.146, 0.152, 0.028),
    100: (0.349, 0.412, 0.256),
    500: (1.18, 1.48, 1.28),
    1000: (2.18, 2.80, 2.55),
}
PAPER_SET_UP = {"modp3072, the paper: native": [99, "", 20.19, 0], "modp3072, the paper: SGX": [60, "", 26.72, 13]}
PAPER_STEPS = {
    "Diffie-Hellman": (9.853, 15.168),
    "Pseudo-random functions": (0.063, 0.137),
    "Encryption and decryption": (0.005, 0.474),
    "Integrity": (0.006, 0.077),
    "Clear and seal": ("", 0.032),
}


def host(site, number):
    return f"10.{site}.{1 + number // 250}.{1 + number % 250}"


def write_site(gateway, count, ike, start, own_keys=False):
    """Each tunnel has its own identity, and one host of its own."""
    tunnels, responder = {}, start == "respond"
    for number in range(count):
        near, far, name = host(1, number), "10.2.0.0/16", f"site{number}.example"
        tunnels[f"t{number}"] = {
            "ike": ike,
            "liveness": 0,
            "psk_file": f"key{number * own_keys}",
            "start": start,
        } | (
            {"peer": OURS, "remote_id": name, "local_subnets": far, "remote_subnets": near}
            if responder
            else {"local_id": name, "local_subnets": near, "remote_subnets": far}
        )
        if own_keys or number == 0:
            key = hashlib.sha256(name.encode()).hexdigest()[:32] if own_keys else KEY
            gateway.write_secret(f"key{number}", key.encode())
    outside = {"interface": "eth0", "address": f"{THEIRS if responder else OURS}/24"}
    inside = {"interface": "eth1", "address": f"10.{2 if responder else 1}.0.1/16"}
    (gateway.folder / "site.toml").write_text(site_text(tunnels, outside, inside))


def start_responder(testbed, installation, backend, count, ike, own_keys=False):
    testbed.lab.link(testbed.peer, "eth1", testbed.lab.namespace(), "eth0")
    responder = testbed.lab.enter_context(Gateway(installation, testbed.peer, installation.driver(), backend))
    write_site(responder, count, ike, "respond", own_keys)
    responder.start()
    return responder


def start_strongswan(testbed, ike):
    """At its best: no cookies or limits, short exponents, a hash table, no routes and no log."""
    testbed.peer.run(f"ip address add {THEIRS}/24 dev eth0")
    options = "dos_protection = no\ndh_exponent_ansi_x9_42 = no\nikesa_table_size = 1024\ninstall_routes = no"
    root = find_strongswan6(testbed.installation) if ike == SUITES[HYBRID] else None
    charon = testbed.lab.enter_context(Charon(testbed.installation, testbed.peer, options, -1, root))
    every = connection(child={"remote_ts": "10.1.0.0/16"}, proposals=ike, unique="never", mobike="no")
    charon.configure(swanctl_text({"connections": every, "secrets": {"ike": {"secret": f'"{KEY}"'}}}))
    charon.start()


def open_testbed(lab, installation):
    testbed = SiteTestbed(lab, installation, installation.driver(), "soft")
    lab.link(testbed.gateway_namespace, "eth0", testbed.peer, "eth0")
    return testbed


def wait_for_tunnels(gateway, count):
    with (gateway.folder / "log").open() as log:
        seen, unfinished = 0, ""

        def enough():
            nonlocal seen, unfinished
            lines, _, unfinished = (unfinished + log.read()).rpartition("\n")
            seen += lines.count(": carries ")
            return seen >= count

        wait_until(enough, f"{count} tunnels", timeout=300)


class Arrivals:
    """When IKE messages arrive at a namespace's eth0."""

    def __init__(self, namespace):
        self._tap = open_tap(namespace, "eth0")
        self._tap.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)

    def next_time(self, exchange):
        while True:
            frame, stamp = receive_stamped(self._tap)
            message = frame[42:] if frame[36:38] == (500).to_bytes(2) else frame[46:]
            if frame[23] == 17 and len(message) > 28 and message[18] == exchange:
                return stamp / 1e9


@contextmanager
def race(installation, responder, group, count, start):
    """The initiator is always enclavegw on soft, which has up to 16 tunnels under way at a time."""
    ike = SUITES[group]
    with Lab() as lab:
        testbed, ours = open_testbed(lab, installation), None
        if responder == "strongSwan":
            start_strongswan(testbed, ike)
        else:
            ours = start_responder(testbed, installation, responder, count, ike)
        write_site(testbed.gateway, count, ike, start)
        yield testbed, ours


def measure_rate(installation, responder, group, count):
    """Tunnels a second, and the responder's ECalls for each."""
    with race(installation, responder, group, count, "always") as (testbed, ours):
        before = ours and ours.agent.status()["ecalls"]
        requests = Arrivals(testbed.peer)
        testbed.gateway.start()
        wait_for_tunnels(testbed.gateway, count)
        rate = count / (time.time() - requests.next_time(SA_INIT))
        return rate, (ours.agent.status()["ecalls"] - before) / count if ours else 0


def measure_time(installation, responder, group):
    """From the first message's arrival to the fourth's, one tunnel at a time."""
    with race(installation, responder, group, SINGLES, "traffic") as (testbed, _):
        testbed.gateway.start()
        requests, responses = Arrivals(testbed.peer), Arrivals(testbed.gateway_namespace)
        times = []
        for number in range(SINGLES):
            testbed.host.run(f"ip address add {host(1, number)}/32 dev eth0")
            sender = testbed.host.open_socket()
            sender.bind((host(1, number), 0))
            time.sleep(0.1)
            sender.sendto(b"start", (host(2, number), 9))
            times.append(responses.next_time(IKE_AUTH) - requests.next_time(SA_INIT))
        return statistics.median(times)


def measure_memory(installation, count):
    """The most heap that the responder's two enclaves have used, with default proposals and a key each."""
    with Lab() as lab:
        testbed = open_testbed(lab, installation)
        responder = start_responder(testbed, installation, "sgx-sim", count, "default", own_keys=True)
        write_site(testbed.gateway, count, "default", "always", own_keys=True)
        testbed.gateway.start()
        wait_for_tunnels(testbed.gateway, count)
        with responder.router() as router:
            return responder.agent.status()["peak_heap"], router.read_json("esp.peak_heap")


def without_clear_and_seal(installation, folder):
    for part in ("bin", "lib"):
        shutil.copytree(installation.prefix / part, folder / part)
    (folder / "venv").symlink_to(installation.prefix / "venv")
    for image in (installation.prefix / "meson/test/bench").glob("ike.*.signed.so"):
        shutil.copy(image, folder / "lib/enclavegw")
    return Installation(folder)


def set_up(installation, report):
    backends, rows = [name for name in ("soft", "sgx-sim") if not installation.why_not(name)], {}
    for group, count in (("x25519", 500), (HYBRID, 500), ("modp3072", 200)):
        if group == HYBRID and not find_strongswan6(installation):
            report.skip(f"tunnels with {group}", "strongSwan 6 is not unpacked")
            continue
        report.progress(f"tunnels with {group}")
        names = ("strongSwan", *backends)
        rates = in_turns({name: partial(measure_rate, installation, name, group, count) for name in names}, 3)
        for name, (rate, ecalls) in rates.items():
            ratio, seconds = rate / rates["strongSwan"][0], measure_time(installation, name, group)
            rows[f"{group}, {name}"] = [rate, ratio, 1000 * seconds, ecalls or ""]
        report.target(f"Tunnels a second over strongSwan's, {group}", rows[f"{group}, soft"][1], least=1.0)
    report.target("ECalls for a tunnel", max(row[3] for name, row in rows.items() if "soft" in name), most=6)
    columns = ["Responder", "Tunnels a second", "Over strongSwan's", "Set-up time, ms", "ECalls for a tunnel"]
    report.table("ike", columns, rows | PAPER_SET_UP)

    steps = json.loads(subprocess.check_output([installation.prefix / "meson/test/bench/ike-steps"]))
    columns = ["Milliseconds for a tunnel", "Paper: native", "Paper: SGX", "Measured, with no enclave"]
    report.table("paper5", columns, {name: [*PAPER_STEPS[name], ours] for name, ours in steps.items()})


def memory(installation, report):
    if reason := installation.why_not("sgx-sim"):
        return report.skip("memory, which needs an enclave's own heap", reason)
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        keeping = without_clear_and_seal(installation, Path(folder))
        for count in (*PAPER_MEMORY, 10_000):
            report.progress(f"memory for {count:,} tunnels")
            ike, esp = measure_memory(installation, count)
            ours = [size / 1e6 for size in (ike, measure_memory(keeping, count)[0], esp)]
            rows[f"{count:,}"] = [*ours, *PAPER_MEMORY.get(count, [""] * 3)]
    names = ["EnclaveIKE, MB", "Without clear-and-seal", "EnclaveESP"]
    report.table("memory", ["Tunnels", *names, "Paper: IKE", "Without", "ESP"], rows)
    for name, column in (("EnclaveIKE", 0), ("EnclaveESP", 2)):
        report.target(f"{name}'s MB at 1,000 tunnels", rows["1,000"][column], most=PAPER_MEMORY[1000][column])
