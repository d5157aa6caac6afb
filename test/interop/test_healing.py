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


def replaced(stage, service, cause, timeout=30):
    gateway, old = stage.gateway, stage.gateway.pid(service)

    def is_new():
        with suppress(FileNotFoundError, ValueError):
            return gateway.pid(service) != old

    cause(old)
    stage.wait(is_new, f"a new {service}", timeout)


def sending(number):
    return lambda pid: os.kill(pid, number)


@pytest.mark.parametrize("reader", ["exits", "stalls"])
def test_the_logs_reader_can_stop_nothing(one_stage, reader):
    stage, gateway = one_stage, one_stage.gateway
    stage.start_charon()
    (gateway.folder / "site.toml").write_text(site_text({"t": {}}))
    (gateway.folder / "log").touch()
    reading, writing = os.pipe()
    command = [*stage.middle.wrapper, *TIED_TO_PARENT, stage.installation.prefix / "bin/enclavegw", "up"]
    gateway.process = subprocess.Popen(
        [*command, *gateway.machinery], cwd=gateway.folder, stdout=writing, stderr=writing
    )
    gateway.callback(stop, gateway.process)
    echo = stage.echo()
    echo.wait()
    if reader == "exits":
        os.close(reading)
    else:
        gateway.callback(os.close, reading)
        os.read(reading, 1 << 16)
        os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)))
    os.close(writing)
    for service in ("router", "agent"):
        replaced(stage, service, sending(signal.SIGKILL))
        stage.wait(lambda: gateway.attached() and stage.status()["state"] == "up", "the tunnel")
        echo.wait()
    run(stage, "rekey", "t")


def test_no_crash_connects_a_disconnected_tunnel(one_stage):
    stage = one_stage
    stage.connect()
    run(stage, "disconnect", "t")
    replaced(stage, "agent", sending(signal.SIGKILL))
    stage.wait(stage.gateway.attached, "the agent")
    assert tunnels(stage)["t"]["state"] == "disconnected" and stage.status()["connections"] == 0
    replaced(stage, "agent", lambda _: shutil.rmtree(stage.gateway.run_folder))
    stage.wait(stage.gateway.attached, "the agent")
    assert tunnels(stage)["t"]["state"] == "disconnected"
    run(stage, "connect", "t")
    replaced(stage, "agent", sending(signal.SIGKILL))
    stage.wait(lambda: stage.gateway.attached() and stage.status()["state"] == "up", "the tunnel")


def test_a_stopped_router_or_agent_is_replaced_and_delays_the_other_ones_restart_by_nothing(one_stage):
    stage = one_stage
    stage.connect()
    for stopped, other in (("router", "agent"), ("agent", "router")):

        def stop_it_and_kill_the_other(pid, other=other):
            os.kill(pid, signal.SIGSTOP)
            replaced(stage, other, sending(signal.SIGKILL))
            assert os.path.exists(f"/proc/{pid}")  # so that was first

        replaced(stage, stopped, stop_it_and_kill_the_other)
        stage.wait(stage.gateway.attached, "the pairing")
        stage.echo().wait()
        assert f"the {stopped} was stopped by a signal" in stage.gateway.log


def test_a_router_that_hangs_is_replaced_and_its_agent_is_not(one_stage):
    stage, gateway = one_stage, one_stage.gateway
    stage.connect()
    agent = gateway.pid("agent")
    os.mkfifo(gateway.run_folder / "never")

    def hang(_pid):
        with socket.socket(socket.AF_UNIX) as control:
            control.connect(str(gateway.run_folder / "router.sock"))
            control.recv(100)
            control.sendall(b"WRITE hotconfig FromDump(never) -> Discard\r\n")  # which waits for a writer
            time.sleep(0.5)

    replaced(stage, "router", hang, 60)
    stage.echo().wait()
    assert "the router has not answered" in gateway.log and gateway.pid("agent") == agent


