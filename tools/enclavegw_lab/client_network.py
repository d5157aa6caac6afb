"""A lab with clients and the tenant on the gateway's outside, and an intranet behind a firewall on its inside."""

import re
import subprocess
from pathlib import Path
from typing import Any

from enclavegw.installation import Driver, Installation
from enclavegw_lab.cloud import trust_options
from enclavegw_lab.machines import Gateway, Machine, Server
from enclavegw_lab.namespaces import Lab, Namespace

TOPOLOGY = """\
clients 198.51.100.21... == switch == gateway 198.51.100.1, 10.1.0.1 -- nftables -- office 10.3.0.80
the tenant 198.51.100.200 -- switch -- provisioning at 198.51.100.2"""
INTRANET, ADMISSION = "10.3.0.80", "198.51.100.200"


class Client(Server):
    options: list[str]

    def start(self, *arguments: str) -> "Client":
        self.serve("client", *self.options, *arguments)
        self.await_log("up, at", "the client's lease")
        return self

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs the client until its program ends."""
        return self.attempt("client", *self.options, *self.run_options, *arguments)

    def state(self) -> Any:
        with self.router() as router:
            return router.read_json("client.state")

    @property
    def address(self) -> str:
        return str(re.findall(r"up, at ([\d.]+)", self.log)[-1])

    @property
    def key_log(self) -> Path:
        return Path(re.findall(r"SSLKEYLOGFILE=(.+)", self.log)[-1])

    def packets_seen_by(self, stage: str) -> int:
        with self.router() as router:
            return int(router.read_json(f"{stage}.count") + router.read_json(f"{stage}.drops"))


class ClientNetwork:
    def __init__(self, lab: Lab, installation: Installation, driver: Driver, backend: str) -> None:
        self.lab, self.installation, self.driver, self.backend = lab, installation, driver, backend
        gateway_namespace, self.switch, self.firewall, self.intranet = (lab.namespace() for _ in range(4))
        self.switch.add_switch(f"{ADMISSION}/24")
        self.switch.attach(gateway_namespace, "eth0", "gateway")
        self.switch.attach(gateway_namespace, "eth2", "management")
        gateway_namespace.run("ip address add 198.51.100.2/24 dev eth2")
        gateway_namespace.run("ip link set eth0 arp off")  # the kernel is not to answer there for its own address
        lab.link(gateway_namespace, "eth1", self.firewall, "eth0")
        lab.link(self.firewall, "eth1", self.intranet, "eth0")
        self.firewall.run("ip address add 10.1.0.254/24 dev eth0")
        self.firewall.run("ip address add 10.3.0.1/24 dev eth1")
        self.firewall.run("ip route add 10.8.0.0/16 via 10.1.0.1")
        self.firewall.run("sysctl --quiet net.ipv4.ip_forward=1")
        self.intranet.run(f"ip address add {INTRANET}/24 dev eth0")
        self.intranet.run("ip route add default via 10.3.0.1")

        self.gateway = lab.enter_context(Gateway(installation, gateway_namespace, driver, backend))
        self.tenant = lab.enter_context(Machine(installation, self.switch))
        self.public_key = self.tenant.enclavegw("keygen", "tenant.key").strip()
        self.ports: list[str] = []
        self.trust = trust_options(backend)

    def machine(self) -> Namespace:
        namespace = self.lab.namespace()
        self.ports.append(f"machine{len(self.ports) + 1}")
        self.switch.attach(namespace, "eth0", self.ports[-1])
        namespace.run(f"ip address add 198.51.100.{20 + len(self.ports)}/24 dev eth0")
        return namespace

    def client(self, namespace: Namespace, token: str | None, backend: str | None = None) -> Client:
        """Returns a client that is not running yet. It gets a copy of the tenant's file named `token`."""
        client = self.lab.enter_context(Client(self.installation, namespace, self.driver, backend or self.backend))
        client.options = ["--admission", ADMISSION, "--tenant", self.public_key]
        if token:
            client.write_secret("token", (self.tenant.folder / token).read_bytes())
            client.options += ["--token", "token"]
        return client

    def start_gateway(self, site: str) -> None:
        (self.gateway.folder / "site.toml").write_text(site.partition("[clients]")[0])
        self.gateway.serve("up", "site.toml")

    def as_tenant(self, command: str, site: str, *options: str) -> str:
        (self.tenant.folder / "site.toml").write_text(site)
        return self.tenant.enclavegw(command, "site.toml", *self.trust, *options)

    def start_admission(self) -> None:
        self.tenant.launch("admit", "site.toml", *self.trust)
        self.tenant.await_log("admitting", "`enclavegw admit` to start")

    def leases(self) -> dict[str, Any]:
        """Returns the clients' leases, by address."""
        return {one["address"]: one for one in self.gateway.agent.request("status", tenant="acme")["clients"]}
