"""The lab's cloud, with site files for a test to change."""

from enclavegw import Failure, values
from enclavegw.processes import stop, wait_until
from enclavegw.tenant import keys
from enclavegw_lab.cloud import Cloud, trust_options
from enclavegw_lab.site_to_site import FAR_HOST
from harness.testbed import INSIDE, KEY, OURS, TUNNEL, Echo, connection, swanctl_text, toml

PORT = ("10.1.0.2", 7500)
OPERATORS_TABLES = ("kernel", "provisioning", "tenant.")


def operator_tables(**tenants):
    return {
        "outside": {"interface": "eth0", "address": f"{OURS}/24"},
        "inside": INSIDE,
        "provisioning": {"address": PORT[0]},
    } | {f"tenant.{name}": content for name, content in tenants.items()}


def in_gateway(name, tables):
    """An operator's tables, as a tenant's file with several gateways has them."""
    return {f"gateway.{name}.{table}": content for table, content in tables.items()}


class CloudTestbed(Cloud):
    """`tables` is the tenant's site file, which `provision` writes anew."""

    def __init__(self, lab, installation, driver, backend, vms):
        super().__init__(lab, installation, driver, backend, vms)
        self.charon = None
        self.key = keys.create_tenant_key(self.tenant.folder / "tenant.key")
        self.public_key = keys.raw(self.key.public_key())
        self.tables = operator_tables(
            acme={"public_key": values.spell_public_key(self.public_key), "max_functions": 16}
        )
        (self.gateway.folder / "site.toml").write_text(toml(self.tables))
        self.tunnel = self.tables["tunnel.t"] = dict(TUNNEL)
        self.tenant.write_secret("key", KEY.encode())
        for name, vm in self.vms.items():
            self.tables[f"endpoint.{name}"] = {"address": self.address(name), "token_file": name}
            keys.create_shared_key(self.tenant.folder / name)
            vm.write_secret(name, (self.tenant.folder / name).read_bytes())

    def operators_file(self):
        return toml(operator_tables(acme=self.tables["tenant.acme"]))

    def join(self):
        """Does nothing, since the peer is linked from the start. `Wire` calls this."""

    def start(self, **tunnel):
        self.tunnel |= tunnel
        self.gateway.serve("up", "site.toml")
        for name in self.vms:
            self.start_endpoint(name)

    def start_endpoint(self, name):
        (self.vms[name].folder / "site.toml").write_text(toml(self.tables))
        self.vms[name].serve("endpoint", "site.toml", name)

    def start_peer(self, connections=None):
        text = swanctl_text(
            {"connections": connections or connection(), "secrets": {"ike": {"secret": f'"{KEY}"'}}}
        )
        self.charon = self.start_charon(text)

    def connect(self, **tunnel):
        self.start_peer()
        self.start(**tunnel)
        self.provision()
        self.wait_up()

    def provision_command(self):
        (self.tenant.folder / "site.toml").write_text(toml(self.tables))
        return ["provision", "site.toml", *trust_options(self.backend)]

    def provision(self, *options):
        return self.tenant.enclavegw(*self.provision_command(), *options)

    def ask(self, command, *options):
        """Runs another of the tenant's commands, on the site file as it was last written."""
        return self.tenant.enclavegw(command, "site.toml", *trust_options(self.backend), *options)

    def refusal(self, *command):
        result = self.tenant.attempt(*(command or self.provision_command()))
        assert result.returncode == 1 and "Traceback" not in result.stderr, result.stdout + result.stderr
        return result.stderr

    def status(self):
        return self.gateway.agent.request("status", tenant="acme")

    def read(self, handler):
        with self.gateway.router() as router:
            return router.read_json(handler)

    def children(self, tunnel="t"):
        return [child["spi"] for sa in self.status()["tunnels"][tunnel]["ike_sas"] for child in sa["children"]]

    def wait_up(self):
        def up():
            status = self.status()
            hops = [spi for endpoint in status["endpoints"].values() for spi in endpoint["hops"].values()]
            return all(one["state"] == "up" for one in status["tunnels"].values()) and all(hops)

        self.wait(up, "the tunnels and their hops")

    def rekey(self, who):
        before = set(self.children())
        if who == "enclavegw":
            self.gateway.agent.request("rekey", tenant="acme", tunnel="t")
        else:
            self.charon.swanctl("--rekey", "--child", "t")
        self.wait(lambda: (now := self.children()) and before.isdisjoint(now), f"{who}'s rekey")

    def echo(self, vm):
        return Echo(self, (self.vms[vm].namespace, self.address(vm)), (self.peer, FAR_HOST))

    def wait(self, condition, what, timeout=30):
        try:
            wait_until(condition, what, timeout)
        except Failure as failure:
            raise AssertionError(f"{failure}\n{self.logs()}") from None

    def logs(self):
        machines = (self.gateway, self.tenant, *self.vms.values(), self.charon)
        return "\n--\n".join(one.log[-3000:] for one in machines if one and (one.folder / "log").exists())

    def stop_cleanly(self):
        for machine in (self.tenant, self.gateway, *self.vms.values()):
            if hasattr(machine, "process") and machine.process.returncode is None:
                stop(machine.process)
                assert machine.process.returncode == 0, machine.log
                assert not any(word in machine.log for word in ("ended with", "SIGSEGV", "Traceback")), machine.log


class KernelCloudTestbed(CloudTestbed):
    """The gateway's kernel has its addresses, and the tenant shares the machine's routes."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.gateway.namespace.ip(
            "address flush dev eth2",
            "link set eth2 arp off",
            "link set eth1 arp on",
            f"address add {OURS}/24 dev eth0",
            f"address add {INSIDE['address']} dev eth1",
            f"address add {PORT[0]}/24 dev eth1",
        )
        del self.tables["outside"], self.tables["inside"]
        self.tables |= {"kernel": {"listen": OURS}, "tenant.acme.inside": {"address": INSIDE["address"]}}
        (self.gateway.folder / "site.toml").write_text(self.operators_file())

    def operators_file(self):
        return toml({name: keys for name, keys in self.tables.items() if name.startswith(OPERATORS_TABLES)})
