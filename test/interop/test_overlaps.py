"""Trust rule 12, with strongSwan as the peer of tunnels whose subnets overlap or are equal."""

import pytest

from enclavegw_lab.site_to_site import FAR_HOST
from harness.failover import BACKUP, SECOND, second_peer
from harness.operating import run, tunnels
from harness.testbed import THEIRS, Echo

pytestmark = pytest.mark.usefixtures("strongswan")
IN_BOTH = "10.2.0.200"
NARROW = {"peer": SECOND, "remote_subnets": "10.2.0.128/25"}


def test_a_narrower_tunnel_that_is_down_keeps_its_packets_and_its_traffic_starts_it(backend_testbed):
    testbed = backend_testbed
    testbed.start_charon()
    testbed.peer.run(f"ip address add {IN_BOTH}/32 dev lo")
    testbed.start_gateway({"t": {}, "b": NARROW | {"start": "traffic"}})
    testbed.echo().wait()
    to_the_wrong_peer = testbed.echo(IN_BOTH)
    assert not to_the_wrong_peer.back(0.5) and testbed.status("b")["state"] == "down"
    assert not to_the_wrong_peer.forth(0.5) and testbed.status("b")["state"] == "connecting"

    other, _ = second_peer(testbed, IN_BOTH, NARROW["remote_subnets"])
    Echo(testbed, (testbed.host, "10.1.0.2"), (other, IN_BOTH)).wait()
    assert not to_the_wrong_peer.back(0.5) and testbed.echo().works()


def test_a_backup_sends_only_while_its_tunnel_is_down_whichever_is_rekeyed(testbed):
    testbed.start_charon()
    other, charon = second_peer(testbed, FAR_HOST, "10.2.0.0/16")
    testbed.start_gateway({"spare": BACKUP, "t": {}})
    first, second = testbed.echo(), Echo(testbed, (testbed.host, "10.1.0.2"), (other, FAR_HOST))
    for name in ("t", "spare"):
        testbed.wait_up(name)
    with first.without_loss():
        for name in ("spare", "t", "spare"):
            run(testbed, "rekey", name)
        charon.swanctl("--rekey", "--child", "t")
        testbed.wait(lambda: testbed.status("spare")["child_rekeys"] == 3, "the peer's rekey")
    assert second.back() and not second.forth(0.3)
    assert [(one["standby"], one["backup_for"], one["peer"]) for one in tunnels(testbed).values()] == [
        (True, "t", SECOND),
        (False, None, THEIRS),
    ]
    assert "up,standby" in run(testbed, "status")

    testbed.charon.kill()
    second.wait(15)
    testbed.charon.start()
    first.wait()
    assert not second.forth(0.3)


def test_the_fragments_of_a_datagram_all_go_to_the_tunnel_that_has_its_port(default_testbed):
    testbed = default_testbed
    testbed.start_charon()
    testbed.start_gateway(
        {"t": {}, "b": {"peer": SECOND, "remote_subnets": "10.2.0.0/16[udp/7000]", "start": "respond"}}
    )
    testbed.echo().wait()
    sender, receiver = testbed.host.open_socket(), testbed.peer.open_socket()
    receiver.bind((FAR_HOST, 7001))
    before = tunnels(testbed)["t"]["out"]["bytes"]
    for port in (7000, 7001):
        sender.sendto(bytes(5000), (FAR_HOST, port))
    assert receiver.recv(9000) == bytes(5000)
    assert 5000 < tunnels(testbed)["t"]["out"]["bytes"] - before < 5500
