"""TUNDevice and IPsecSockets, between a real kernel and a peer that Scapy plays."""

import signal
import socket
import struct

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, defragment
from scapy.layers.inet6 import ICMPv6PacketTooBig, IPv6
from scapy.layers.l2 import Ether
from scapy.layers.sctp import SCTP, SCTPChunkData

from enclavegw import Failure
from enclavegw.processes import wait_until
from harness.esp import OVER_IPV6, Sa, inner, parse
from harness.graphs import PACKAGE
from harness.kernel_mode import add_addresses
from harness.sockets import open_tap
from harness.testbed import family_of

OWN_MAC, PEERS_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
OWN, FAR = {4: "10.1.0.5", 6: "fd01::5"}, {4: "10.2.0.9", 6: "fd02::9"}
UDP_SEGMENT, SOL_PACKET, PACKET_VNET_HDR = 103, 263, 15
GRAPH = """esp :: EnclaveESP;
    tun :: TUNDevice(tun0) -> encap :: EnclaveESPEncap(esp) -> wire :: IPsecSockets;
    wire -> decap :: EnclaveESPDecap(esp) -> tun;
    encap[1], decap[1] -> Discard;
    encap[2] -> tun;"""

every_outside = pytest.mark.parametrize("outside", ["ipv4", "ipv4-udp", "ipv6", "ipv6-udp"])


class Machine:
    """Its tunnel uses the second of its addresses, which the kernel would not choose."""

    def __init__(self, lab, start_router, driver, outside):
        ends = OVER_IPV6 if "6" in outside else {"source": "192.0.2.1", "destination": "192.0.2.2"}
        options = {"UDP_PORT": 4500} if "udp" in outside else {}
        self.out = Sa(options=options, **ends)
        self.back = Sa(
            0x1002, "aes256gcm16", *reversed(ends.values()), self.out.destination_ts, self.out.source_ts, options
        )
        self.here, there = lab.namespace(), lab.namespace()
        lab.link(self.here, "eth0", there, "wire")
        add_addresses(self.here, "eth0", "192.0.2.9/24", "192.0.2.1/24", "2001:db8::1/64", "2001:db8::3/64")
        self.here.ip(
            f"link set eth0 address {OWN_MAC} gso_max_segs 1",  # so that the tap sees what a wire would carry
            f"neighbour add {self.out.destination} lladdr {PEERS_MAC} dev eth0",
            "link set lo up",
            "tuntap add tun0 mode tun",
            "link set tun0 addrgenmode none",
            "link set tun0 up",
        )
        add_addresses(self.here, "tun0", *OWN.values())
        self.here.ip("route add 10.2.0.0/16 dev tun0", "route add fd02::/16 dev tun0")
        self.graph = PACKAGE + self.out.sender() + self.back.receiver() + GRAPH
        self.router = start_router(driver, self.graph, backend="soft", wrapper=self.here.wrapper)
        self.control, self.tap, self._sequence = self.router.control, open_tap(there, "wire"), 0
        wait_until(lambda: "state UP" in self.here.run("ip link show tun0"), "the device's carrier")

    def socket(self, version):
        made = self.here.open_socket(family_of(OWN[version]))
        made.bind((OWN[version], 5000))
        return made

    def send(self, packet):
        self.tap.send(bytes(Ether(src=PEERS_MAC, dst=OWN_MAC) / parse(bytes(packet))))

    def send_inside(self, *packets):
        for packet in packets:
            self._sequence += 1
            self.send(self.back.encrypt(packet, self._sequence))

    def receive(self):
        """Returns the next packet for the peer."""
        while (frame := self.tap.recv(65535))[0] & 1:  # multicast
            pass
        return frame[14:]

    def receive_inside(self):
        return parse(self.out.decrypt(self.receive()))

    def path_mtu(self):
        return next(sa["path_mtu"] for sa in self.control.read_json("esp.sas") if sa["direction"] == "out")


@pytest.fixture
def start(lab, start_router, driver):
    return lambda outside="ipv4-udp": Machine(lab, start_router, driver, outside)


def reply(version, transport):
    return inner(version, src=FAR[version], dst=OWN[version]) / transport


def has_right_checksum(packet):
    fresh = packet.copy()
    del fresh.payload.chksum
    return bytes(fresh) == bytes(packet)


@pytest.mark.quick
@every_outside
def test_either_version_travels_in_either_and_leaves_from_the_sas_address(start, outside):
    machine = start(outside)
    for version in (4, 6):
        own = machine.socket(version)
        own.sendto(b"forth", (FAR[version], 6000))
        esp = machine.receive()
        assert (parse(esp).src, parse(esp).dst) == (machine.out.source, machine.out.destination)
        sent = parse(machine.out.decrypt(esp))
        assert sent.load == b"forth" and has_right_checksum(sent)
        machine.send_inside(reply(version, UDP(sport=6000, dport=5000) / b"back"))
        assert own.recv(100) == b"back"
    assert [machine.control.read_json(f"wire.{name}") for name in ("count", "received", "drops")] == [2, 2, 0]


@pytest.mark.parametrize("version", [4, 6])
def test_a_merged_datagram_leaves_as_its_segments(start, version):
    machine, payload = start(), bytes(range(251)) * 40
    own = machine.socket(version)
    own.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 1001)
    own.sendto(payload, (FAR[version], 6000))
    segments = [machine.receive_inside() for _ in range(11)]
    assert b"".join(one.load for one in segments) == payload and all(map(has_right_checksum, segments))


