"""The status, the exit codes and the metrics say what is so."""

import os
import signal

import pytest

from harness.operating import attempt, failure, metrics_page, run, samples_of, status, tunnels

pytestmark = pytest.mark.usefixtures("strongswan")


def test_a_tunnel_whose_peer_has_died_is_not_up(one_stage):
    stage = one_stage
    stage.connect()
    assert "up already" in run(stage, "connect", "t") and attempt(stage, "status", "t").returncode == 0
    stage.charon.kill()
    assert "t is not up" in failure(stage, "status", "t")
    assert tunnels(stage)["t"]["state"] != "up"

    stage.charon.start()
    assert "t: up" in run(stage, "connect", "t")
    stage.charon.kill()
    assert "no answer from" in failure(stage, "connect", "t")


def test_connect_brings_back_a_tunnel_whose_peer_has_restarted(one_stage):
    stage = one_stage
    stage.connect("strongswan", liveness=0)
    stage.charon.kill()
    stage.charon.start()
    assert "t: up, with" in run(stage, "connect", "t") and stage.echo().works()


def test_a_gateway_whose_inside_is_down_is_not_healthy(stage):
    stage.middle.run("ip link set lo up")
    stage.connect()
    for namespace, interface in ((stage.middle, "eth1"), (stage.host, "eth0")):
        for state, healthy in (("down", 0), ("up", 1)):
            namespace.run(f"ip link set {interface} {state}")
            stage.wait(lambda: samples_of(metrics_page(stage))["enclavegw_healthy",] == healthy, state)  # noqa: B023
            assert ("inside/from is down" in run(stage, "status")) != healthy


def test_packets_for_a_neighbour_that_does_not_answer_are_counted(one_stage):
    stage = one_stage
    stage.connect()
    stage.peer.start("ping -c 3 -i 0.01 -W 0.1 10.1.0.77").communicate()
    stage.wait(lambda: sum(status(stage)["drops"].get("inside/arp", {}).values()) == 3, "the drops")


def test_a_tunnel_that_still_carries_traffic_is_listed_after_its_agent_has_crashed(open_cloud):
    cloud = open_cloud(vms=1)
    cloud.connect(action="relay")
    echo = cloud.echo("vm1")
    assert echo.works()
    (endpoint,) = status(cloud)["endpoints"]
    assert endpoint["errors"] > 0 and endpoint["last_error"] is None  # it had no certificate at first

    os.kill(cloud.gateway.pid("agent"), signal.SIGKILL)
    for _ in range(2):  # while the agent is down, and once an empty one is back
        row = tunnels(cloud)["t"]
        assert (row["state"], row["peer"], row["out"]["packets"] > 0) == ("unknown", "198.51.100.7", True)
        cloud.gateway.await_log("is waiting for", "an empty agent", earlier=1)
    assert echo.works()
