"""The IKE daemons that run in the guest, one at a time. `esp` is in strongSwan's words; None is the default."""

from harness.testbed import KEY, OURS, THEIRS, connection, swanctl_text
from kernel.initramfs import PLUGINS


class Daemon:
    def __init__(self, guest):
        self._guest = guest

    def _launch(self, command, ready):
        self._guest.run(f"{command} >/tmp/log 2>&1 & echo $! >/tmp/pid")
        self._guest.run(f"timeout 60 sh -c 'until {ready}; do sleep 0.1; done' || ! cat /tmp/log")

    def kill(self):
        """Leaves the guest as the next case expects it, whose gateway has another Ethernet address."""
        self._guest.run("pid=$(cat /tmp/pid); kill -KILL $pid; while [ -e /proc/$pid/fd/1 ]; do sleep 0.05; done")
        self._guest.run("rm -f /run/charon.* /run/pluto/*")
        self._guest.run("/bin/ip xfrm state flush && /bin/ip xfrm policy flush && /bin/ip neigh flush dev eth0")

    @property
    def log(self):
        return self._guest.run("cat /tmp/log")


class Strongswan(Daemon):
    def start(self, esp):
        log = {"stderr": {"default": 1, "time_format": "%T"}}
        settings = {
            "charon": {"load": PLUGINS, "install_routes": "no", "filelog": log},
            "swanctl": {"load": "nonce"},
        }
        connections = connection(child={"esp_proposals": esp or "default"})
        self._guest.write("/etc/strongswan.conf", swanctl_text(settings))
        self._guest.write(
            "/etc/swanctl/swanctl.conf",
            swanctl_text({"connections": connections, "secrets": {"ike": {"secret": f'"{KEY}"'}}}),
        )
        self._launch("charon", ready="[ -e /run/charon.vici ]")
        self._guest.run("swanctl --load-all")

    def initiate(self):
        self._guest.run("swanctl --initiate --child t --timeout 60")

    def rekey(self, sa):
        self._guest.run(f"swanctl --rekey --{sa} t")


class Libreswan(Daemon):
    PROGRAMS = "/usr/libexec/ipsec"
    connection = "t"

    def start(self, esp):
        keys = {
            "left": THEIRS,
            "right": OURS,
            "leftsubnet": "10.2.0.0/16",
            "rightsubnet": "10.1.0.0/24",
            "authby": "secret",
            "leftupdown": "%disabled",
        }
        if esp:
            suite, _, esn = esp.rpartition("-")
            keys["esp"] = {
                "aes256gcm16": "aes_gcm256",
                "chacha20poly1305": "chacha20_poly1305",
                "aes256-sha256": "aes256-sha2_256",
            }[suite]
            keys["esn"] = "yes" if esn == "esn" else "no"
            keys["pfs"] = "no"  # as strongSwan and the site file read a suite that names no group
        conf = "conn t\n" + "".join(f" {key}={value}\n" for key, value in keys.items())
        self.start_on(conf, f'{THEIRS} {OURS} : PSK "{KEY}"\n')
        self._guest.run(f"{self.PROGRAMS}/addconn t")

    def start_on(self, conf, secrets):
        self._guest.write("/etc/ipsec.conf", conf)
        self._guest.write("/etc/ipsec.secrets", secrets)
        self._guest.run("[ -d /tmp/nss ] || { mkdir /tmp/nss && certutil -N -d sql:/tmp/nss --empty-password; }")
        self._launch(
            f"{self.PROGRAMS}/pluto --nofork --stderrlog --nssdir /tmp/nss --no-dnssec",
            ready='grep -q "loading secrets" /tmp/log',
        )

    def initiate(self):
        self._guest.run(f"timeout 60 {self.PROGRAMS}/whack --name {self.connection} --initiate")

    def rekey(self, sa):
        kind = "ike" if sa == "ike" else "ipsec"
        self._guest.run(f"{self.PROGRAMS}/whack --name {self.connection} --rekey-{kind} --asynchronous")


PEERS = {"strongswan": Strongswan, "libreswan": Libreswan}
