"""Trust rule 12, with strongSwan as the peer of tunnels whose subnets overlap or are equal."""

import pytest

from enclavegw_lab.charon import Charon
from enclavegw_lab.site_to_site import FAR_HOST
from harness.operating import run, tunnels
from harness.testbed import KEY, OURS, THEIRS, Echo, connection, swanctl_text

pytestmark = pytest.mark.usefixtures("strongswan")
SECOND, IN_BOTH = "198.51.100.8", "10.2.0.200"
NARROW = {"peer": SECOND, "remote_subnets": "10.2.0.128/25"}


def second_peer(stage, address, subnet):
    """Another strongSwan, which the first peer's namespace routes to. Returns its namespace and its charon."""
    other = stage.lab.namespace()
    stage.peer.run("ip link add second link eth0 type macvlan")
    stage.peer.run(f"ip link set second netns {other.pid}")
    for command in (
        "link set second up",
        "link set lo up",
        f"address add {SECOND}/24 dev second",
        f"address add {address}/32 dev lo",
    ):
        other.run(f"ip {command}")
    charon = stage.lab.enter_context(Charon(stage.installation, other))
    connections = connection(child={"local_ts": subnet}, local_addrs=SECOND, remote_addrs=OURS)
    charon.configure(swanctl_text({"connections": connections, "secrets": {"ike": {"secret": f'"{KEY}"'}}}))
    charon.start()
    return other, charon


def test_a_narrower_tunnel_that_is_down_keeps_its_packets_and_its_traffic_starts_it(backend_stage):
    stage = backend_stage
    stage.start_charon()
    stage.peer.run(f"ip address add {IN_BOTH}/32 dev lo")
    stage.start_gateway({"t": {}, "b": NARROW | {"start": "traffic"}})
    stage.echo().wait()
    to_the_wrong_peer = stage.echo(IN_BOTH)
    assert not to_the_wrong_peer.back(0.5) and stage.status("b")["state"] == "down"
    assert not to_the_wrong_peer.forth(0.5) and stage.status("b")["state"] == "connecting"

    other, _ = second_peer(stage, IN_BOTH, NARROW["remote_subnets"])
    Echo(stage, (stage.host, "10.1.0.2"), (other, IN_BOTH)).wait()
    assert not to_the_wrong_peer.back(0.5) and stage.echo().works()


def test_a_backup_sends_only_while_its_tunnel_is_down_whichever_is_rekeyed(stage):
    stage.start_charon()
    other, charon = second_peer(stage, FAR_HOST, "10.2.0.0/16")
    backup = {"peer": SECOND, "backup_for": "t", "local_subnets": None, "remote_subnets": None}
    stage.start_gateway({"spare": backup, "t": {"liveness": 1}})
    first, second = stage.echo(), Echo(stage, (stage.host, "10.1.0.2"), (other, FAR_HOST))
    for name in ("t", "spare"):
        stage.wait_up(name)
    with first.without_loss():
        for name in ("spare", "t", "spare"):
            run(stage, "rekey", name)
        charon.swanctl("--rekey", "--child", "t")
        stage.wait(lambda: stage.status("spare")["child_rekeys"] == 3, "the peer's rekey")
    assert second.back() and not second.forth(0.3)
    assert [(one["standby"], one["backup_for"], one["peer"]) for one in tunnels(stage).values()] == [
        (True, "t", SECOND),
        (False, None, THEIRS),
    ]
    assert "up,standby" in run(stage, "status")

    stage.charon.kill()
    second.wait(15)
    stage.charon.start()
    first.wait()
    assert not second.forth(0.3)


def test_the_fragments_of_a_datagram_all_go_to_the_tunnel_that_has_its_port(one_stage):
    stage = one_stage
    stage.start_charon()
    stage.start_gateway(
        {"t": {}, "b": {"peer": SECOND, "remote_subnets": "10.2.0.0/16[udp/7000]", "start": "respond"}}
    )
    stage.echo().wait()
    sender, receiver = stage.host.open_socket(), stage.peer.open_socket()
    receiver.bind((FAR_HOST, 7001))
    before = tunnels(stage)["t"]["out"]["bytes"]
    for port in (7000, 7001):
        sender.sendto(bytes(5000), (FAR_HOST, port))
    assert receiver.recv(9000) == bytes(5000)
    assert 5000 < tunnels(stage)["t"]["out"]["bytes"] - before < 5500
