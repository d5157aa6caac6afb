"""32 tenants in one router and one agent. test/unit/ike/tenants_test.cc tries their blobs on each other."""

import json
import struct

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Dot1Q, Ether

from enclavegw import Failure
from harness import ike
from harness.sockets import SOL_PACKET, open_tap
from harness.tenants import ScriptedTenant, TenantGroup

PACKET_AUXDATA = 8
HOST = "02:00:00:00:00:55"


class Trunk:
    """Host 10.1.0.55 on every VLAN of a link. The kernel takes a tag off, and tells of it apart."""

    def __init__(self, namespace, interface):
        self._tap = open_tap(namespace, interface)
        self._tap.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)

    def send(self, vlan, to, packet):
        frame = Ether(src=HOST, dst=to)
        self._tap.send(bytes((frame / Dot1Q(vlan=vlan) if vlan else frame) / packet))

    def receive(self):
        while True:
            data, ((_, _, about),), *_ = self._tap.recvmsg(2000, 64)
            frame, vlan = Ether(data), struct.unpack_from("H", about, 16)[0]
            if ARP in frame and frame.pdst == "10.1.0.55":
                self.send(vlan, frame.src, ARP(op=2, hwsrc=HOST, psrc=frame.pdst, hwdst=frame.src, pdst=frame.psrc))
            elif frame.dst == HOST:
                return vlan, frame


def check_path(tenant, trunk, vlan):
    tenant.send(IP(src="10.2.0.2", dst="10.1.0.55") / UDP(dport=9, sport=9) / tenant.name)
    arrived_on, frame = trunk.receive()
    assert (arrived_on, frame.load) == (vlan, tenant.name.encode())
    trunk.send(vlan, frame.src, IP(src="10.1.0.55", dst="10.2.0.2") / UDP(dport=9, sport=9) / tenant.name)
    assert tenant.receive().load == tenant.name.encode()


@pytest.mark.usefixtures("strongswan")
def test_32_tenants_keep_apart_and_come_and_go_at_no_loss_to_the_rest(open_cloud, driver, backend):
    cloud = open_cloud(driver, backend, vms=1)
    group = TenantGroup(cloud, 31)
    cloud.connect(action="relay")
    members, trunk, echo = group.members, Trunk(cloud.switch, "gateway"), cloud.echo("vm1")
    echo.wait()
    for one in members:
        one.provision()
        one.connect()
    for vlan, (one, other) in enumerate(zip(members, members[1:] + members[:1], strict=True), 1):
        one.send(IP(src="10.2.0.2", dst="10.1.0.55") / UDP(), to=other)
        check_path(one, trunk, vlan)
        with pytest.raises(Failure, match="another tenant"):
            one.provision(into=other)
        impostor = other.peer(one.shared_key)
        impostor.init()
        assert impostor.send_request(ike.IKE_AUTH, impostor.auth_payloads()) == [ike.notify(24)]
    assert {one.read("decap.drop_reasons")["unknown_spi"] for one in members} == {1}

    with echo.without_loss():
        gone, newcomer = members.pop(0), ScriptedTenant(group, 40)
        cloud.lab.link(cloud.gateway.namespace, "eth3", cloud.switch, "own")
        newcomer.table |= {"inside.vlan": None, "inside.interface": "eth3"}
        members.append(newcomer)
        assert group.apply().startswith("- tenant.t1\n+ tenant.t40\n")
        newcomer.provision()
        newcomer.connect()
        check_path(newcomer, Trunk(cloud.switch, "own"), 0)
        with pytest.raises(Failure, match="no such tenant"):
            gone.status()

        without_esp, without_ike = members[:2]
        with cloud.gateway.router() as router:
            router.write(f"tenant_{without_esp.name}/esp.destroy")
        without_esp.send(IP() / UDP())
        cloud.gateway.agent.request("destroy", tenant=without_ike.name)
        cloud.wait(lambda: not without_ike.status()["provisioned"], "a new EnclaveIKE")
        assert without_ike.answers_ping()
        without_ike.provision()
        cloud.wait(lambda: cloud.gateway.log.count(f" {without_esp.name}: paired") == 2, "a new EnclaveESP")
        without_esp.connect()
        without_ike.connect()
        assert all(one.answers_ping() for one in members)
    for one in members:
        one.connect()  # its stray packet has earned a liveness check, which a scripted peer does not answer
    shown = json.loads(cloud.gateway.enclavegw("status", "--json", "--run-dir", "run"))["tunnels"]
    assert len(shown) == 32 and [one for one in shown if one["state"] != "up" or not one["in"]["packets"]] == []
    assert "is rekeyed" in cloud.gateway.enclavegw("rekey", "acme/t", "--ike", "--run-dir", "run")
    assert cloud.status()["tunnels"]["t"]["connections"] == 1


def test_a_change_that_cannot_be_applied_changes_nothing(open_cloud):
    cloud = open_cloud()
    group = TenantGroup(cloud, 1)
    cloud.start()
    (one,) = group.members
    one.provision()
    one.connect()
    assert group.apply() == "nothing has changed\n"
    for change, message in (
        ({"inside.interface": "eth9"}, "there is no eth9"),
        ({"inside.vlan": 1}, "this link too"),
    ):
        group.members[:] = [one, ScriptedTenant(group, 2)]
        group.members[1].table |= change
        with pytest.raises(Failure, match=message):
            group.apply()
    assert one.answers_ping() and set(cloud.gateway.agent.request("tenants")) == {"acme", "t1"}


def test_a_tenant_whose_interface_has_gone_keeps_no_other_from_changing(open_cloud, driver):
    cloud = open_cloud(driver)
    group = TenantGroup(cloud, 1)
    cloud.lab.link(cloud.gateway.namespace, "eth3", cloud.switch, "own")
    group.members[0].table |= {"inside.vlan": None, "inside.interface": "eth3"}
    group.write()
    cloud.start(remote_subnets="10.1.0.128/25")  # which needs a route, and so a hot-swap
    cloud.switch.run("ip link delete own")
    cloud.provision()
    with cloud.gateway.router() as router:
        assert "10.1.0.128/25" in router.read("tenant_acme/clear.table")
    group.members.clear()
    assert group.apply().startswith("- tenant.t1\n")
