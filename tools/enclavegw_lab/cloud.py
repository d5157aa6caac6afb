"""A strongSwan site, a cloud with a gateway and a tenant's VMs, and the tenant's own machine."""

import os
import shlex

from enclavegw import Failure
from enclavegw.installation import Driver, Installation
from enclavegw_demos.steps import quote, say, step
from enclavegw_demos.strongswan import FAR_HOST, TUNNEL, swanctl_conf
from enclavegw_lab.charon import Charon
from enclavegw_lab.machines import Gateway, Machine, Server
from enclavegw_lab.namespaces import Lab, Namespace

TOPOLOGY = """\
10.2.0.2 -- strongSwan == gateway 198.51.100.1, 10.1.0.1 == switch == vm1 10.1.0.11, vm2 10.1.0.12, vm3 10.1.0.13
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


def has_programs(installation: Installation) -> bool:
    return (installation.images / "programs/httpd.soft.so").exists()


def require_programs(installation: Installation) -> None:
    if not has_programs(installation):
        raise Failure("this build is without lwIP, and so without programs for an enclave; `make` says why")


def conclude(backend: str) -> None:
    print("\nThe demo passed.")
    if backend != "sgx":
        print(f"Backend {backend} is a simulation: the host could have read the enclaves' own memory.")


class Cloud:
    def __init__(self, lab: Lab, installation: Installation, driver: Driver, backend: str, vms: int = 2) -> None:
        self.lab, self.installation, self.driver, self.backend = lab, installation, driver, backend
        middle, self.peer, self.switch = lab.namespace(), lab.namespace(), lab.namespace()
        lab.link(middle, "eth0", self.peer, "eth0")
        self.peer.run("ip address add 198.51.100.7/24 dev eth0")
        self.peer.run("ip link set lo up")
        self.peer.run(f"ip address add {FAR_HOST}/32 dev lo")
        self.switch.add_switch("10.1.0.200/24")
        self._plug(middle, "eth1", "gateway")
        self._plug(middle, "eth2", "management")
        middle.run("ip address add 10.1.0.2/24 dev eth2")
        middle.run("ip link set eth1 arp off")  # the kernel is not to answer there for its own address

        self.gateway = lab.enter_context(Gateway(installation, middle, driver, backend))
        self.tenant = lab.enter_context(Machine(installation, self.switch))
        self.vms: dict[str, Server] = {}
        for number in range(1, vms + 1):
            self.add_vm(f"vm{number}")

    def add_vm(self, name: str) -> Server:
        namespace = self.lab.namespace()
        self._plug(namespace, "eth0", name)
        namespace.run(f"ip address add {self.address(name)}/24 dev eth0")
        self.vms[name] = self.lab.enter_context(Server(self.installation, namespace, self.driver, self.backend))
        return self.vms[name]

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

    def set_up(self, sample: str, more: str = "") -> str:
        """Starts all but the tenant's part, and returns the sample site file with its key in it, and more."""
        step("The tenant makes its keys, and gives the operator the public one")
        tenant = self.tenant
        public_key = tenant.enclavegw("keygen", "tenant.key").strip()
        tenant.enclavegw("keygen", "--psk", f"{TUNNEL}.psk")
        say(public_key)
        operators, site = (
            (self.installation.configs / name).read_text().replace("ed25519:" + "0" * 64, public_key)
            for name in ("operator.toml", sample)
        )
        site += more
        self.start_charon(swanctl_conf((tenant.folder / f"{TUNNEL}.psk").read_text().strip()))

        step(f"Running `up` on the gateway and `endpoint` on each VM, on {self.driver.name}; `up` gets no secret")
        (self.gateway.folder / "site.toml").write_text(operators)
        self.gateway.serve("up", "site.toml")
        quote(self.gateway.log)
        for name, vm in self.vms.items():
            (vm.folder / "site.toml").write_text(site)
            tenant.enclavegw("keygen", "--psk", f"{name}.token")
            vm.write_secret(f"{name}.token", (tenant.folder / f"{name}.token").read_bytes())
            vm.serve("endpoint", "site.toml", name)
        return site
