"""EnclaveIKEBridge, with the test in the agent's place."""

import socket
import struct
from contextlib import closing

import pytest
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import IPv6

from enclavegw.control import HandlerError
from enclavegw.processes import wait_until
from harness.esp import Sa, datagram
from harness.graphs import PACKAGE, read_pcap, write_pcap

pytestmark = pytest.mark.quick

IKE = b"\1" * 16 + bytes([0, 0x20, 37, 8]) + bytes(4) + (28).to_bytes(4)
OUTER = {4: IP(src="192.0.2.2", dst="192.0.2.1"), 6: IPv6(src="2001:db8::2", dst="2001:db8::1")}


def address(text):
    six = ":" in text
    return socket.inet_pton(socket.AF_INET6 if six else socket.AF_INET, text).ljust(16, b"\0") + (
        6 if six else 4
    ).to_bytes(8)


def link_message(outer, local_port, remote_port, message):
    """As enclaves/host/bridge_link.hh has it."""
    return (
        b"\1"
        + address(outer.dst)
        + address(outer.src)
        + struct.pack("!HHI", local_port, remote_port, len(message))
        + message
        + b"\0\0"
    )


def graph(folder, name="esp"):
    return f"""{PACKAGE} {name} :: EnclaveESP;
        source :: FromDump("{folder}/in.pcap", ACTIVE false) -> ike :: EnclaveIKEBridge({name}, AGENT ike.sock)
            -> ToDump("{folder}/out.pcap", ENCAP IP, UNBUFFERED true);
        ike[1] -> passed :: Counter -> ToDump("{folder}/rest.pcap", ENCAP IP, UNBUFFERED true);"""


@pytest.fixture
def bridge(start_router, driver, tmp_path):
    def start(packets=()):
        write_pcap(tmp_path / "in.pcap", packets)
        return start_router(driver, graph(tmp_path), backend="soft")

    return start


def connect(router):
    agent = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    agent.settimeout(10)
    agent.connect(str(router.socket_path.with_name("ike.sock")))
    wait_until(lambda: router.control.read_json("ike.connected"), "the bridge to accept")
    return closing(agent)


@pytest.mark.parametrize("version", OUTER)
def test_it_tells_ike_from_esp_and_keepalives(bridge, tmp_path, version):
    outer = OUTER[version]

    def udp(port, payload):
        return bytes(outer / UDP(sport=7, dport=port) / payload)

    others = [
        udp(4500, b"\0\0\1\0" + bytes(40)),
        udp(4500, b"\xfe"),
        udp(53, IKE),
        bytes(outer / ICMP()),
        Sa().encrypt(datagram(100)),
    ]
    ike = [udp(500, IKE), udp(4500, bytes(4) + IKE)]
    router = bridge([udp(4500, b"\xff"), udp(500, IKE[:-1]), udp(4500, bytes(4)), *ike, *others])
    with connect(router) as agent:
        router.control.write("source.active", "true")
        assert [agent.recv(999) for _ in ike] == [link_message(outer, port, 7, IKE) for port in (500, 4500)]
        wait_until(lambda: len(read_pcap(tmp_path / "rest.pcap")) == len(others), "the rest")
    assert read_pcap(tmp_path / "rest.pcap") == list(map(bytes, others))
    counts = [router.control.read_json(f"ike.{name}") for name in ("count", "keepalives", "drop_reasons")]
    assert counts == [2, 1, {"bad_length": 2}]


@pytest.mark.parametrize("version", OUTER)
def test_the_agents_datagrams_leave_as_scapy_would_make_them(bridge, tmp_path, version):
    outer, router = OUTER[version], bridge()
    cases = [(500, IKE, IKE), (4500, IKE, bytes(4) + IKE), (4500, b"", b"\xff")]
    with connect(router) as agent:
        for port, message, _ in cases:
            agent.send(link_message(outer, port, 7, message))
        wait_until(lambda: len(read_pcap(tmp_path / "out.pcap")) == len(cases), "the datagrams")
    for packet, (port, _, payload) in zip(read_pcap(tmp_path / "out.pcap"), cases, strict=True):
        fields = {"id": IP(packet).id} if version == 4 else {}
        assert packet == bytes(
            type(outer)(src=outer.dst, dst=outer.src, **fields) / UDP(sport=port, dport=7) / payload
        )


