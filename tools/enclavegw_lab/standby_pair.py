"""Two gateway machines with keepalived, between a host's link and a peer's."""

import os
import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from enclavegw.installation import Driver, Installation
from enclavegw.processes import Launch, stop, wait_until
from enclavegw_lab.machines import Gateway
from enclavegw_lab.namespaces import Lab, Namespace
from enclavegw_lab.processes import find_or_unpack, start_logged
from enclavegw_lab.site_to_site import FAR_HOST

TOPOLOGY = """\
                        +-- first   10.1.0.3, 198.51.100.3 --+
host 10.1.0.2 -- switch |   shared  10.1.0.1, 198.51.100.1   | switch -- peer 198.51.100.7 -- 10.2.0.2
                        +-- second  10.1.0.4, 198.51.100.4 --+"""
MACHINES = ("10.1.0.3", "10.1.0.4")


class Keepalived(ExitStack):
    """It runs on the configuration that `enclavegw keepalived` writes for the gateway's site file."""

    def __init__(self, gateway: Gateway) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="keepalived-")))
        self.configuration = self.folder / "keepalived.conf"
        gateway.enclavegw("keepalived", "--out", str(self.configuration))
        program = find_or_unpack(gateway.installation, "keepalived", "/usr/sbin/keepalived", self.folder)
        files = {"use-file": "keepalived.conf", "pid": "main.pid", "vrrp_pid": "vrrp.pid"}
        options = ["--dont-fork", "--log-console", "--no-syslog", "--vrrp", "--dont-respawn"]
        command = [str(program), *options, *(f"--{key}={self.folder / name}" for key, name in files.items())]
        self.process = start_logged(Launch(command, os.environ), self.folder, gateway.namespace.wrapper)
        self.callback(stop, self.process)

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")


class StandbyPair:
    """The switches are in a namespace each. `inside` has the address 10.1.0.200, and `outside` 198.51.100.254."""

    def __init__(self, lab: Lab, installation: Installation, driver: Driver, backend: str) -> None:
        self.lab, self.keepalived = lab, dict[Gateway, Keepalived]()
        self.host, self.peer, self.inside, self.outside = (lab.namespace() for _ in range(4))
        self.inside.add_switch("10.1.0.200/24")
        self.outside.add_switch("198.51.100.254/24")
        self.inside.attach(self.host, "eth0", "host")
        self.outside.attach(self.peer, "eth0", "peer")
        self.host.ip("address add 10.1.0.2/24 dev eth0", "route add default via 10.1.0.1")
        self.peer.ip("link set lo up", f"address add {FAR_HOST}/32 dev lo", "address add 198.51.100.7/24 dev eth0")
        self.gateways = [
            lab.enter_context(Gateway(installation, self._machine(one), driver, backend)) for one in (0, 1)
        ]

    def _machine(self, index: int) -> Namespace:
        machine = self.lab.namespace()
        self.outside.attach(machine, "eth0", f"machine{index}")
        self.inside.attach(machine, "eth1", f"machine{index}")
        machine.ip(
            "link set lo up",
            f"address add 198.51.100.{3 + index}/24 dev eth0",
            f"address add {MACHINES[index]}/24 dev eth1",
            "route add default via 198.51.100.254",
        )
        return machine

    def start(self, gateway: Gateway) -> None:
        gateway.serve("up", "site.toml")
        self.keepalived[gateway] = self.lab.enter_context(Keepalived(gateway))

    def active(self) -> list[Gateway]:
        found = []
        for gateway in self.gateways:
            with suppress(OSError):
                found += [gateway] if gateway.agent.request("role")["role"] == "active" else []
        return found

    def await_roles(self) -> tuple[Gateway, Gateway]:
        """Returns the active machine and the standby, once the standby is ready to take over."""

        def ready(gateway: Gateway) -> bool:
            return self.keepalived[gateway].log.rpartition("Entering ")[2].startswith(("BACKUP", "MASTER"))

        wait_until(lambda: all(map(ready, self.gateways)) and len(self.active()) == 1, "one active machine")
        (active,) = self.active()
        return active, self.gateways[self.gateways[0] is active]

    def set_cables(self, gateway: Gateway, plugged: bool) -> None:
        for switch in (self.inside, self.outside):
            switch.ip(f"link set machine{self.gateways.index(gateway)} {'up' if plugged else 'down'}")

    def cut_power(self, gateway: Gateway) -> None:
        """The machine says nothing more, to the other one or to a peer."""
        self.set_cables(gateway, plugged=False)
        os.kill(gateway.process.pid, signal.SIGKILL)
        self.keepalived.pop(gateway).process.terminate()
