"""A tenant's own machine, which is outside the cluster and has all its secrets."""

import re
from pathlib import Path

from cluster.programs import WORK, Object, run, start

NODES = "198.51.100.0/24"
TENANT_FILE = """
[kernel]
public_address = "{it.address}"

[provisioning]
address = "{it.address}"

[tenant.{it.name}]
public_key = "{it.public_key}"

[tunnel.{it.name}]
peer = "{it.peer}"
local_subnets = {subnets}
remote_subnets = ["10.2.{it.number}.0/24"]
psk_file = "tunnel.psk"
start = "{start}"
"""


class Tenant:
    """Its gateway initiates, unless it `responds`. Its peer has the address `host` on the remote site."""

    def __init__(self, number: int, peer: str, responds: bool) -> None:
        self.number, self.name, self.peer, self.responds = number, f"t{number:02}", peer, responds
        self.address, self.workload, self.host = (
            f"203.0.113.{number}",
            f"10.96.0.{100 + number}",
            f"10.2.{number}.1",
        )
        self.folder = WORK / self.name
        self.folder.mkdir()
        self.public_key = self.enclavegw("keygen", "tenant.key").strip()
        self.enclavegw("keygen", "--psk", "tunnel.psk")
        # Its selectors cover every Service of the cluster. The operator allows it only one.
        text = TENANT_FILE.format(it=self, subnets=["10.96.0.0/16"], start="respond" if responds else "always")
        (self.folder / "site.toml").write_text(text)

    def enclavegw(self, *arguments: str | Path) -> str:
        return run("enclavegw", *arguments, folder=self.folder)

    @property
    def values(self) -> Object:
        return {"publicKey": self.public_key, "address": self.address, "reaches": [self.workload]}

    def peer_configuration(self) -> str:
        """A gateway that initiates does so from its node's address. One that responds is reached by its Service."""
        self.enclavegw("peer-config", "site.toml", "--out", "peer.conf")
        text = (self.folder / "peer.conf").read_text()
        if not self.responds:
            return re.sub(r"remote_addrs = .*", rf"\g<0>, {NODES}", text)
        # When strongSwan 5.9.8 restarts several Child SAs at once, it can give two of them one reqid.
        text = re.sub(r"start_action = .*", rf"\g<0>\nreqid = {self.number}", text)
        return re.sub(r"dpd_delay = .*", "dpd_delay = 2s", text)

    def keep_provisioned(self, measurements: list[Path]) -> None:
        trusted = [f"--measurements={one}" for one in measurements]
        command = "enclavegw", "provision", "site.toml", "--watch", "--accept-simulated", *trusted
        start(f"tenant-{self.name}", *command, folder=self.folder)

    def secrets(self) -> list[str]:
        """Returns the texts of its pre-shared key and its private key."""
        key = (self.folder / "tenant.key").read_text().splitlines()[-2]
        return [(self.folder / "tunnel.psk").read_text().strip().removeprefix("0x"), key]
