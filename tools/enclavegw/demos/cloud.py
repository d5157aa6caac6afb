"""A strongSwan site, a cloud with a gateway and a tenant's VMs, and the tenant's own machine."""

import os
import shlex

from enclavegw import Failure
from enclavegw.demos.charon import Charon
from enclavegw.demos.gateway import Gateway, Machine, Server
from enclavegw.demos.strongswan import FAR_HOST
from enclavegw.installation import Driver, Installation
from enclavegw.lab import Lab, Namespace

TOPOLOGY = """\
10.2.0.2 -- strongSwan == gateway 198.51.100.1, 10.1.0.1 == switch == vm1 10.1.0.11, vm2 10.1.0.12
                          provisioning at 10.1.0.2 -------- switch -- the tenant's machine, 10.1.0.200"""


def trust_options(backend: str) -> list[str]:
    """For `provision`. A lab has no way out to fetch collateral, so on hardware it must be given."""
    if backend != "sgx":
        return ["--accept-simulated"]
    if options := shlex.split(os.environ.get("ENCLAVEGW_QUOTE_OPTIONS", "")):
        return options
    raise Failure(
        "on backend sgx, set ENCLAVEGW_QUOTE_OPTIONS to '--collateral /PATH/FILE', and any --accept-status"
    )


class Cloud:
    def __init__(self, lab: Lab, installation: Installation, driver: Driver, backend: str, vms: int = 2) -> None:
        self.lab, self.installation = lab, installation
        middle, self.peer, self.switch = lab.namespace(), lab.namespace(), lab.namespace()
        lab.link(middle, "eth0", self.peer, "eth0")
        self.peer.run("ip address add 198.51.100.7/24 dev eth0")
        self.peer.run("ip link set lo up")
        self.peer.run(f"ip address add {FAR_HOST}/32 dev lo")
        self.switch.run("ip link add switch up type bridge")
        self.switch.run("ip address add 10.1.0.200/24 dev switch")
        self.switch.run("ethtool --offload switch tx off")
        self._plug(middle, "eth1", "gateway")
        self._plug(middle, "eth2", "management")
        middle.run("ip address add 10.1.0.2/24 dev eth2")
        middle.run("ip link set eth1 arp off")  # the kernel is not to answer there for its own address

        self.gateway = lab.enter_context(Gateway(installation, middle, driver, backend))
        self.tenant = lab.enter_context(Machine(installation, self.switch))
        self.vms: dict[str, Server] = {}
        for number in range(1, vms + 1):
            name, namespace = f"vm{number}", lab.namespace()
            self._plug(namespace, "eth0", name)
            namespace.run(f"ip address add {self.address(name)}/24 dev eth0")
            self.vms[name] = lab.enter_context(Server(installation, namespace, driver, backend))

    def _plug(self, namespace: Namespace, interface: str, port: str) -> None:
        self.lab.link(namespace, interface, self.switch, port)
        self.switch.run(f"ip link set {port} master switch")

    @staticmethod
    def address(vm: str) -> str:
        return f"10.1.0.{10 + int(vm.removeprefix('vm'))}"

    def links(self) -> list[tuple[Namespace, str]]:
        """Every link in the cloud, and the one into it."""
        return [(self.peer, "eth0"), *((self.switch, port) for port in ("gateway", "management", *self.vms))]

    def start_charon(self, swanctl_conf: str) -> Charon:
        charon = self.lab.enter_context(Charon(self.installation, self.peer))
        charon.configure(swanctl_conf)
        charon.start()
        return charon
