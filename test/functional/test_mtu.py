"""Packets of every size: too-big errors, fragments, and what the path says of its MTU."""

import time

import pytest
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import ICMPv6PacketTooBig, IPv6, defragment6, in6_chksum
from scapy.utils import checksum

from enclavegw.processes import wait_until
from harness.esp import OVER_IPV6, SUITES, Sa, datagram, decap, encap, inner
from harness.graphs import ETHERNET, PACKAGE, read_pcap, write_pcap

pytestmark = pytest.mark.same_on_each_backend

WITH_PORTS = {"destination_ts": "10.2.0.9[udp/7]"}  # so that packets are encrypted whole


def with_ports(size):
    return bytes(inner() / UDP(dport=7) / datagram(size)[28:])


@pytest.mark.parametrize("suite", SUITES)
def test_every_size_arrives_or_earns_an_error_whose_mtu_works(click, suite):
    forms = [(outer, udp) for outer in ({}, OVER_IPV6) for udp in ({}, {"UDP_PORT": 4500})]
    sas = [
        Sa(0x100 + n, suite, destination_ts=f"10.2.{n}.9", options=udp, **outer)
        for n, (outer, udp) in enumerate(forms)
    ]
    packets = [datagram(size, sa.destination_ts, dont_fragment=True) for sa in sas for size in range(20, 1521)]

    sent = encap(click, "".join(sa.sender() for sa in sas), packets)
    mtus = {error[44:48]: int.from_bytes(error[26:28]) for error in sent.errors}  # by the quoted destination
    assert len(sent.errors) == len(sent.rejects) and len(mtus) == len(sas)
    assert 1500 - 16 < max(map(len, sent.results)) <= 1500
    arrived = decap(click, "".join(sa.receiver() for sa in sas), sent.results).results
    assert arrived == [packet for packet in packets if len(packet) <= mtus[packet[16:20]]]
    assert [sa["inner_mtu"] for sa in sent.sas] == list(mtus.values())


@pytest.mark.parametrize("selectors", [{}, WITH_PORTS], ids=["before", "after"])
@pytest.mark.parametrize("udp", [{}, {"UDP_PORT": 4500}], ids=["bare", "udp"])
def test_every_size_that_may_be_fragmented_arrives_through_stock_elements(click, udp, selectors):
    sa = Sa(suite="aes128-sha256", options=udp, **selectors)
    packets = [with_ports(size) for size in [*range(1400, 1521), *range(2860, 2980), 9000, 40000]]
    write_pcap(click.folder / "in.pcap", packets)
    click.read(
        f"""{PACKAGE} esp :: EnclaveESP; {sa.sender(DF="set")} {sa.receiver()}
        FromDump(in.pcap, STOP true) -> EnclaveESPEncap(esp) -> fits :: CheckLength(1500)
            -> decap :: EnclaveESPDecap(esp) -> IPReassembler -> ToDump(out.pcap, ENCAP IP, SNAPLEN 0);
        fits[1] -> IPFragmenter(1500) -> IPReassembler -> decap;""",
        [],
    )
    assert sorted(read_pcap(click.folder / "out.pcap"), key=len) == packets


def test_the_error_is_a_proper_one(click):
    big4, big6 = datagram(1447, dont_fragment=True), datagram(1447, "fd02::9")
    error4, error6 = encap(click, Sa().sender(), [big4, big6]).errors
    icmp = IP(error4)
    assert (icmp.src, icmp.dst, icmp[ICMP].type, icmp[ICMP].code, icmp.nexthopmtu) == (
        "10.2.0.9",
        "10.1.0.5",
        3,
        4,
        1446,
    )
    assert (checksum(error4[:20]), checksum(error4[20:]), error4[28:]) == (0, 0, big4[:548])
    icmp6 = IPv6(error6)
    assert (icmp6.src, icmp6.dst, icmp6[ICMPv6PacketTooBig].mtu) == ("fd02::9", "fd01::5", 1446)
    assert (in6_chksum(58, icmp6.payload, error6[40:]), error6[48:]) == (0, big6[:1232])

    errors = encap(click, Sa().sender(), [big4, big6], ", ICMP_SOURCE 10.1.0.1, ICMP6_SOURCE fd01::1").errors
    assert (IP(errors[0]).src, IPv6(errors[1]).src) == ("10.1.0.1", "fd01::1")


def test_some_packets_earn_no_error(click):
    sa = Sa(source_ts="0.0.0.0/0", destination_ts="0.0.0.0/0")
    headers = [
        inner() / ICMP(type=11),
        inner(frag=9),
        inner(src="0.0.0.0"),
        inner(src="224.0.0.1"),
        inner(dst="224.0.0.1"),
    ]
    for header in headers:
        header.flags = "DF"
    outcome = encap(click, sa.sender(), [header / bytes(1480) for header in headers])
    assert (outcome.reasons, outcome.errors) == ({"too_big": len(headers)}, [])


def test_ipv6_of_1280_bytes_passes_any_path(click):
    sa = Sa(options={"MTU": 1000})
    outcome = encap(click, sa.sender(), [datagram(1280, "fd02::9"), datagram(1281, "fd02::9")])
    (encrypted,), (error,) = outcome.results, outcome.errors
    assert (sa.decrypt(encrypted), int(IP(encrypted).flags)) == (datagram(1280, "fd02::9"), 0)
    assert IPv6(error)[ICMPv6PacketTooBig].mtu == 1280


