"""The status, the exit codes and the metrics say what is so."""

import os
import signal

import pytest

from harness.operating import attempt, failure, metrics_page, run, samples_of, status, tunnels

pytestmark = pytest.mark.usefixtures("strongswan")


def test_a_tunnel_whose_peer_has_died_is_not_up(default_testbed):
    testbed = default_testbed
    testbed.connect()
    assert "up already" in run(testbed, "connect", "t") and attempt(testbed, "status", "t").returncode == 0
    testbed.charon.kill()
    assert "t is not up" in failure(testbed, "status", "t")
    assert tunnels(testbed)["t"]["state"] != "up"

    testbed.charon.start()
    assert "t: up" in run(testbed, "connect", "t")
    testbed.charon.kill()
    assert "no answer from" in failure(testbed, "connect", "t")


def test_connect_brings_back_a_tunnel_whose_peer_has_restarted(default_testbed):
    testbed = default_testbed
    testbed.connect("strongswan", liveness=0)
    testbed.charon.kill()
    testbed.charon.start()
    assert "t: up, with" in run(testbed, "connect", "t") and testbed.echo().works()


def test_a_gateway_whose_inside_is_down_is_not_healthy(testbed):
    testbed.gateway_namespace.run("ip link set lo up")
    testbed.connect()
    for namespace, interface in ((testbed.gateway_namespace, "eth1"), (testbed.host, "eth0")):
        for state, healthy in (("down", 0), ("up", 1)):
            namespace.run(f"ip link set {interface} {state}")
            testbed.wait(lambda: samples_of(metrics_page(testbed))["enclavegw_healthy",] == healthy, state)  # noqa: B023
            assert ("inside/from is down" in run(testbed, "status")) != healthy


def test_packets_for_a_neighbour_that_does_not_answer_are_counted(default_testbed):
    testbed = default_testbed
    testbed.connect()
    testbed.peer.start("ping -c 3 -i 0.01 -W 0.1 10.1.0.77").communicate()
    testbed.wait(lambda: sum(status(testbed)["drops"].get("inside/arp", {}).values()) == 3, "the drops")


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
