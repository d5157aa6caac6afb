"""What a host finds in its processes, and what a scripted peer sees of the Data Plane Address payload."""

import os
import socket
import struct

import pytest
from scapy.layers.inet import IP, UDP

from enclavegw_lab.memory import ProcessMemory
from harness import ike
from harness.ike import KeyShare, Peer, Wire
from harness.tenants import SUITE
from harness.testbed import KEY, OURS, THEIRS

DATA_PLANE_ADDRESS = 200
VENDOR_ID = b"enclavegw data plane address 1"


class Site:
    """The far host, behind a scripted peer."""

    def __init__(self, cloud):
        self._cloud, self._number = cloud, 0
        self._esp = cloud.peer.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_ESP)

    def send(self, sas, address, payload):
        self._number += 1
        encrypted = sas[0].encrypt(IP(src="10.2.0.2", dst=address) / UDP(sport=9, dport=9) / payload, self._number)
        self._esp.sendto(bytes(encrypted)[20:], (OURS, 0))

    def exchange(self, sas, vm, payload):
        with self._cloud.vms[vm].namespace.open_socket() as near:
            near.bind((self._cloud.address(vm), 9))
            self.send(sas, self._cloud.address(vm), payload)
            near.sendto(*near.recvfrom(2000))
        assert IP(sas[1].decrypt(self._esp.recv(2000))).load == payload


def linked(cloud):
    cloud.wait(lambda: all(one["hops"]["t"] for one in cloud.status()["endpoints"].values()), "the hops")


@pytest.mark.parametrize("action", ["forward", "relay"])
def test_outside_their_enclaves_router_and_agent_hold_no_payload_and_no_key(
    open_cloud, installation, driver, action
):
    if reason := installation.why_not("sgx-sim"):
        pytest.skip(f"backend sgx-sim: {reason}")
    cloud = open_cloud(driver, "sgx-sim", vms=1)
    cloud.start(**SUITE | {"esp": "aes256gcm16-x25519"}, action=action)
    cloud.provision()
    linked(cloud)
    peer, site, marker = Peer(Wire(cloud)), Site(cloud), os.urandom(16)
    first = peer.sas(peer.connect(), peer.nonces)
    site.exchange(first, "vm1", marker * 60)

    old, share, nonce, peer.child_spi = peer.child_spi, KeyShare(), os.urandom(32), b"\xc2\0\0\1"
    request = [
        ike.notify(ike.REKEY_SA, spi=old),
        *peer.child_payloads(True, group=ike.X25519),
        (ike.NONCE, nonce),
        share.payload,
    ]
    answer = dict(peer.send_request(ike.CREATE_CHILD_SA, request))
    secret = share.agree(answer[ike.KE][4:])
    second = peer.sas(answer, secret + nonce + answer[ike.NONCE])
    peer.send_request(ike.INFORMATIONAL, [ike.delete(old)])
    site.exchange(second, "vm1", marker * 60)

    keys = peer.secrets | {"psk": KEY.encode(), "pfs": secret}
    keys |= {f"child {number}": sa.key for number, sa in enumerate((*first, *second))}
    wanted = {f"{name}/{half}": key[half : half + 16] for name, key in keys.items() for half in (0, 16)}
    wanted |= {"payload": marker, "psk as hex": KEY.encode().hex().encode()[:32]}
    for service, inside in (("agent", {"psk/0", "SK_ei/0"}), ("router", {"child 2/0", "child 3/0"})):
        memory = ProcessMemory(cloud.gateway.pid(service))
        enclaves = memory.simulated_enclaves(installation.images)
        assert len(enclaves) == 1
        found, size = memory.search(memory.outside(enclaves), wanted)
        assert found == set() and size > 1 << 20
        assert memory.search(memory.within(enclaves), wanted)[0] >= inside  # so the search works


def addresses(*listed):
    """As docs/endpoints.md lays it out."""
    return struct.pack("!Hxx", len(listed)) + b"".join(b"\1\0\0\0" + socket.inet_aton(one) for one in listed)


def test_the_data_plane_address_payload_is_sent_and_only_narrows(open_cloud):
    cloud = open_cloud(vms=2)
    wire, site = Wire(cloud), Site(cloud)
    cloud.start(**SUITE | {"start": "always"}, action="relay", peer_endpoints=["10.2.0.9"])
    cloud.provision()
    payloads = Peer(wire, initiator=False).accept()
    assert payloads[DATA_PLANE_ADDRESS] == addresses(OURS, "10.1.0.11", "10.1.0.12", "10.2.0.9")
    assert payloads[ike.VENDOR] == VENDOR_ID
    linked(cloud)

    def connect(vendor):
        peer = Peer(wire)
        peer.init()
        wish = [(ike.VENDOR, vendor), (DATA_PLANE_ADDRESS, addresses(THEIRS, "10.1.0.12", "10.1.0.200"))]
        answer = peer.send_request(ike.IKE_AUTH, [*peer.auth_payloads(), ike.notify(16384), *wish])
        return peer.sas(dict(answer), peer.nonces)

    site.exchange(connect(b"another's, whose type 200 means something else"), "vm1", b"not narrowed")
    sas = connect(VENDOR_ID)
    for unwanted in ("10.1.0.11", "10.1.0.200"):
        site.send(sas, unwanted, b"no")
    site.exchange(sas, "vm2", b"yes")
    with cloud.gateway.router() as router:
        assert router.read_json("tenant_acme/decap.drop_reasons")["refused"] == 2
