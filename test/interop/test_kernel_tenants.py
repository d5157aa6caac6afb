"""Tenants, endpoints, chains and clients, on a gateway in kernel mode."""

import pytest

from enclavegw import values
from enclavegw.processes import wait_until
from enclavegw.tenant import keys
from enclavegw_lab.capture import Capture
from enclavegw_lab.client_network import INTRANET
from enclavegw_lab.cloud import carry, trust_options
from enclavegw_lab.machines import Machine
from enclavegw_lab.memory import search_router
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import ping, reaches
from harness.client_testbed import ClientTestbed, application
from harness.cloud import KernelCloudTestbed
from harness.kernel_mode import add_addresses, transfer_both_ways
from harness.testbed import KEY, OURS, THEIRS, TUNNEL, Echo, connection, toml

pytestmark = pytest.mark.usefixtures("strongswan")

MARKER = b"no host may read this "


@pytest.mark.parametrize("action", ["relay", "forward"])
def test_nothing_but_esp_reaches_the_kernel_under_a_protected_action(open_cloud, driver, backend, action):
    cloud = open_cloud(driver, backend, vms=2, kind=KernelCloudTestbed)
    cloud.connect(action=action)
    cloud.echo("vm1").wait()
    with Capture([*cloud.links(), (cloud.gateway.namespace, "egw0")], MARKER) as capture:
        carry(cloud, MARKER)
        cloud.rekey("enclavegw")
        carry(cloud, MARKER)
    assert capture.frames > 100 and capture.matches == 0 and cloud.read("tenant_acme/tun.count") == 0
    assert backend == "soft" or not search_router(cloud.gateway, {"payload": MARKER})[0]


def test_a_chain_inspects_what_is_relayed(open_cloud):
    cloud = open_cloud(vms=1, kind=KernelCloudTestbed)
    (cloud.tenant.folder / "edge.rules").write_text("allow udp\n")
    cloud.tables["function.edge"] = {"kind": "firewall", "rules": "edge.rules"}
    cloud.connect(action="relay", chain="edge")
    cloud.echo("vm1").wait()
    assert cloud.peer.start(f"ping -c 1 -W 0.3 {cloud.address('vm1')}").wait() == 1


def test_an_endpoint_has_the_mtu_of_a_jumbo_link(open_cloud):
    cloud = open_cloud(vms=1, kind=KernelCloudTestbed)
    vm = cloud.vms["vm1"].namespace
    cloud.switch.ip(*(f"link set {port} mtu 9000" for port in ("gateway", "management", "vm1", "switch")))
    cloud.gateway.namespace.ip("link set eth0 mtu 9000", "link set eth1 mtu 9000")
    for namespace in (vm, cloud.peer):
        namespace.run("ip link set eth0 mtu 9000")
    cloud.tables["kernel"]["mtu"] = 9000
    (cloud.gateway.folder / "site.toml").write_text(cloud.operators_file())
    cloud.connect(action="relay")
    cloud.echo("vm1").wait()
    assert "2 of 2" in ping(vm, f"-M do -s 8000 {FAR_HOST}", 2)


@pytest.mark.parametrize("action", ["relay", "forward"])
def test_a_narrow_link_to_an_endpoint_carries_all_that_the_tunnel_does(open_cloud, action):
    cloud = open_cloud(vms=1, kind=KernelCloudTestbed)
    vm, gateway = cloud.vms["vm1"].namespace, cloud.gateway.namespace
    gateway.ip("link set eth1 mtu 1300")
    vm.ip("link set eth0 mtu 1300")
    cloud.connect(action=action)
    cloud.echo("vm1").wait()
    assert "2 of 2" in ping(cloud.peer, f"-M do -I {FAR_HOST} -s 1370 10.1.0.11", 2)


