"""The lab's client network, with a site file for a test to change."""

from enclavegw.processes import stop
from enclavegw.tenant import keys
from enclavegw_lab.client_network import ADMISSION, ClientNetwork
from harness.testbed import toml


def application(program, number, **more):
    return {
        "program": program,
        "subnet": f"10.8.{number}.0/24",
        "reaches": "10.3.0.0/24",
        "token_file": "a.token",
    } | more


def client_tables(public_key, **tenant):
    return {
        "outside": {"interface": "eth0", "address": "198.51.100.1/24"},
        "inside": {"interface": "eth1", "address": "10.1.0.1/24", "gateway": "10.1.0.254"},
        "provisioning": {"address": "198.51.100.2"},
        "tenant.acme": {"public_key": public_key, "max_tunnels": 10, "max_clients": 100} | tenant,
        "clients": {"admission": ADMISSION},
    }


class ClientTestbed(ClientNetwork):
    """`tables` is the tenant's site file, which `provision` and `publish` write anew."""

    def __init__(self, lab, installation, driver, backend, **tenant):
        super().__init__(lab, installation, driver, backend)
        self.tables = client_tables(self.public_key, **tenant)
        self.key = keys.read_tenant_key(self.tenant.folder / "tenant.key")
        for name in "ab":
            keys.create_shared_key(self.tenant.folder / f"{name}.token")

    def start(self, admitting=True, **applications):
        self.tables |= {f"application.{name}": content for name, content in applications.items()}
        self.start_gateway(toml(self.tables))
        self.publish() if any("chain" in one for one in applications.values()) else self.provision()
        if admitting:
            self.start_admission()
        return self

    def firewall_rules(self, text, **more):
        (self.tenant.folder / "edge.rules").write_text(text)
        self.tables["function.edge"] = {"kind": "firewall", "rules": "edge.rules"} | more

    def provision(self):
        return self.as_tenant("provision", toml(self.tables))

    def publish(self, *options):
        return self.as_tenant("publish", toml(self.tables), *options)

    def read(self, handler):
        with self.gateway.router() as router:
            return router.read_json(f"tenant_acme/{handler}")

    def stop_cleanly(self):
        for machine in (self.tenant, self.gateway):
            if hasattr(machine, "process") and machine.process.returncode is None:
                stop(machine.process)
                assert machine.process.returncode == 0, machine.log
                assert not any(word in machine.log for word in ("ended with", "SIGSEGV", "Traceback")), machine.log