@pytest.mark.parametrize("version", [4, 6])
def test_an_unfinished_sctp_checksum_is_finished_as_a_crc(start, version):
    machine = start()
    packet = inner(version, src=OWN[version], dst=FAR[version]) / SCTP() / SCTPChunkData(data=bytes(range(100)))
    unfinished = packet.copy()
    unfinished[SCTP].chksum = 0
    device = machine.here.open_socket(socket.AF_PACKET, socket.SOCK_RAW)
    device.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    device.bind(("tun0", 0x0800 if version == 4 else 0x86DD))
    needs_checksum = struct.pack("=BBHHHH", 1, 0, 0, 0, len(packet) - len(packet[SCTP]), 8)
    device.send(needs_checksum + bytes(unfinished))
    assert bytes(machine.receive_inside()) == bytes(packet)


@pytest.mark.parametrize("version", [4, 6])
def test_segments_are_joined_for_the_kernel_but_never_one_with_a_wrong_checksum(start, version):
    machine, size = start(), 500
    segments = [reply(version, TCP(seq=size * number, flags="A") / bytes([number] * size)) for number in range(9)]
    for number, one in enumerate(segments):
        one.id = number
    segments[4][TCP].chksum = 1
    device = machine.here.open_socket(socket.AF_PACKET, socket.SOCK_DGRAM)
    device.bind(("tun0", 0x0800 if version == 4 else 0x86DD))
    machine.router.process.send_signal(signal.SIGSTOP)  # so that they make one batch
    machine.send_inside(*segments)
    machine.router.process.send_signal(signal.SIGCONT)
    written = [parse(device.recv(65535)) for _ in range(3)]
    assert [one.load for one in written] == [
        b"".join(one.load for one in segments[a:b]) for a, b in ((0, 4), (4, 5), (5, 9))
    ]
    assert written[1][TCP].chksum == 1


@every_outside
def test_a_routers_too_big_error_lowers_the_path_mtu_and_the_sender_hears_of_it(start, outside):
    machine = start(outside)
    own = machine.socket(4)
    own.connect((FAR[4], 6000))
    own.send(bytes(1350))
    esp = machine.receive()
    if "6" in outside:
        machine.send(IPv6(src="2001:db8::fe", dst=machine.out.source) / ICMPv6PacketTooBig(mtu=1300) / esp[:200])
    else:
        machine.send(
            IP(src="192.0.2.254", dst=machine.out.source) / ICMP(type=3, code=4, nexthopmtu=1300) / esp[:200]
        )
    wait_until(lambda: machine.path_mtu() == 1300, "the path MTU")
    own.send(bytes(1350))
    with pytest.raises(OSError, match="too long"):
        own.recv(1)
    own.send(bytes(1350))  # which the kernel now fragments
    pieces = [machine.receive() for _ in range(2)]
    assert max(map(len, pieces)) <= 1300
    assert defragment([parse(machine.out.decrypt(one)) for one in pieces])[0].load == bytes(1350)


@every_outside
def test_an_interface_that_becomes_narrower_lowers_the_path_mtu(start, outside):
    machine = start(outside)
    machine.here.run("ip link set eth0 mtu 1300")
    machine.socket(4).sendto(bytes(1350), (FAR[4], 6000))
    assert all(len(machine.receive()) <= 1300 for _ in range(2))  # that packet still goes, in fragments
    wait_until(lambda: machine.path_mtu() == 1300, "the path MTU")


def test_hot_swaps_lose_nothing_in_either_direction(start):
    machine, count = start(), 20
    own = machine.socket(4)
    for number in range(count):
        own.sendto(b"%d" % number, (FAR[4], 6000))
        machine.send_inside(reply(4, UDP(sport=6000, dport=5000) / (b"%d" % number)))
        machine.control.hot_swap(machine.graph)
    expected = [b"%d" % number for number in range(count)]
    assert [machine.receive_inside().load for _ in expected] == [own.recv(10) for _ in expected] == expected


def test_a_deleted_device_is_reported(start):
    machine = start()
    machine.here.run("ip link delete tun0")
    wait_until(lambda: not machine.control.read_json("tun.link"), "the router to notice")
    machine.send_inside(reply(4, UDP()))
    wait_until(lambda: machine.control.read_json("tun.drop_reasons") == {"device_down": 1}, "the drop")


@pytest.mark.parametrize(
    ("graph", "error"),
    [
        ("a :: TUNDevice(t0) -> b :: TUNDevice(t0) -> a;", "one of its own"),
        ("a :: TUNDevice(lo) -> a;", "is no TUN device"),
        ("a :: IPsecSockets -> b :: IPsecSockets(PORTS 500) -> a;", "addresses of its own"),
        ("a :: IPsecSockets(PORTS 0) -> a;", "PORTS"),
        ("a :: IPsecSockets(PORTS 5000) -> a;", "UDP port 5000 at 0.0.0.0: Address already in use"),
    ],
)
def test_what_cannot_be_opened_is_named(lab, start_router, driver, graph, error):
    here = lab.namespace()
    here.open_socket().bind(("", 5000))
    with pytest.raises(Failure, match=error):
        start_router(driver, PACKAGE + graph, wrapper=here.wrapper)
