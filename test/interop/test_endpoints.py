"""strongSwan reaches a tenant's VMs under `forward` and `relay`."""

import os
import re
import signal

import pytest

from enclavegw import Failure
from enclavegw.processes import stop
from enclavegw.tenant import keys
from enclavegw_lab.capture import Capture
from enclavegw_lab.cloud import carry
from enclavegw_lab.site_to_site import FAR_HOST
from enclavegw_lab.traffic import ping, reaches
from harness.demos import run_demo

pytestmark = pytest.mark.usefixtures("strongswan")
protected = pytest.mark.parametrize("action", ["forward", "relay"])


def test_the_demo_passes(lab, installation, driver, backend):
    said = run_demo(installation, "forwarding", driver, backend)
    assert [count == "0" for count in re.findall(r"links: in (\d+) of", said)] == [True, True, False]
    assert re.findall(r"gateway's router.*MB\): (.*)", said) == ["not found", "not found", "FOUND"]
    searched = backend != "soft" and "without lwIP" not in said
    assert re.findall(r"router of vm3.*MB\): (.*)", said) == ["not found"] * 2 * searched


@protected
def test_rekeys_updates_and_a_stalled_sibling_lose_nothing_and_a_restart_brings_new_keys(
    open_cloud, backend, action
):
    cloud = open_cloud(backend=backend, vms=2)
    cloud.connect(action=action)
    first, second = cloud.echo("vm1"), cloud.echo("vm2")
    first.wait()
    second.wait()
    with first.without_loss():
        with second.without_loss():
            cloud.rekey("enclavegw")
            cloud.rekey("strongswan")
            cloud.tunnel["liveness"] = 20
            cloud.provision()

        os.kill(stalled := cloud.vms["vm2"].pid("router"), signal.SIGSTOP)
        try:
            cloud.rekey("strongswan")
            cloud.rekey("enclavegw")
        finally:
            os.kill(stalled, signal.SIGCONT)
        second.wait()

        def spis():
            with cloud.vms["vm2"].router() as router:
                return {sa["spi"] for sa in router.read_json("esp.sas")}

        before = spis()
        stop(cloud.vms["vm2"].process)
        assert "endpoint vm2: no answer from 10.1.0.12:7500" in cloud.refusal()
        cloud.start_endpoint("vm2")
        cloud.provision()
        second.wait()
        assert before.isdisjoint(spis())


@protected
def test_path_mtu_and_ttl_are_handled_with_nothing_in_the_clear(open_cloud, action):
    cloud = open_cloud(vms=1)
    cloud.tables["outside"] = cloud.tables["outside"] | {"mtu": 1400}
    cloud.peer.run("ip link set eth0 mtu 1400")
    cloud.gateway.namespace.run("ip link set eth0 mtu 1400")
    cloud.connect(action=action)
    vm, marker = cloud.vms["vm1"].namespace, bytes.fromhex("c0ffee5ec2e7") * 2
    cloud.echo("vm1").wait()

    def marked(namespace, options):
        return namespace.start(f"ping -n -c 1 -W 5 -p {marker.hex()} {options}").communicate()[0]

    with Capture(cloud.links(), marker) as capture:
        mtu = int(re.search(r"Frag needed.*mtu = (\d+)", marked(vm, f"-M do -s 1400 {FAR_HOST}"))[1])
        assert 1280 < mtu < 1400 and "1 received" in marked(vm, f"-M do -s {mtu - 28} {FAR_HOST}")
        assert "1 received" in marked(vm, f"-t 1 {FAR_HOST}")
        assert "1 received" in marked(cloud.peer, f"-s 9000 -I {FAR_HOST} 10.1.0.11")
        carry(cloud, marker)
    assert capture.frames > 100 and capture.matches == 0


@protected
def test_a_narrow_inside_link_carries_all_that_the_tunnel_does(open_cloud, action):
    cloud = open_cloud(vms=1)
    cloud.tables["inside"] = cloud.tables["inside"] | {"mtu": 1300}
    for namespace, interface in ((cloud.gateway.namespace, "eth1"), (cloud.vms["vm1"].namespace, "eth0")):
        namespace.run(f"ip link set {interface} mtu 1300")
    cloud.connect(action=action)
    cloud.echo("vm1").wait()
    assert "1 of 1" in ping(cloud.peer, f"-M do -I {FAR_HOST} -s 1370 10.1.0.11")
    carry(cloud, b"marker")