def test_two_tenants_with_the_same_ranges_each_have_a_device_and_see_nothing_of_the_other(open_cloud):
    cloud = open_cloud(kind=KernelCloudTestbed)
    lab, machine = cloud.lab, cloud.gateway.namespace
    operators, sites = {"provisioning": {"address": OURS}}, {}
    machine.run(f"ip route add default via {THEIRS}")
    for number, name in enumerate(("red", "blue"), 21):
        own, theirs, host, peer = f"198.51.100.{number}", f"198.51.{number}.7", lab.namespace(), lab.namespace()
        lab.link(machine, name, host, "eth0")
        lab.link(machine, f"to-{name}", peer, "eth0")
        add_addresses(machine, name, "10.7.0.1/24")
        add_addresses(machine, "eth0", f"{own}/24")
        add_addresses(machine, f"to-{name}", f"198.51.{number}.1/24")
        host.ip("address add 10.7.0.2/24 dev eth0", "route add default via 10.7.0.1")
        peer.ip(f"address add {theirs}/24 dev eth0", f"route add default via 198.51.{number}.1")
        peer.ip("link set lo up", f"address add {FAR_HOST} dev lo")
        tenant = lab.enter_context(Machine(cloud.installation, peer))
        key = keys.raw(keys.create_tenant_key(tenant.folder / "tenant.key").public_key())
        operators[f"tenant.{name}"] = {"public_key": values.spell_public_key(key), "outside_address": own}
        operators[f"tenant.{name}.inside"] = {"interface": name}
        sites[name] = host, peer, tenant, own, theirs
    (cloud.gateway.folder / "site.toml").write_text(toml(operators))
    cloud.gateway.serve("up", "site.toml")
    operators["tenant.red"]["max_functions"] = 2
    (cloud.gateway.folder / "site.toml").write_text(toml(operators))
    assert "tenant.red.max_functions" in cloud.gateway.enclavegw("apply", "site.toml", "--run-dir", "run")

    for host, peer, tenant, own, theirs in sites.values():
        cloud.peer = peer
        cloud.start_peer(connection(child={"remote_ts": "10.7.0.0/24"}, local_addrs=theirs, remote_addrs=own))
        tenant.write_secret("key", KEY.encode())
        tunnel = TUNNEL | {"peer": theirs, "local_subnets": "10.7.0.0/24"}
        (tenant.folder / "site.toml").write_text(toml(operators | {"tunnel.t": tunnel}))
        tenant.enclavegw("provision", "site.toml", *trust_options(cloud.backend))
        Echo(cloud, (host, "10.7.0.2"), (peer, FAR_HOST)).wait()
    for name, other in (("red", "blue"), ("blue", "red")):
        host, peer, *_ = sites[name]
        with Capture([(machine, f"egw-{other}"), (machine, other)]) as capture:
            transfer_both_ways((host, "10.7.0.2"), (peer, FAR_HOST))
            assert "ime to live" in host.start(f"ping -c 1 -W 1 -t 1 {FAR_HOST}").communicate()[0]
            machine.run(f"ip link set {name} mtu 1280")
            assert "mtu = 1280" in peer.start("ping -c 1 -W 1 -M do -s 1300 10.7.0.2").communicate()[0]
        assert capture.matches == 0


def test_a_client_reaches_the_intranet_on_a_jumbo_link(lab, installation):
    network = ClientTestbed(lab, installation, installation.driver(), installation.backend())
    machine, laptop = network.gateway.namespace, network.machine()
    machine.ip("address flush dev eth2", "link set eth2 arp off", "link set eth0 arp on mtu 4000")
    add_addresses(machine, "eth0", f"{OURS}/24", "198.51.100.2/24")
    machine.ip("address add 10.1.0.1/24 dev eth1", "route add 10.3.0.0/24 via 10.1.0.254")
    network.switch.ip(*(f"link set {port} mtu 4000" for port in ("gateway", "management", "machine1", "switch")))
    laptop.run("ip link set eth0 mtu 4000")
    del network.tables["outside"], network.tables["inside"]
    network.tables = {"kernel": {"listen": OURS, "mtu": 4000}} | network.tables
    network.start(staff=application("tun", 0, reaches=["10.3.0.0/24", "10.1.0.1"]))
    client = network.client(laptop, "a.token").start()
    wait_until(lambda: reaches(laptop, INTRANET), "the way to the intranet")
    transfer_both_ways((laptop, client.address), (network.intranet, INTRANET))
    assert "2 of 2" in ping(laptop, "-M do -s 3000 10.1.0.1", 2)
    network.stop_cleanly()
