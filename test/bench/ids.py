"""The IDS beside Suricata: how many published rules load, whether the two raise the same alerts, and how fast."""

import os
import re
import struct
import tempfile
import time
from pathlib import Path
from statistics import median

import workloads
import yaml
from scapy.all import IP, IPv6, Loopback, PcapReader, bind_layers, load_contrib

from enclavegw import Failure, rules
from functions import COMMUNITY
from harness import suricata
from harness.graphs import PACKAGE, RAW_IP, Click, write_pcap

VERIFY = "ENCLAVEGW_SURICATA_VERIFY"
RULE_FILES = {  # each with the share of it that is to load
    "Snort's community rules": (COMMUNITY, 0.9),
    "Emerging Threats for Snort": ("ENCLAVEGW_ET_SNORT_RULES", 0.97),
    "Emerging Threats for Suricata": ("ENCLAVEGW_ET_SURICATA_RULES", 0.93),
}
SURICATA_VERSION = [7, 0, 10]
CLIENTS, CONNECTIONS, TURNS = "10.128.0.0/9", 8192, 3


def ordinary_cases(folder):
    """The tests at the top level that are for this Suricata, and have one capture and one file of rules.
    Their own settings are not used."""
    for description in sorted(Path(folder, "tests").glob("*/test.yaml")):
        case, test = description.parent, yaml.safe_load(description.read_text()) or {}
        rule_files = list(case.glob("*.rules"))
        named = test.get("pcap")
        captures = [case / named] if isinstance(named, str) else list(case.glob("*.pcap*"))
        needed = str((test.get("requires") or {}).get("min-version", 0))
        if (
            [*map(int, needed.split("."))] <= SURICATA_VERSION
            and len(rule_files) == len(captures) == 1
            and captures[0].exists()
        ):
            yield case.name, rule_files[0], captures[0]


def with_bare_ip(capture, path):
    """The IDS takes IP packets, so the link layers go."""
    load_contrib("nsh")
    load_contrib("chdlc")
    bind_layers(Loopback, IPv6, type=30)  # as macOS has it
    with PcapReader(str(capture)) as reader, path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, RAW_IP))
        for frame in reader:
            packet = next((layer for layer in frame.iterpayloads() if isinstance(layer, IP | IPv6)), None)
            if packet is not None:
                data, stamp = packet.original[:65535], divmod(int(frame.time * 10**6), 10**6)
                file.write(struct.pack("<IIII", *stamp, len(data), len(data)) + data)
    return path


def agreement(installation, report, peer, folder):
    """A test counts if both engines load all of its rules."""
    if not os.environ.get(VERIFY):
        return report.skip("Agreement with Suricata", f"{VERIFY} does not name a clone of suricata-verify")
    report.progress("suricata-verify")
    click, compared, differing = Click(installation.driver(), "soft", folder), 0, {}
    for name, rule_file, capture in ordinary_cases(os.environ[VERIFY]):
        try:
            compiled = suricata.compile_as_suricata(rule_file, folder)
        except Failure:
            continue
        theirs = peer.alerts(rule_file, capture, folder) if compiled.count and not compiled.skipped else None
        if theirs is None:
            continue
        signed = suricata.sign(compiled, folder / "signed")
        ours = suricata.our_alerts(click, signed, with_bare_ip(capture, folder / "bare.pcap"))
        compared += 1
        if ours != theirs:
            differing[name] = [len(ours - theirs), len(theirs - ours)]
    rows = differing | {f"The other {compared - len(differing)} of {compared}": [0, 0]}
    report.table("agreement", ["suricata-verify's test", "Alerts only here", "Only in Suricata"], rows)
    report.target(
        "IDS: share of suricata-verify's tests with the same alerts", 1 - len(differing) / compared, least=0.95
    )


def our_seconds(click, signed, capture):
    began = time.monotonic()
    click.read(f"{PACKAGE}FromDump({capture}, STOP true) -> it :: EnclaveIDS({signed}) -> Discard", ["it.count"])
    return time.monotonic() - began


def speeds(installation, report, peer, folder):
    """Both read one capture file. Suricata reports its own time, which leaves out the loading of its rules; from
    ours, the time for a capture of one packet is taken away."""
    packets, click, rows = workloads.web(CONNECTIONS), Click(installation.driver(), "soft", folder), {}
    write_pcap(capture := folder / "web.pcap", packets)
    write_pcap(one_packet := folder / "one.pcap", packets[:1])
    gigabits = 8 * sum(map(len, packets)) / 1e9
    for label, (variable, least) in RULE_FILES.items():
        if not os.environ.get(variable):
            report.skip(f"The IDS with {label}", f"{variable} does not name a file of those rules")
            continue
        report.progress(label)
        path = Path(os.environ[variable])
        compiled = rules.compile_file(path, "ids", suricata.VARIABLES | {"HOME_NET": CLIENTS})[1]
        signed, total = suricata.sign(compiled, folder / "signed"), compiled.count + len(compiled.skipped)
        loading, whole = (
            median(our_seconds(click, signed, one) for _ in range(TURNS)) for one in (one_packet, capture)
        )
        rows[label] = [total, compiled.count, gigabits / (whole - loading), None]
        report.target(f"IDS: share that loads of {label}", compiled.count / total, least=least)
        if variable != COMMUNITY:  # Suricata does not read Snort 3's language
            said = peer.run(path, capture, folder, f"vars.address-groups.HOME_NET={CLIENTS}")
            rows[label][3] = gigabits / float(re.search(r"time elapsed ([\d.]+)s", said)[1])
            report.target(f"IDS: rate over Suricata's, with {label}", rows[label][2] / rows[label][3], least=1)
    if rows:
        report.table("ids", ["Rules", "In the file", "Loaded", "Gbit/s", "Suricata's Gbit/s"], rows)


def beside_suricata(installation, report):
    if not (peer := suricata.Suricata.find(installation)):
        return report.skip("The IDS beside Suricata", "Suricata is not unpacked")
    with tempfile.TemporaryDirectory() as folder:
        speeds(installation, report, peer, Path(folder))
        agreement(installation, report, peer, Path(folder))