def test_a_vms_traffic_starts_a_tunnel_and_never_leaves_by_another_way(open_cloud):
    cloud = open_cloud(vms=1)
    vm = cloud.vms["vm1"]
    vm.namespace.run("ip route add default via 10.1.0.200")
    cloud.start_peer()
    cloud.start(action="relay", start="traffic")
    with Capture(cloud.links(), bytes([10, 2, 0, 2])) as capture:
        assert not reaches(vm.namespace, FAR_HOST)
        cloud.provision()
        assert cloud.status()["tunnels"]["t"]["state"] == "down"
        cloud.wait(lambda: reaches(vm.namespace, FAR_HOST), "the tunnel")
        vm.process.kill()
        vm.process.wait()
        cloud.wait(lambda: "LOWER_UP" not in vm.namespace.run("ip link show egw0"), "the router to end")
        assert not reaches(vm.namespace, FAR_HOST)
        cloud.tunnel["remote_subnets"] = "10.20.0.0/16"  # a slip of the finger
        cloud.start_endpoint("vm1")
        cloud.provision()
        assert not reaches(vm.namespace, FAR_HOST)
    assert capture.frames > 0 and capture.matches == 0
    assert "this VM's kernel and its host can read it" in vm.log


def test_only_the_vm_with_the_token_is_certified_and_a_new_token_withdraws_it(open_cloud):
    cloud = open_cloud(vms=1)
    cloud.connect(action="relay")
    echo = cloud.echo("vm1")
    echo.wait()
    keys.create_shared_key(cloud.tenant.folder / "new")
    cloud.tables["endpoint.vm1"]["token_file"] = "new"
    assert "endpoint vm1: what answers does not have the token" in cloud.refusal()
    cloud.wait(lambda: cloud.status()["endpoints"]["vm1"]["last_error"], "the gateway to refuse it")
    assert not echo.forth(0.3) and not echo.back(0.3)

    cloud.tables["endpoint.vm1"]["token_file"] = None
    assert "endpoint vm1 has no token_file" in cloud.refusal(*cloud.provision_command()[:2])


def test_with_sealed_state_all_come_back_with_no_tenant_on_line(open_cloud, backend):
    cloud = open_cloud(backend=backend, vms=1)
    cloud.tables["policy"] = {"seal": True}
    cloud.connect(action="forward")
    echo, vm = cloud.echo("vm1"), cloud.vms["vm1"]
    echo.wait()
    with vm.router() as router:
        router.write("esp.destroy")
    cloud.wait(lambda: "is restored" in vm.log, "a new enclave")
    echo.wait()
    for machine in (cloud.gateway, vm):
        stop(machine.process)
    cloud.start()
    echo.wait()
    assert vm.log.count("is restored") == 2 and "tenant acme is restored" in cloud.gateway.log


def test_watch_provisions_whichever_restarts(open_cloud):
    cloud = open_cloud(vms=1)
    cloud.start_peer()
    cloud.tunnel["action"] = "relay"
    cloud.tenant.launch(*cloud.provision_command(), "--watch")
    cloud.start()
    echo = cloud.echo("vm1")
    echo.wait()
    for machine, service, name in (
        (cloud.gateway, "agent", "gateway"),
        (cloud.vms["vm1"], "router", "endpoint vm1"),
    ):
        os.kill(machine.pid(service), signal.SIGKILL)
        cloud.wait(lambda said=f"{name}: provisioned": cloud.tenant.log.count(said) == 2, f"{name} again")
        echo.wait()
    assert cloud.tenant.log.count("provisioned") == 4


def test_what_keeps_an_endpoint_from_starting_is_named(open_cloud):
    cloud = open_cloud(vms=1)
    cloud.tunnel["action"] = "relay"
    cloud.tables["endpoint.vm1"]["address"] = "10.1.0.99"
    with pytest.raises(Failure, match=r"this machine does not have 10\.1\.0\.99"):
        cloud.start_endpoint("vm1")
    assert "has no [endpoint.vm7], only vm1" in cloud.vms["vm1"].attempt("endpoint", "site.toml", "vm7").stderr