def test_esp_that_comes_before_its_sa_is_held_back_in_order_and_within_a_limit(bridge, tmp_path):
    def esp(spi, number):
        return bytes(OUTER[4] / UDP(dport=4500) / (struct.pack("!II", spi, number) + bytes(20_000)))

    def tell(agent, hold):
        sent = router.control.read_json("ike.sent")
        agent.send(b"\0\0\1" + struct.pack("!I?", 0x1001, hold))
        agent.send(link_message(OUTER[4], 500, 500, IKE))
        wait_until(lambda: router.control.read_json("ike.sent") > sent, "the bridge to read it")

    early = [esp(0x1001, number) for number in range(220)]
    fits = (4 << 20) // (len(early[0]) + 64)
    router = bridge([*early, esp(0x1002, 0)])
    with connect(router) as agent:
        tell(agent, True)
        router.control.write("source.active", "true")
        wait_until(lambda: router.control.read_json("passed.count") == 221 - fits, "the rest")
        tell(agent, False)
    assert router.control.read_json("ike.held") == fits
    assert [packet[28:36] for packet in read_pcap(tmp_path / "rest.pcap")] == [
        packet[28:36] for packet in (*early[fits:], esp(0x1002, 0), *early[:fits])
    ]


def test_with_no_agent_ike_is_counted_and_the_rest_goes_on(bridge):
    router = bridge([OUTER[4] / UDP(dport=500) / IKE, Sa().encrypt(datagram(100))] * 50)
    with connect(router) as agent:
        agent.send(b"nonsense")
        assert agent.recv(1) == b""
    router.control.write("source.active", "true")
    wait_until(lambda: router.control.read_json("passed.count") == 50, "the ESP packets")
    assert router.control.read_json("ike.drop_reasons") == {"no_agent": 50}


def test_the_agent_stays_connected_through_a_swap_unless_the_enclave_is_another(bridge, tmp_path):
    router = bridge()
    with connect(router) as agent:
        router.control.hot_swap(graph(tmp_path))
        with pytest.raises(HandlerError):
            router.control.hot_swap(graph(tmp_path, "other") + "Nonsense;")
        agent.send(link_message(OUTER[4], 500, 500, IKE))
        wait_until(lambda: router.control.read_json("ike.sent") == 1, "the datagram")
        router.control.hot_swap(graph(tmp_path, "other"))
        assert agent.recv(1) == b""


def test_its_handlers_refuse_what_is_wrong(bridge):
    control = bridge().control
    for handler, value, message in (
        ("channel", "xyz", "expected hex digits"),
        ("channel", "04" + "01" * 40, "is for another enclave"),
        ("channel", "", "malformed"),
        ("send", "4096", "no such SA"),
        ("send", "7", "SPI"),
        ("move", "4096, REMOTE 192.0.2.9", "PORT"),
    ):
        with pytest.raises(HandlerError, match=message):
            control.write(f"ike.{handler}", value)
    control.write("ike.delete", "4096")
    assert control.read_json("ike.children") == []


@pytest.mark.parametrize(
    ("bridges", "message"),
    [
        (["esp"], "AGENT"),
        (["esp, AGENT missing/ike.sock"], "cannot listen at missing/ike.sock"),
        (["esp, AGENT " + "x" * 200], "path of 1 to 107 bytes"),
        (["esp, AGENT a.sock", "esp, AGENT b.sock"], "expected an ENCLAVE and an AGENT of its own"),
    ],
    ids=range(4),
)
def test_a_wrong_argument_is_named(soft_click, bridges, message):
    lines = "".join(f"Idle -> EnclaveIKEBridge({arguments}) -> Discard;" for arguments in bridges)
    assert message in soft_click.refusal(f"{PACKAGE} esp :: EnclaveESP; {lines}")


def test_a_channel_message_may_come_in_parts(bridge):
    control = bridge().control
    record = "04" + "00" * 30
    with pytest.raises(HandlerError) as whole:
        control.write("ike.channel", record)
    with pytest.raises(HandlerError, match="malformed"):
        control.write("ike.channel", record[20:])
    control.write("ike.channel", record[:10] + "+")
    control.write("ike.channel", record[10:20] + "+")
    with pytest.raises(HandlerError) as in_parts:
        control.write("ike.channel", record[20:])
    assert str(in_parts.value) == str(whole.value) and "malformed" not in str(whole.value)
    with pytest.raises(HandlerError, match="at most 32 MB"):
        for _ in range(1100):
            control.write("ike.channel", "00" * 32_000 + "+")
