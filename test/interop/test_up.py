"""`enclavegw up` itself, and two gateways as each other's peer."""

import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from enclavegw import Failure
from enclavegw_lab.machines import Gateway
from enclavegw_lab.traffic import PingStream, ping
from harness.launching import with_patch
from harness.testbed import INSIDE, KEY, OURS, OUTSIDE, THEIRS, site_text


def test_two_gateways_agree_on_bare_esp_with_esn_and_pfs(testbed, driver, backend):
    far_host = testbed.lab.namespace()
    testbed.lab.link(testbed.gateway_namespace, "eth0", testbed.peer, "eth0")
    testbed.lab.link(testbed.peer, "eth1", far_host, "eth0")
    far_host.run("ip address add 10.2.0.9/16 dev eth0")
    far_host.run("ip route add default via 10.2.0.1")
    other = testbed.lab.enter_context(Gateway(testbed.installation, testbed.peer, driver, backend))
    other.write_secret("key", KEY.encode())
    mirrored = {"peer": OURS, "local_subnets": "10.2.0.0/16", "remote_subnets": "10.1.0.0/24", "esp_packets": 100}
    sides = OUTSIDE | {"address": f"{THEIRS}/24"}, INSIDE | {"address": "10.2.0.1/16"}
    (other.folder / "site.toml").write_text(site_text({"t": mirrored}, *sides))
    (testbed.gateway.folder / "site.toml").write_text(site_text({"t": {"esp_packets": 100}}))
    other.start()
    testbed.gateway.start()
    testbed.wait(lambda: testbed.status()["state"] == other.tunnel("t")["state"] == "up", "the tunnel")

    assert "500 of 500" in PingStream(testbed.host, "-s 1418 -M do 10.2.0.9", 500, 0.002).finish()
    assert testbed.status()["child_rekeys"] >= 2
    assert "aes256gcm16-x25519-esn-ke1_mlkem768" in [child["suite"] for child in testbed.children()]
    with testbed.gateway.router() as router:
        assert all(sa["esn"] and "remote_port" not in sa for sa in router.read_json("esp.sas"))


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda it: it.name
)
def test_a_signal_leaves_nothing_running(default_testbed, ending, request):
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be under nohup
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, inherited))
    default_testbed.start_gateway()
    gateway = default_testbed.gateway
    children = [Path(f"/proc/{gateway.pid(service)}/cmdline") for service in ("router", "agent")]
    sockets = list(gateway.run_folder.glob("*.sock"))
    assert len(sockets) == 4 and not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in sockets)

    gateway.process.send_signal(ending)
    assert gateway.process.wait(30) == (-ending if ending == signal.SIGKILL else 0)
    default_testbed.wait(
        lambda: not any(path.exists() and path.read_bytes() for path in children), "the children's end"
    )
    if ending != signal.SIGKILL:
        assert sorted(path.name for path in gateway.run_folder.iterdir()) == ["agent.json", "dpdk", "gateway.click"]
    gateway.start()  # in the same folder


def test_a_signal_just_after_the_start_is_an_ordinary_stop(default_testbed, installation):
    gateway = default_testbed.gateway
    default_testbed.join()
    (gateway.folder / "site.toml").write_text(site_text({"t": {}}))
    with_patch(gateway, installation, "stop")
    result = gateway.attempt("up", *gateway.run_options, "site.toml")
    assert result.returncode == 0 and "enclavegw: stopping" in result.stderr, result.stderr


