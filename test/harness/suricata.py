"""Suricata and the IDS, each run over a capture file with the same rules."""

import json
import os
import subprocess
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import rules
from enclavegw.processes import TIED_TO_PARENT
from enclavegw.tenant.rule_set import FIRST_SCOPE, Rules
from harness.graphs import PACKAGE

# Those of Suricata's own configuration, where they differ from the IDS's defaults.
VARIABLES = {
    "HOME_NET": "[192.168.0.0/16,10.0.0.0/8,172.16.0.0/12]",
    "EXTERNAL_NET": "!$HOME_NET",
    "AIM_SERVERS": "$EXTERNAL_NET",
    "HTTP_PORTS": "80",
    "ORACLE_PORTS": "1521",
    "FTP_PORTS": "21",
}
ANOMALY = 9000


def findings(lines):
    """Which rule has fired on which flow. The two engines count a flow's repeated matches differently."""
    return {
        (
            event["alert"]["signature_id"],
            frozenset((ip_address(event[f"{end}_ip"]), event.get(f"{end}_port", 0)) for end in ("src", "dest")),
        )
        for event in map(json.loads, lines)
        if "alert" in event and event["alert"]["gid"] != ANOMALY and event.get("src_ip")
    }


@dataclass(frozen=True)
class Suricata:
    root: Path

    @classmethod
    def find(cls, installation):
        root = installation.prefix / "suricata"
        return cls(root) if (root / "usr/bin/suricata").exists() else None

    def run(self, rule_file, capture, folder, *settings):
        """One thread, no checksums, and flows picked up in mid-stream as the IDS picks them up. It logs only
        alerts. Returns what it has printed."""
        etc = self.root / "etc/suricata"
        (folder / "suricata.yaml").write_text(
            f"%YAML 1.1\n---\ninclude: {etc}/suricata.yaml\n"
            "outputs: [{eve-log: {enabled: yes, filetype: regular, filename: eve.json, types: [alert]}}]\n"
            "logging: {default-log-level: info, outputs: [{console: {enabled: yes}}]}\n"
            "unix-command: {enabled: no}\nstats: {enabled: no}\npacket-alert-max: 255\n"
            f"classification-file: {etc}/classification.config\nreference-config-file: {etc}/reference.config\n"
            f"threshold-file: {etc}/threshold.config\n"
        )
        (folder / "eve.json").write_text("")
        chosen = [word for one in ("stream.midstream=true", *settings) for word in ("--set", one)]
        options = ["-c", folder / "suricata.yaml", "-S", rule_file, "-r", capture, "-l", folder, "-k", "none"]
        result = subprocess.run(
            [*TIED_TO_PARENT, self.root / "usr/bin/suricata", *options, "--runmode", "single", *chosen],
            env=os.environ | {"LD_LIBRARY_PATH": f"{self.root}/usr/lib/x86_64-linux-gnu:{self.root}/usr/lib"},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=900,
        )
        return result.stdout + result.stderr

    def alerts(self, rule_file, capture, folder):
        """None unless it loads every rule. Like the IDS, it reads one-sided flows and bodies of any length."""
        unlimited = (
            f"app-layer.protocols.http.libhtp.default-config.{one}-body-limit=0" for one in ("request", "response")
        )
        said = self.run(rule_file, capture, folder, "stream.async-oneside=true", *unlimited)
        return findings((folder / "eve.json").read_text().splitlines()) if ", 0 rules failed" in said else None


def compile_as_suricata(rule_file, folder):
    """With the settings that Suricata is run with."""
    (folder / "all.rules").write_text(
        f"config language: suricata\nconfig checksum_mode: none\ninclude {rule_file}\n"
    )
    return rules.compile_file(folder / "all.rules", "ids", VARIABLES)[1]


def sign(compiled, path):
    key = Ed25519PrivateKey.generate()
    path.write_bytes(Rules.of(key, "ids rules", compiled.body, FIRST_SCOPE).stored(key, 1, [], False))
    return path


def our_alerts(click, signed, capture):
    """The capture has bare IP packets."""
    graph = f"{PACKAGE}FromDump({capture}, STOP true) -> it :: EnclaveIDS({signed}, CAPTURE_TIME true) -> Discard"
    return findings(click.read(graph, ["it.alerts"])["it.alerts"].splitlines())
