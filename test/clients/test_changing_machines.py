"""A tenant's endpoint and its attested client come back after a real failover, and after a real upgrade."""

import pytest

from enclavegw.tenant import keys, measurement
from enclavegw_lab.client_network import Client
from enclavegw_lab.machines import Machine, Server
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.standby_pair import MACHINES
from enclavegw_lab.traffic import reaches
from harness.builds import another_build, upgrade
from harness.client_testbed import application
from harness.standby import MODES, PairTestbed
from harness.testbed import INSIDE, KEY, TUNNEL, Echo, toml

VM, ADMISSION = "10.1.0.11", "198.51.100.200"


def attached(pair, **addresses):
    namespace = pair.lab.namespace()
    namespace.ip("link set lo up")
    for side, address in addresses.items():
        getattr(pair, side).attach(namespace, side, f"to{namespace.pid}")
        namespace.ip(f"address add {address}/24 dev {side}")
    return namespace


@pytest.mark.usefixtures("strongswan", "keepalived", "programs")
@pytest.mark.parametrize("mode", MODES)
def test_an_endpoint_and_a_client_follow_a_failover_and_an_upgrade(lab, installation, tmp_path, mode):
    driver, new_build = installation.driver(), another_build(installation, tmp_path)
    pair = PairTestbed(lab, installation, driver, "soft", mode)
    tenant = lab.enter_context(Machine(installation, attached(pair, inside="10.1.0.100", outside=ADMISSION)))
    vm = lab.enter_context(Server(installation, attached(pair, inside=VM), driver, "soft"))
    client = lab.enter_context(Client(installation, attached(pair, outside="198.51.100.21"), driver, "soft"))
    public_key = tenant.enclavegw("keygen", "tenant.key").strip()
    tenant.write_secret("key", KEY.encode())
    for holder, name in ((vm, "vm.token"), (client, "a.token")):
        keys.create_shared_key(tenant.folder / name)
        holder.write_secret(name, (tenant.folder / name).read_bytes())

    pair.tables |= {
        "provisioning": {"address": MACHINES},
        "tenant.acme": {"public_key": public_key, "max_clients": 9},
    }
    pair.tables |= {"tenant.acme.inside": {"address": INSIDE["address"]}} if mode == "kernel" else {}
    tenants = pair.tables | {
        "tunnel.t": TUNNEL | {"local_subnets": VM, "action": "relay"},
        "endpoint.vm": {"address": VM, "token_file": "vm.token"},
        "clients": {"admission": ADMISSION},
        "application.one": application("tun", 1, reaches="10.1.0.2/32"),
    }
    for machine, tables in (*((one, pair.tables) for one in pair.gateways), (tenant, tenants), (vm, tenants)):
        (machine.folder / "site.toml").write_text(toml(tables))
    trust = ["--accept-simulated"]
    for name, prefix in (("old", installation.prefix), ("new", new_build)):
        (tenant.folder / name).write_text(measurement.to_text(measurement.measure(prefix / "lib/enclavegw")))
        trust += ["--measurements", name]

    pair.start_charon()
    vm.serve("endpoint", "site.toml", "vm")
    for gateway in pair.gateways:
        pair.start(gateway)
    assert pair.active() == []  # neither has a tenant to serve
    assert tenant.enclavegw("provision", "site.toml", *trust).count("provisioned with") == 3
    active, standby = pair.await_roles()
    tenant.launch("admit", "site.toml", *trust)
    tenant.await_log("admitting", "the admission service")
    client.options = ["--admission", ADMISSION, "--tenant", public_key, "--token", "a.token"]
    client.start()
    echo = Echo(pair, (vm.namespace, VM), (pair.peer, FAR_HOST))

    def all_is_back(seconds_for_the_client):
        echo.wait(10)
        pair.wait(lambda: reaches(client.namespace, "10.1.0.2"), "the client's traffic", seconds_for_the_client)

    all_is_back(10)
    tenant.launch("provision", "site.toml", *trust, "--watch")
    tenant.await_log("endpoint vm: provisioned", "the watch")
    upgrade(active, new_build)
    all_is_back(4)
    pair.cut_power(active)
    all_is_back(20)
    assert pair.active() == [standby] and client.log.count("admitted as") == 1
