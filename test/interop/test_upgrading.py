"""`enclavegw upgrade`: a new build takes over from a running one, or fails and leaves the old one as it was."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest

from enclavegw.processes import stop, wait_until
from enclavegw.tenant import measurement
from enclavegw_lab.site_to_site import FAR_HOST
from harness.builds import another_build, start_upgrade, upgrade
from harness.cloud import KernelCloudTestbed
from harness.kernel_mode import BOTH, BOTH_AT_PEER, KernelTestbed, transfer_both_ways
from harness.testbed import OURS, OUTSIDE, THEIRS, connection

pytestmark = pytest.mark.usefixtures("strongswan")


@pytest.fixture
def new_build(installation, tmp_path):
    return another_build(installation, tmp_path / "new")


@pytest.fixture
def site(open_testbed, installation):
    with open_testbed(installation.driver(), "soft", KernelTestbed) as testbed:
        yield testbed


def build_of(gateway):
    return Path(f"/proc/{gateway.pid('agent')}/exe").resolve().parents[1]


def is_running(process):
    return Path(f"/proc/{process}/exe").exists()


def await_one_ike_sa(testbed):
    testbed.wait(lambda: testbed.charon.swanctl("--list-sas").count("IKEv2") == 1, "the other IKE SA to end")


def test_three_builds_in_turn_lose_nothing_and_keep_the_first_process(kernel_testbed, installation, new_build):
    testbed, gateway = kernel_testbed, kernel_testbed.gateway
    testbed.connect(theirs=connection(child=BOTH_AT_PEER), **BOTH)
    testbed.echo().wait()
    for prefix in (new_build, installation.prefix, new_build):
        old, spis = [gateway.pid("router"), gateway.pid("agent")], {one["spi"] for one in testbed.children()}
        with testbed.echo().without_loss(), testbed.echo6().without_loss():
            assert "has taken over, with 1 tunnel\n" in upgrade(gateway, prefix)
        assert build_of(gateway) == prefix.resolve() and not any(map(is_running, old))
        assert spis.isdisjoint(one["spi"] for one in testbed.children())
        await_one_ike_sa(testbed)

    transfer_both_ways((testbed.host, "10.1.0.2"), (testbed.peer, FAR_HOST))
    testbed.write_site(**BOTH, esp_lifetime="30m")
    assert "is in force" in gateway.enclavegw("apply", "--run-dir", "run")
    with testbed.machine.open_socket(kind=socket.SOCK_STREAM) as scraper:
        scraper.connect(("127.0.0.1", 9750))
    gateway.kill("router")
    testbed.echo().wait()
    last = gateway.pid("router")
    stop(gateway.process)
    assert gateway.process.returncode == 0 and not is_running(last)
    assert "IKEv2" not in testbed.charon.swanctl("--list-sas")
    assert testbed.machine.run("sysctl -n net.ipv4.conf.eth1.forwarding").strip() == "0"
    gateway.start()
    testbed.echo().wait()


def test_nothing_outlives_the_first_process(site, new_build, installation):
    site.connect()
    for prefix in (new_build, installation.prefix):
        upgrade(site.gateway, prefix)
    processes = [site.gateway.pid(name) for name in ("up", "router", "agent")]
    site.gateway.process.kill()
    site.gateway.process.wait()
    wait_until(lambda: not any(map(is_running, processes)), "the new build to end")
    assert "nothing to upgrade" in upgrade(site.gateway, new_build)


def test_two_threads_hand_over(open_testbed, fastclick, new_build):
    with open_testbed(fastclick, "soft", KernelTestbed) as testbed:
        testbed.connect(tables={"router": {"threads": 2}})
        with testbed.echo().without_loss():
            upgrade(testbed.gateway, new_build)
        transfer_both_ways((testbed.host, "10.1.0.2"), (testbed.peer, FAR_HOST))


def test_a_peer_with_no_fixed_address_is_called_where_it_was(site, new_build):
    site.connect("strongswan", peer="any", remote_id=THEIRS)
    with site.echo().without_loss():
        upgrade(site.gateway, new_build)
    await_one_ike_sa(site)


def test_a_peer_that_takes_no_call_is_made_to_call(site, new_build):
    site.connect("strongswan", connection(child={"close_action": "start"}))
    requests = "udp dport 500 @th,208,8 34 @th,216,8 0x08", "udp dport 4500 @th,64,32 0 @th,240,8 34 @th,248,8 0x08"
    rules = "".join(f"{one} drop;" for one in requests)  # IKE_SA_INIT, from an initiator
    site.peer.run("nft -f -", f"table ip t {{ chain c {{ type filter hook input priority 0; {rules} }}; }}")
    assert "the peer of t takes no call" in upgrade(site.gateway, new_build)
    site.echo().wait()
    assert site.status()["state"] == "up" and not site.status()["disconnected"]


def test_a_route_based_device_keeps_its_carrier_and_a_disconnected_tunnel_stays_down(site, new_build):
    site.start_charon()
    site.start_gateway({"t": {"device": "vpn0"}, "idle": {"peer": "198.51.100.9", "remote_subnets": "10.9.0.0/24"}})
    site.gateway.enclavegw("disconnect", "idle", "--run-dir", "run")
    site.machine.ip("route replace 10.2.0.0/16 dev vpn0")
    site.echo().wait()

    def carrier_changes():
        return json.loads(site.machine.run("ip -json -s -s link show vpn0"))[0]["stats64"]["tx"]["carrier_changes"]

    before = carrier_changes()
    with site.echo().without_loss():
        upgrade(site.gateway, new_build)
    assert carrier_changes() == before and site.status("idle")["disconnected"]


def break_the_router(site, new_build):
    for package in new_build.glob("lib/enclavegw.?o"):
        package.write_bytes(b"")
    return "the router did not start"


def break_the_command(site, new_build):
    (new_build / "lib/enclavegw/python/enclavegw/commands/gateway.py").write_text("raise ImportError(name='x')")
    return "the new build has ended"


def break_the_site_file(site, new_build):
    site.write_site(no_such_key=1)
    return "no_such_key"


def change_the_device(site, new_build):
    site.write_site(tables={"kernel": {"device": "egw7"}})
    return "kernel.device has changed"


def break_the_key(site, new_build):
    site.gateway.write_secret("key", b"Xq7lM3vK8zR5tW2nB7xC4hJ9fG6sA1e0")
    return "tunnel t has not come up"


@pytest.mark.parametrize(
    "fault", [break_the_router, break_the_command, break_the_site_file, change_the_device, break_the_key]
)
def test_the_old_build_stays_if_the_new_one_fails(site, new_build, installation, fault):
    site.connect()
    site.echo().wait()
    router, key, complaint = (
        site.gateway.pid("router"),
        (site.gateway.folder / "key").read_bytes(),
        fault(site, new_build),
    )
    with site.echo().without_loss():
        output = upgrade(site.gateway, new_build, status=1)
    assert complaint in output and "the old build stays" in output
    assert site.gateway.pid("router") == router and site.gateway.agent.request("role")["role"] == "active"
    site.write_site()
    site.gateway.write_secret("key", key)
    with site.echo().without_loss():
        upgrade(site.gateway, installation.prefix)


@pytest.mark.parametrize("victim", ["up", "router", "agent"])
def test_the_old_build_takes_the_traffic_back_from_a_new_one_that_dies(site, new_build, victim):
    """The second tunnel cannot come up again, so the upgrade waits with the first one moved."""
    other = {"remote_subnets": "10.9.0.0/24", "local_id": "second.example", "psk_file": "other"}
    site.gateway.write_secret("other", (site.gateway.folder / "key").read_bytes())
    second = connection("u", {"local_ts": "10.9.0.0/24"}, remote={"auth": "psk", "id": "second.example"})
    site.peer.ip("address add 10.9.0.1/32 dev lo")
    site.start_charon(connection() | second)
    site.start_gateway({"t": {}, "u": other})
    site.wait_up(), site.wait_up("u")
    site.gateway.write_secret("other", b"Xq7lM3vK8zR5tW2nB7xC4hJ9fG6sA1e0")
    with start_upgrade(site.gateway, new_build) as process:
        site.wait(lambda: site.charon.swanctl("--list-sas", "--ike", "t").count("INSTALLED") == 2, "the new SA")
        os.kill(int((site.gateway.run_folder / f"1/{victim}.pid").read_text()), signal.SIGKILL)
        assert "the old build stays" in process.communicate(timeout=60)[0]
    site.echo().wait(5)
    transfer_both_ways((site.host, "10.1.0.2"), (site.peer, FAR_HOST))


def test_a_failed_upgrade_leaves_the_machine_as_it_was(site, new_build):
    """The new site file needs IPv6 forwarded and another device, and loses a tunnel that only responds."""
    site.peer.ip("address add 10.9.0.1/32 dev lo")
    site.gateway.write_secret("other", (site.gateway.folder / "key").read_bytes())
    second = connection("u", {"local_ts": "10.9.0.0/24"}, local={"auth": "psk", "id": "branch.example"})
    second["u"]["remote"] = {"auth": "psk", "id": "hub.example"}
    responding = {"peer": "any", "remote_subnets": "10.9.0.0/24", "psk_file": "other"}
    responding |= {"remote_id": "branch.example", "local_id": "hub.example"}
    site.start_charon(connection(remote={"auth": "psk", "id": OURS}) | second)
    site.start_gateway({"t": {}, "u": responding})
    site.initiate("u")
    site.wait_up()
    site.gateway.write_secret("other", b"Xq7lM3vK8zR5tW2nB7xC4hJ9fG6sA1e0")
    site.write_site({"t": BOTH, "u": responding})
    with start_upgrade(site.gateway, new_build) as process:
        site.wait((site.gateway.run_folder / "1/agent.sock").exists, "the new build")
        assert "being upgraded" in site.gateway.attempt("disconnect", "t", "--run-dir", "run").stderr
        assert "tunnel u has not come up" in process.communicate(timeout=90)[0]
    assert "now does, for the tunnels alone" in site.gateway.log
    assert site.machine.run("sysctl -n net.ipv6.conf.all.forwarding").strip() == "0"
    site.echo().wait(5)
    site.echo("10.9.0.1").wait(5)


def test_ctrl_c_cancels_it(site, new_build):
    site.connect()
    site.gateway.write_secret("key", b"Xq7lM3vK8zR5tW2nB7xC4hJ9fG6sA1e0")  # so that it does not end by itself
    with site.echo().without_loss(), start_upgrade(site.gateway, new_build) as process:
        site.wait((site.gateway.run_folder / "1/agent.sock").exists, "the new build")
        assert "being upgraded" in upgrade(site.gateway, new_build, status=1)
        assert "an upgrade is under way" in site.gateway.enclavegw("status", "--run-dir", "run")
        process.send_signal(signal.SIGINT)
        assert "cancelled, and the old build stays" in process.communicate(timeout=60)[0]


def test_a_restart_with_another_device_carries_traffic(site):
    site.connect()
    stop(site.gateway.process)
    site.start_gateway(tables={"kernel": {"device": "egw7"}})
    site.echo().wait(10)


def test_a_gateway_whose_files_were_replaced_mixes_no_builds(site, new_build):
    site.connect()
    upgrade(site.gateway, new_build)
    (new_build / "bin/ikeagent").touch()
    assert "another build has been installed" in site.gateway.attempt("apply", "--run-dir", "run").stderr
    assert site.echo().works()
    os.kill(site.gateway.pid("agent"), signal.SIGKILL)
    assert site.gateway.process.wait(30) == 1 and "start `enclavegw up` again" in site.gateway.log


def test_a_tenant_provisions_the_new_build_and_its_endpoint_moves(open_cloud, installation, driver, new_build):
    cloud = open_cloud(driver, "soft", vms=1, kind=KernelCloudTestbed)
    cloud.tables["policy"] = {"seal": True}
    cloud.connect(action="relay")
    sealed = cloud.gateway.folder / "state/tenant-acme.sealed"
    echo = cloud.echo("vm1")
    echo.wait()
    with echo.without_loss():
        assert "tenant acme has not provisioned it" in upgrade(cloud.gateway, new_build, "--timeout=2", status=1)
    cloud.provision()

    both = []
    for name, images in (("old", installation.images), ("new", new_build / "lib/enclavegw")):
        (cloud.tenant.folder / name).write_text(measurement.to_text(measurement.measure(images)))
        both += ["--measurements", name]
    cloud.tenant.launch(*cloud.provision_command(), *both, "--watch")
    cloud.tenant.await_log("vm1", "the watch")
    old_state = sealed.read_bytes()
    assert "has taken over, with 1 tunnel" in upgrade(cloud.gateway, new_build)
    assert sealed.with_suffix(".sealed.refused-1").read_bytes() == old_state != sealed.read_bytes()
    echo.wait(2)
    assert build_of(cloud.gateway) == new_build.resolve()


def test_port_mode_changes_over_on_kernel_interfaces(testbed, new_build):
    testbed.connect()
    testbed.echo().wait()
    (new_build / "bin/ikeagent").rename(new_build / "bin/hidden")
    with testbed.echo().without_loss():
        upgrade(testbed.gateway, new_build, status=1)
    (new_build / "bin/hidden").rename(new_build / "bin/ikeagent")
    upgrade(testbed.gateway, new_build)
    testbed.echo().wait(2)
    assert build_of(testbed.gateway) == new_build.resolve()
    await_one_ike_sa(testbed)


def test_a_device_that_two_routers_cannot_share_needs_a_restart(default_testbed, new_build):
    default_testbed.start_gateway(outside=OUTSIDE | {"interface": "net_null0", "mac": "02:00:00:00:00:01"})
    assert "two builds cannot share net_null0" in upgrade(default_testbed.gateway, new_build, status=3)