def test_a_real_time_signal_and_a_removed_run_folder_are_survived(one_stage):
    stage, gateway = one_stage, one_stage.gateway
    stage.connect()
    replaced(stage, "agent", sending(signal.SIGRTMIN + 3))
    assert f"the agent was killed by signal {signal.SIGRTMIN + 3}" in gateway.log
    stage.wait(gateway.attached, "the pairing")
    replaced(stage, "router", lambda pid: (shutil.rmtree(gateway.run_folder), os.kill(pid, signal.SIGKILL)))
    stage.wait(gateway.attached, "the pairing")
    stage.echo().wait()
    assert run(stage, "apply") == "nothing has changed\n" and tunnels(stage)["t"]["state"] == "up"


def test_slow_clients_keep_nobody_from_the_metrics(one_stage):
    stage = one_stage
    stage.middle.run("ip link set lo up")
    stage.start_gateway()
    hold = (
        "import socket, sys\n"
        f"held = [socket.create_connection({METRICS}) for _ in range(200)]\n"
        "for one in held: one.send(b'G')\n"
        "print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [*stage.middle.wrapper, sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline() and "enclavegw_healthy" in metrics_page(stage)


def test_a_branch_with_the_file_of_peer_config_returns_when_the_hub_restarts(one_stage):
    stage, gateway = one_stage, one_stage.gateway
    stage.start_gateway(peer="any", remote_id="branch.example")
    stage.charon = stage.lab.enter_context(Charon(stage.installation, stage.peer))
    stage.charon.configure(gateway.enclavegw("peer-config"))
    stage.charon.start()
    echo = stage.echo()
    for _ in range(2):
        echo.wait()
        stop(gateway.process)
        gateway.start()
    echo.wait()


def test_every_peer_of_a_gateway_with_many_tunnels_is_told_that_it_stops(one_stage, installation):
    stage, count = one_stage, 3000
    stage.lab.link(stage.middle, "eth0", stage.peer, "eth0")
    stage.lab.link(stage.peer, "eth1", stage.lab.namespace(), "eth0")
    other = stage.lab.enter_context(Gateway(installation, stage.peer, installation.driver(), "soft"))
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
    (stage.gateway.folder / "site.toml").write_text(site_text(ours))

    def up_at_the_peer():
        time.sleep(0.2)
        return sum(one["state"] == "up" for one in other.agent.status()["tunnels"].values())

    other.start()
    stage.gateway.start()
    stage.wait(lambda: up_at_the_peer() == count, "the tunnels", 120)
    stop(stage.gateway.process, 30)
    stage.wait(lambda: up_at_the_peer() == 0, "the Deletes to be read", 5)


def test_a_name_with_no_address_holds_up_no_other_tunnel_and_is_looked_up_again_while_it_is_down(one_stage):
    stage = one_stage
    hosts = with_own_hosts(stage.gateway)
    stage.start_charon(connection() | connection("moved", {"local_ts": "10.3.0.0/16"}, local_addrs="198.51.100.9"))
    stage.peer.run("ip address add 198.51.100.9/24 dev eth0")
    stage.peer.run("ip address add 10.3.0.2/32 dev lo")
    stage.start_gateway({"t": {}, "branch": {"peer": "branch.example", "remote_subnets": "10.3.0.0/16"}})
    echo = stage.echo()
    echo.wait()
    assert "branch.example has no IPv4 address" in failure(stage, "connect", "branch")
    with echo.without_loss():
        hosts.write_text("198.51.100.8 branch.example\n")
        stage.wait(lambda: stage.status("branch")["peer"] == "198.51.100.8", "the first address")
        hosts.write_text("198.51.100.9 branch.example\n")
        stage.echo("10.3.0.2").wait()
    hosts.write_text("")
    assert run(stage, "apply") == "nothing has changed\n"


def test_a_watch_looks_a_tenants_peer_up_again(open_cloud):
    cloud = open_cloud()
    hosts = with_own_hosts(cloud.tenant)
    cloud.start_peer()
    cloud.start(peer="office.example")
    cloud.tenant.launch(*cloud.provision_command(), "--watch")
    cloud.wait(lambda: "t" in cloud.status()["tunnels"], "the first provisioning")
    assert "has no IPv4 address" in tunnels(cloud)["t"]["last_error"]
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
