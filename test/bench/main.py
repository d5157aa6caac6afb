"""Runs the benchmarks. A whole run rewrites the figures and plots in docs/. It fails if a target is missed."""

import argparse
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "test"), str(ROOT / "tools")]

# ruff: noqa: E402
import esp
import failover
import graph
import growth
import ids
import ike
import kernel_mode
import large
import network
import plots
import sizing
import sockets
import standby
import tenants
import unmodified
import vpp
from report import Report

import clients
import functions
from enclavegw.installation import Installation

PARTS = {
    "peers": esp.peers,
    "transitions": esp.transitions,
    "relay": esp.relay,
    "sas": esp.many_sas,
    "graph": graph.whole,
    "vpp": vpp.beside_vpp,
    "threads": graph.threads,
    "kernel_threads": kernel_mode.threads,
    "paper": graph.beside_the_paper,
    "kernel": kernel_mode.beside_wireguard,
    "endpoint": kernel_mode.to_an_endpoint,
    "network": network.two_gateways,
    "ike": ike.set_up,
    "failover": failover.longest_gaps,
    "standby": standby.pair,
    "upgrade": standby.upgrades,
    "memory": ike.memory,
    "tenants": tenants.tenants,
    "functions": functions.all_parts,
    "ids": ids.beside_suricata,
    "sockets": sockets.beside_the_kernel,
    "unmodified": unmodified.beside_the_kernel,
    "clients": clients.crowd,
    "growth": growth.tenfold,
    "large": large.stays_quick,
    "sizing": sizing.guide,
}


def describe_machine(installation):
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = cpu["flags"].split()
    features = [name for name in ("AVX2", "AVX512F", "VAES", "SHA_NI") if name.lower() in flags]
    dpdk = subprocess.run(["pkg-config", "--modversion", "libdpdk"], capture_output=True, text=True).stdout.strip()
    library = re.search(r'IMB_VERSION_STR "(.*)"', Path("/usr/include/intel-ipsec-mb.h").read_text())[1]
    sgx = "without" if installation.why_not("sgx") else "with"
    return (
        f"{len(os.sched_getaffinity(0))} {'virtual ' * ('hypervisor' in flags)}cores of an {cpu['model name']}"
        f" (family {cpu['cpu family']}; {', '.join(features)}), {sgx} SGX.\n"
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, DPDK {dpdk}, the multi-buffer library {library},"
        f" on {installation.driver().name}."
    )


def main():
    parser = argparse.ArgumentParser(prog="make bench PARTS=...", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"only print these, of: {' '.join(PARTS)}")
    chosen = parser.parse_args().parts
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; expected some of: {' '.join(PARTS)}")

    installation = Installation.find()
    report = Report(describe_machine(installation))
    print(
        f"{report.machine}\nsoft and sgx-sim are not SGX hardware, and their times say nothing of it.", flush=True
    )
    for number, part in enumerate(chosen or PARTS, 1):
        report.progress(f"part {number} of {len(chosen or PARTS)}: {part}")
        PARTS[part](installation, report)
    met = report.conclude()
    if not chosen:
        report.write(ROOT / "docs")
        plots.draw(report.tables, ROOT / "docs")
        report.progress("wrote docs/performance.json, the tables of docs/performance.md, and its plots")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
