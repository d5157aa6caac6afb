"""The generated graph beside VPP, each on one core between two memif links. The load comes from the other core."""

import os
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import graph
import rig
from esp import GCM, SIZES, rates

from enclavegw.processes import Launch, stop, wait_until
from enclavegw_lab.processes import start_logged
from harness.testbed import OURS, THEIRS

TURNS, PACKETS = 61, 1000
FILLING_SECONDS = 0.003
NO_ESP = "the links alone, with no ESP"
SIDES = ("outside", "inside")
TARGETS = {"64 bytes": 1.0, "IMIX": 1.0, "1420 bytes": 0.9}

VPP_STARTUP = """
unix {{ nodaemon nosyslog runtime-dir {folder} cli-listen {folder}/cli.sock exec {folder}/commands }}
cpu {{ main-core {cpu} }}
memory {{ main-heap-size 512M main-heap-page-size 4K }}
buffers {{ page-size 4K }}
statseg {{ socket-name {folder}/stats.sock }}
plugins {{ plugin default {{ disable }} plugin memif_plugin.so {{ enable }} }}
"""
VPP_LINK = """
create memif socket id {id} filename {socket}
create interface memif id 0 socket-id {id} slave hw-addr 02:00:00:00:00:01 ring-size 1024 {copying}
set interface state memif{id}/0 up
set interface ip address memif{id}/0 {address}/24
ip neighbor memif{id}/0 {neighbour} 02:00:00:00:00:02 static
"""
VPP_SA = "spi 4096 esp crypto-alg aes-gcm-256 use-esn use-anti-replay anti-replay-size 1024"
VPP_TUNNEL = f"""
ipsec sa add 1 {VPP_SA} crypto-key {"01" * 32} salt 0x01010101 tunnel src {THEIRS} dst {OURS} inbound
ipsec sa add 2 {VPP_SA} crypto-key {"02" * 32} salt 0x02020202 tunnel src {OURS} dst {THEIRS}
ipsec itf create instance 0
ipsec tunnel protect ipsec0 sa-in 1 sa-out 2
set interface unnumbered ipsec0 use memif2/0
set interface state ipsec0 up
ip route add 10.128.0.0/9 via ipsec0
"""


def memif(name, socket, role):
    return f"net_memif_{name},socket={socket},socket-abstract=no,rsize=10,role={role}"


def start_vpp(running, sockets, zero_copy):
    """It gets a /dev/shm of its own, for its API's segments."""
    folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="vpp-")))
    ends = zip((1, 2), sockets, (OURS, "10.1.0.1"), (THEIRS, "10.1.0.2"), strict=True)
    links = (
        VPP_LINK.format(
            id=id, socket=socket, address=own, neighbour=other, copying="" if zero_copy else "no-zero-copy"
        )
        for id, socket, own, other in ends
    )
    (folder / "commands").write_text("".join(links) + VPP_TUNNEL)
    (folder / "startup").write_text(VPP_STARTUP.format(folder=folder, cpu=rig.cpus()[0]))
    script = "mount -t tmpfs none /dev/shm && exec vpp -c startup"
    process = start_logged(Launch(["unshare", "-Urnm", "sh", "-c", script], os.environ), folder)
    running.callback(stop, process)
    return process


def start_ours(installation, text, running, sockets):
    """DPDK's memif driver can be zero-copy on only one port of a process that has no huge pages."""
    devices = [memif(side, socket, "client") for side, socket in zip(SIDES, sockets, strict=True)]
    return running.enter_context(rig.start(installation, installation.driver(), text, devices=devices)).process


def beside_vpp(installation, report):
    if not shutil.which("vpp"):
        return report.skip("the graph beside VPP", "VPP is not installed, or `vpp` is not on the PATH")
    if len(set(rig.cpus())) < 2:
        return report.skip("the graph beside VPP", "it needs two cores")
    no_esp = "".join(
        f"FromDPDKPort(net_memif_{one}, POLL true) -> ToDPDKPort(net_memif_{other});"
        for one, other in (SIDES, reversed(SIDES))
    )
    starts = {
        NO_ESP: partial(start_ours, installation, no_esp),
        "enclavegw": partial(start_ours, installation, graph.generated_graph(graph.FREE, GCM, "net_memif")),
        "VPP": partial(start_vpp, zero_copy=False),
        "VPP, with zero-copy links": partial(start_vpp, zero_copy=True),
    }

    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="memif-")))
        names = {label: [f"{side}{number}" for side in SIDES] for number, label in enumerate(starts)}
        devices = [memif(name, folder / name, "server") for pair in names.values() for name in pair]
        load = running.enter_context(
            rig.start(installation, installation.driver(), "load :: MemifLoad", devices=devices, cpu=1)
        )

        def run(label, way, size, count, begin=lambda: None):
            ports = {side.upper(): f"net_memif_{name}" for side, name in zip(SIDES, names[label], strict=True)}
            plan = {"WAY": way, "SUITE": GCM, "SIZE": size, "COUNT": count, "UNCHANGED": int(label == NO_ESP)}
            return rig.run(load.control, undisturbed=2e-6 * count, meanwhile=begin, load=plan | ports)[0]["ns"]

        def carries(label):
            with suppress(RuntimeError):
                return all(run(label, way, 64, 1) for way in graph.WAYS)

        def turn(label, process, size):
            def begin():
                time.sleep(FILLING_SECONDS)
                process.send_signal(signal.SIGCONT)

            times = []
            for way in graph.WAYS:
                times.append(run(label, way, size, PACKETS, begin))
                process.send_signal(signal.SIGSTOP)
            return times

        timers = {}
        for label, start in starts.items():
            process = start(running, [folder / name for name in names[label]])
            running.callback(process.send_signal, signal.SIGCONT)
            wait_until(partial(carries, label), f"{label} to carry packets", timeout=30)
            process.send_signal(signal.SIGSTOP)
            timers |= {(label, size): partial(turn, label, process, size) for size in SIZES.values()}
        report.progress("the graph beside VPP")
        figures = rig.in_turns(timers, TURNS, rig.quiet_time)

    rows = {label: [figures[label, size] for size in SIZES.values()] for label in starts}
    report.table("vpp", ["ns for a packet", *SIZES], rows)
    ratios = dict(zip(SIZES, rates(rows, "enclavegw", "VPP"), strict=True))
    for size, least in TARGETS.items():
        report.target(f"From port to port over VPP, {size}", ratios[size], least=least)
