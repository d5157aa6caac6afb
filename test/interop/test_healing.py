"""`up` mends what goes wrong with its processes, its folder and its log, and tells its peers when it stops."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from enclavegw.processes import TIED_TO_PARENT, stop
from enclavegw_lab.charon import Charon
from enclavegw_lab.machines import Gateway
from harness.launching import with_own_hosts
from harness.operating import METRICS, failure, metrics_page, run, tunnels
from harness.testbed import INSIDE, KEY, OURS, OUTSIDE, THEIRS, connection, site_text

pytestmark = pytest.mark.usefixtures("strongswan")


def replaced(testbed, service, cause, timeout=30):
    gateway, old = testbed.gateway, testbed.gateway.pid(service)

    def is_new():
        with suppress(FileNotFoundError, ValueError):
            return gateway.pid(service) != old

    cause(old)
    testbed.wait(is_new, f"a new {service}", timeout)


def sending(number):
    return lambda pid: os.kill(pid, number)


@pytest.mark.parametrize("reader", ["exits", "stalls"])
def test_the_logs_reader_can_stop_nothing(default_testbed, reader):
    testbed, gateway = default_testbed, default_testbed.gateway
    testbed.start_charon()
    (gateway.folder / "site.toml").write_text(site_text({"t": {}}))
    (gateway.folder / "log").touch()
    reading, writing = os.pipe()
    command = [
        *testbed.gateway_namespace.wrapper,
        *TIED_TO_PARENT,
        testbed.installation.prefix / "bin/enclavegw",
        "up",
    ]
    gateway.process = subprocess.Popen(
        [*command, *gateway.run_options], cwd=gateway.folder, stdout=writing, stderr=writing
    )
    gateway.callback(stop, gateway.process)
    echo = testbed.echo()
    echo.wait()
    if reader == "exits":
        os.close(reading)
    else:
        gateway.callback(os.close, reading)
        os.read(reading, 1 << 16)
        os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)))
    os.close(writing)
    for service in ("router", "agent"):
        replaced(testbed, service, sending(signal.SIGKILL))
        testbed.wait(lambda: gateway.attached() and testbed.status()["state"] == "up", "the tunnel")
        echo.wait()
    run(testbed, "rekey", "t")


def test_no_crash_connects_a_disconnected_tunnel(default_testbed):
    testbed = default_testbed
    testbed.connect()
    run(testbed, "disconnect", "t")
    replaced(testbed, "agent", sending(signal.SIGKILL))
    testbed.wait(testbed.gateway.attached, "the agent")
    assert tunnels(testbed)["t"]["state"] == "disconnected" and testbed.status()["connections"] == 0
    replaced(testbed, "agent", lambda _: shutil.rmtree(testbed.gateway.run_folder))
    testbed.wait(testbed.gateway.attached, "the agent")
    assert tunnels(testbed)["t"]["state"] == "disconnected"
    run(testbed, "connect", "t")
    replaced(testbed, "agent", sending(signal.SIGKILL))
    testbed.wait(lambda: testbed.gateway.attached() and testbed.status()["state"] == "up", "the tunnel")


def test_a_stopped_router_or_agent_is_replaced_and_delays_the_other_ones_restart_by_nothing(default_testbed):
    testbed = default_testbed
    testbed.connect()
    for stopped, other in (("router", "agent"), ("agent", "router")):

        def stop_it_and_kill_the_other(pid, other=other):
            os.kill(pid, signal.SIGSTOP)
            replaced(testbed, other, sending(signal.SIGKILL))
            assert os.path.exists(f"/proc/{pid}")  # so that was first

        replaced(testbed, stopped, stop_it_and_kill_the_other)
        testbed.wait(testbed.gateway.attached, "the pairing")
        testbed.echo().wait()
        assert f"the {stopped} was stopped by a signal" in testbed.gateway.log


def test_a_router_that_hangs_is_replaced_and_its_agent_is_not(default_testbed):
    testbed, gateway = default_testbed, default_testbed.gateway
    testbed.connect()
    agent = gateway.pid("agent")
    os.mkfifo(gateway.run_folder / "never")

    def hang(_pid):
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(gateway.run_folder / "router.sock"))
            control.recv(100)
            control.sendall(b"WRITE hotconfig Idle -> ToDump(never)\r\n")  # which waits for a reader
            time.sleep(0.5)

    replaced(testbed, "router", hang, 60)
    testbed.echo().wait()
    assert "the router has not answered" in gateway.log and gateway.pid("agent") == agent


def test_a_real_time_signal_and_a_removed_run_folder_are_survived(default_testbed):
    testbed, gateway = default_testbed, default_testbed.gateway
    testbed.connect()
    replaced(testbed, "agent", sending(signal.SIGRTMIN + 3))
    assert f"the agent was killed by signal {signal.SIGRTMIN + 3}" in gateway.log
    testbed.wait(gateway.attached, "the pairing")
    replaced(testbed, "router", lambda pid: (shutil.rmtree(gateway.run_folder), os.kill(pid, signal.SIGKILL)))
    testbed.wait(gateway.attached, "the pairing")
    testbed.echo().wait()
    assert run(testbed, "apply") == "nothing has changed\n" and tunnels(testbed)["t"]["state"] == "up"


def test_slow_clients_keep_nobody_from_the_metrics(default_testbed):
    testbed = default_testbed
    testbed.gateway_namespace.run("ip link set lo up")
    testbed.start_gateway()
    hold = (
        "import socket, sys\n"
        f"held = [socket.create_connection({METRICS}) for _ in range(200)]\n"
        "for one in held: one.send(b'G')\n"
        "print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [*testbed.gateway_namespace.wrapper, sys.executable, "-c", hold],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        assert holder.stdout.readline() and "enclavegw_healthy" in metrics_page(testbed)


def test_a_branch_with_the_file_of_peer_config_returns_when_the_hub_restarts(default_testbed):
    testbed, gateway = default_testbed, default_testbed.gateway
    testbed.start_gateway(peer="any", remote_id="branch.example")
    testbed.charon = testbed.lab.enter_context(Charon(testbed.installation, testbed.peer))
    testbed.charon.configure(gateway.enclavegw("peer-config"))
    testbed.charon.start()
    echo = testbed.echo()
    for _ in range(2):
        echo.wait()
        stop(gateway.process)
        gateway.start()
    echo.wait()


def test_every_peer_of_a_gateway_with_many_tunnels_is_told_that_it_stops(default_testbed, installation):
    testbed, count = default_testbed, 3000
    testbed.lab.link(testbed.gateway_namespace, "eth0", testbed.peer, "eth0")
    testbed.lab.link(testbed.peer, "eth1", testbed.lab.namespace(), "eth0")
    other = testbed.lab.enter_context(Gateway(installation, testbed.peer, installation.driver(), "soft"))
    other.write_secret("key", KEY.encode())
    ours, theirs = {}, {}
    for number in range(count):
        subnet, near, far = (
            f"10.2.{number >> 6}.{number % 64 * 4}/30",
            f"near{number}.example",
            f"far{number}.example",
        )
        ours[f"t{number}"] = {"remote_subnets": subnet, "local_id": near, "remote_id": far, "liveness": 0}
        theirs[f"t{number}"] = {
            "peer": OURS,
            "local_subnets": subnet,
            "remote_subnets": "10.1.0.0/24",
            "local_id": far,
            "remote_id": near,
            "liveness": 0,
            "start": "respond",
        }
    (other.folder / "site.toml").write_text(
        site_text(theirs, OUTSIDE | {"address": f"{THEIRS}/24"}, INSIDE | {"address": "10.2.255.1/16"})
    )
    (testbed.gateway.folder / "site.toml").write_text(site_text(ours))

    def up_at_the_peer():
        time.sleep(0.2)
        return sum(one["state"] == "up" for one in other.agent.status()["tunnels"].values())

    other.start()
    testbed.gateway.start()
    testbed.wait(lambda: up_at_the_peer() == count, "the tunnels", 120)
    stop(testbed.gateway.process, 30)
    testbed.wait(lambda: up_at_the_peer() == 0, "the Deletes to be read", 5)


def test_a_name_with_no_address_holds_up_no_other_tunnel_and_is_looked_up_again_while_it_is_down(default_testbed):
    testbed = default_testbed
    hosts = with_own_hosts(testbed.gateway)
    testbed.start_charon(
        connection() | connection("moved", {"local_ts": "10.3.0.0/16"}, local_addrs="198.51.100.9")
    )
    testbed.peer.run("ip address add 198.51.100.9/24 dev eth0")
    testbed.peer.run("ip address add 10.3.0.2/32 dev lo")
    testbed.start_gateway({"t": {}, "branch": {"peer": "branch.example", "remote_subnets": "10.3.0.0/16"}})
    echo = testbed.echo()
    echo.wait()
    assert "branch.example has no address" in failure(testbed, "connect", "branch")
    with echo.without_loss():
        hosts.write_text("198.51.100.8 branch.example\n")
        testbed.wait(lambda: testbed.status("branch")["peer"] == "198.51.100.8", "the first address")
        hosts.write_text("198.51.100.9 branch.example\n")
        testbed.echo("10.3.0.2").wait()
    hosts.write_text("")
    assert run(testbed, "apply") == "nothing has changed\n"


def test_a_watch_looks_a_tenants_peer_up_again(open_cloud):
    cloud = open_cloud()
    hosts = with_own_hosts(cloud.tenant)
    cloud.start_peer()
    cloud.start(peer="office.example")
    cloud.tenant.launch(*cloud.provision_command(), "--watch")
    cloud.wait(lambda: "t" in cloud.status()["tunnels"], "the first provisioning")
    assert "has no address" in tunnels(cloud)["t"]["last_error"]
    hosts.write_text(f"{THEIRS} office.example\n")
    cloud.wait_up()


def test_the_router_ends_an_sa_whose_agent_has_gone_and_come_back_empty(open_cloud):
    cloud = open_cloud(vms=1)
    cloud.connect(action="relay", esp_lifetime=3, timeout=1)
    echo = cloud.echo("vm1")
    echo.wait()
    os.kill(cloud.gateway.pid("agent"), signal.SIGKILL)
    assert echo.works()
    cloud.wait(lambda: not echo.back(0.5), "the Child SA to expire")
    cloud.wait(lambda: cloud.read("tenant_acme/esp.sas") == [], "the hop to expire", 40)
