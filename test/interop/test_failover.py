"""Failover with default settings, whose idle liveness check would take half a minute. `make bench` times it."""

import pytest

from enclavegw_lab.site_to_site import FAR_HOST
from harness.cloud import KernelCloudTestbed
from harness.failover import BACKUP, Stream, fail_over_and_return, second_peer
from harness.testbed import TUNNEL

pytestmark = pytest.mark.usefixtures("strongswan")


def test_traffic_moves_to_the_backup_and_returns_without_loss(kernel_testbed):
    testbed = kernel_testbed
    testbed.start_charon()
    other, _ = second_peer(testbed, FAR_HOST, "10.2.0.0/16")
    testbed.start_gateway({"t": {}, "spare": BACKUP})
    for name in ("t", "spare"):
        testbed.wait_up(name)
    assert fail_over_and_return(testbed, testbed.host, "10.1.0.2", other)[2] == 0


def test_relayed_traffic_moves_to_the_backup_and_returns_without_loss(open_cloud):
    cloud = open_cloud(kind=KernelCloudTestbed, vms=1)
    other, _ = second_peer(cloud, FAR_HOST, "10.2.0.0/16")
    cloud.tables["tunnel.spare"] = TUNNEL | BACKUP | {"action": "relay"}
    cloud.connect(action="relay")
    assert fail_over_and_return(cloud, cloud.vms["vm1"].namespace, cloud.address("vm1"), other)[2] == 0


def test_a_peer_that_restarts_carries_traffic_again(default_kernel_testbed):
    testbed = default_kernel_testbed
    testbed.connect()
    with Stream(testbed.host, "10.1.0.2", [testbed.peer]) as stream:
        stream.await_answers(0)
        testbed.charon.kill()
        testbed.charon.start()
        stream.await_answers(0, timeout=10)