def test_it_says_who_can_read_what_and_runs_only_once_in_a_folder(default_testbed):
    testbed = default_testbed
    testbed.start_gateway()
    assert "this host can read the credential files" in testbed.gateway.log
    assert ("is a simulation" in testbed.gateway.log) == (testbed.installation.backend() != "sgx")
    command = [testbed.installation.prefix / "bin/enclavegw", "up", "site.toml", "--run-dir", "run"]
    second = subprocess.run(
        [*testbed.gateway_namespace.wrapper, *command],
        cwd=testbed.gateway.folder,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert second.returncode == 1 and "another gateway is running" in second.stderr
    assert testbed.gateway.attached()


def test_a_missing_interface_is_named(default_testbed):
    with pytest.raises(Failure, match=r"outside.interface: there is no eth7; this machine has .*eth1"):
        default_testbed.start_gateway(outside=OUTSIDE | {"interface": "eth7"})


def test_what_is_wrong_with_an_interface_is_named(default_testbed):
    testbed = default_testbed
    testbed.gateway_namespace.run("ip link set eth1 down mtu 1400")
    with pytest.raises(Failure, match="eth1 is down; run `ip link set eth1 up`"):
        testbed.start_gateway()
    testbed.gateway_namespace.run("ip link set eth1 up")
    with pytest.raises(Failure, match="mtu: expected at most 1400"):
        testbed.start_gateway(inside=INSIDE | {"mtu": 1500})
    testbed.gateway_namespace.run(f"ip address add {OURS}/24 dev eth1")
    testbed.start_gateway()
    assert (
        f"the kernel has {OURS} too" in testbed.gateway.log and "the kernel has 10.1.0.1" not in testbed.gateway.log
    )
    assert "$INSIDE_MTU 1400" in (testbed.gateway.run_folder / "gateway.click").read_text()


@pytest.mark.usefixtures("strongswan")
def test_a_dpdk_device_string_and_a_large_mtu(testbed):
    testbed.join()
    for namespace in (testbed.gateway_namespace, testbed.peer):
        namespace.run("ip link set eth0 mtu 9000")
    testbed.start_charon()
    testbed.start_gateway(
        outside=OUTSIDE | {"mtu": 9000}, inside=INSIDE | {"interface": "net_af_packet7,iface=eth1"}
    )
    testbed.echo().wait()
    assert "1 of 1" in ping(testbed.host, "-M do -s 1472 10.2.0.2")


def test_the_agents_socket_answers_a_bad_request_with_an_error(default_testbed):
    default_testbed.start_gateway()
    agent = default_testbed.gateway.agent
    for command, arguments, message in (
        ("dance", {}, "expected status, tenants, peers, role, down, connect, .* prepare or reload"),
        ("rekey", {"tunnel": "nowhere"}, "no such tunnel"),
        ("rekey", {"tunnel": "t"}, "the tunnel is down"),
        ("provision", {"message": "xyz"}, "expected hex digits"),
        ("provision", {"message": "01"}, "malformed"),
    ):
        with pytest.raises(Failure, match=message):
            agent.request(command, **arguments)


@pytest.mark.usefixtures("strongswan")
@pytest.mark.quick
def test_apply_changes_tunnels_and_keys_and_a_bad_file_changes_nothing(backend_testbed):
    testbed, gateway = backend_testbed, backend_testbed.gateway
    testbed.connect()

    def apply(tunnels, **sides):
        (gateway.folder / "site.toml").write_text(site_text(tunnels, **sides))
        return gateway.attempt("apply", "site.toml", "--run-dir", "run")

    echo = testbed.echo()
    echo.wait()
    with echo.without_loss():
        assert "tunnel.t.peer: expected" in apply({"t": {"peer": "198.51.100"}}).stderr
        assert "needs a restart" in apply({"t": {}}, inside=INSIDE | {"mtu": 1400}).stderr
        other = {"peer": "198.51.100.8", "remote_subnets": "10.1.0.128/25"}
        assert "is in force" in apply({"t": {}, "other": other}).stdout
    assert set(gateway.agent.status()["tunnels"]) == {"t", "other"} and testbed.status()["connections"] == 1
    gateway.write_secret("key", KEY[::-1].encode())
    assert apply({"t": {}}).returncode == 0
    assert not echo.forth(0.3) and "does not match" in testbed.error()


@pytest.mark.usefixtures("strongswan")
def test_the_demo_passes(lab, installation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("d")
    command = [installation.prefix / "bin/enclavegw", "demo"]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | {"TMPDIR": str(folder)}
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1000 of 1000 answered" in result.stdout and list(folder.iterdir()) == []


@pytest.mark.usefixtures("strongswan")
def test_exitless_workers_raise_events_follow_rekeys_and_outlast_their_enclave(testbed):
    testbed.start_charon()
    testbed.start_gateway(router={"workers": 2}, esp_packets=1000)
    testbed.wait_up()
    assert ("they need 3 cores" in testbed.gateway.log) == (len(os.sched_getaffinity(0)) < 3)
    echo = testbed.echo()
    with echo.without_loss():
        testbed.wait(lambda: testbed.status()["child_rekeys"] > 1, "rekeys at the packet limit", timeout=60)
    with testbed.gateway.router() as router:
        router.write("esp.destroy")
        echo.wait()
        assert (router.read_json("esp.workers")["count"], router.read_json("encap.ecalls")) == (2, 0)

    (testbed.gateway.folder / "site.toml").write_text(site_text({"t": {}}, router={"workers": 1}))
    assert "needs a restart" in testbed.gateway.attempt("apply", "site.toml", "--run-dir", "run").stderr