def test_outer_ipv6_leaves_in_fragments(click):
    sa, packet = Sa(options={"MTU": 1280}, **OVER_IPV6, **WITH_PORTS), with_ports(3000)
    fragments = encap(click, sa.sender(), [packet]).results
    assert [len(fragment) for fragment in fragments[:-1]] == [1280, 1280]
    assert sa.decrypt(bytes(defragment6([IPv6(fragment) for fragment in fragments]))) == packet


def test_every_size_arrives_over_ipv6(click):
    sa = Sa(options={"MTU": 1280}, **OVER_IPV6)
    packets = [datagram(size) for size in range(1100, 2600)] + [
        datagram(size, "fd02::9") for size in range(1100, 1281)
    ]
    write_pcap(click.folder / "in.pcap", packets, ETHERNET)
    click.read(
        f"""{PACKAGE} esp :: EnclaveESP; {sa.sender()} {sa.receiver()}
        FromDump(in.pcap, STOP true) -> EnclaveESPEncap(esp) -> ToDump(wire.pcap, ENCAP IP, SNAPLEN 0)
            -> IPDefragmenter -> EnclaveESPDecap(esp) -> IPDefragmenter
            -> ToDump(out.pcap, ENCAP IP, SNAPLEN 0);""",
        [],
    )
    assert max(map(len, read_pcap(click.folder / "wire.pcap"))) == 1280
    assert read_pcap(click.folder / "out.pcap") == packets


def test_the_largest_packet(click):
    sa = Sa(options={"MTU": 65535}, **WITH_PORTS)
    outcome = encap(click, sa.sender(), [with_ports(65478), with_ports(65479), with_ports(65535)])
    assert outcome.reasons == {"too_big": 2}
    assert decap(click, sa.receiver(), outcome.results).results == [with_ports(65478)]


def from_the_path(sa, mtu, quoted=None):
    quoted = (quoted or sa).encrypt(datagram(1400))[:200]
    if ":" in sa.source:
        return bytes(IPv6(src="2001:db8::99", dst=sa.source) / ICMPv6PacketTooBig(mtu=mtu) / quoted)
    return bytes(IP(src="198.51.100.1", dst=sa.source) / ICMP(type=3, code=4, nexthopmtu=mtu) / quoted)


@pytest.mark.parametrize(
    ("sa", "floor"),
    [(Sa(), 576), (Sa(options={"UDP_PORT": 4500}), 576), (Sa(**OVER_IPV6), 1280)],
    ids=["4", "udp", "6"],
)
def test_the_path_lowers_the_mtu_but_never_raises_it_or_passes_the_floor(click, sa, floor):
    outcome = decap(click, sa.sender(), [from_the_path(sa, mtu) for mtu in (1400, 1450)])
    assert (outcome.sas[0]["path_mtu"], outcome.rejects, outcome.results) == (1400, [], [])
    assert decap(click, sa.sender(), [from_the_path(sa, 68)]).sas[0]["path_mtu"] == floor


def test_errors_about_other_packets_change_nothing(click):
    sa = Sa()
    good = from_the_path(sa, 1400)
    strangers = [
        from_the_path(sa, 1400, Sa(0x1000)),
        from_the_path(sa, 1400, Sa(destination="192.0.2.1")),
        good[:-1] + bytes([good[-1] ^ 1]),
        IP(dst=sa.source) / ICMP(type=3, code=4, nexthopmtu=1400) / sa.outer() / UDP(),
    ]
    outcome = decap(click, sa.sender(), strangers)
    assert (outcome.sas[0]["path_mtu"], outcome.reasons) == (1500, {"not_esp": len(strangers)})


def test_errors_from_the_path_can_be_ignored(soft_click):
    sa, soft_click.esp_arguments = Sa(), "PMTU_AGE 0"
    outcome = decap(soft_click, sa.sender(), [from_the_path(sa, 1400)])
    assert (outcome.sas[0]["path_mtu"], outcome.reasons) == (1500, {"not_esp": 1})


def test_a_lowered_mtu_is_passed_on_and_then_ages(driver, backend, start_router):
    sa = Sa()
    control = start_router(
        driver,
        f"""{PACKAGE} esp :: EnclaveESP(PMTU_AGE 2); {sa.sender()}
        path :: InfiniteSource(DATA \\<{from_the_path(sa, 1400).hex()}>, LIMIT 1)
            -> EnclaveESPDecap(esp) -> Discard;
        host :: InfiniteSource(DATA \\<{datagram(1400, dont_fragment=True).hex()}>, LIMIT 1, ACTIVE false)
            -> encap :: EnclaveESPEncap(esp) -> Discard;""",
        backend=backend,
    ).control
    wait_until(lambda: control.read_json("esp.sas")[0]["path_mtu"] == 1400, "the error")
    control.write("host.active", "true")
    wait_until(lambda: control.read_json("encap.drop_reasons") == {"too_big": 1}, "a reject")
    time.sleep(2)
    control.write("host.reset")
    wait_until(lambda: control.read_json("encap.count") == 1, "the packet to fit again")
