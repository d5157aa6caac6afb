"""Traffic selectors, which mean the same to the sender and to the receiver."""

import pytest
from scapy.layers.inet import ICMP, TCP, UDP, IPOption_NOP
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment

from harness.esp import Sa, decap, encap, inner, spi_of

pytestmark = [pytest.mark.same_on_each_backend, pytest.mark.quick]

HTTPS = TCP(dport=443)
CASES = {  # source selectors, destination selectors, packets that match, packets that do not
    "several prefixes": (
        "10.1.0.0/24 10.7.0.1",
        "10.2.0.0/25 172.16.0.0/12",
        [inner(), inner(src="10.7.0.1", dst="172.31.255.255"), inner(dst="10.2.0.127")],
        [inner(src="10.7.0.2"), inner(dst="10.2.0.128"), inner(dst="172.32.0.0"), inner(6)],
    ),
    "all of IPv4 is none of IPv6": ("0.0.0.0/0", "0.0.0.0/0", [inner(src="1.2.3.4")], [inner(6)]),
    "a long IPv6 prefix": (
        "::/0",
        "fd02::8/127",
        [inner(6), inner(6, dst="fd02::8")],
        [inner(6, dst="fd02::a"), inner()],
    ),
    "a protocol on one side": (
        "10.1.0.0/16[udp]",
        "10.2.0.0/16",
        [inner() / UDP(), inner(proto=17, frag=9)],
        [inner() / TCP()],
    ),
    "a port": (
        "10.1.0.0/16",
        "10.2.0.0/16[tcp/443]",
        [inner() / HTTPS, inner(options=[IPOption_NOP()] * 4) / HTTPS, inner(flags="MF") / HTTPS],
        [inner() / TCP(sport=443), inner() / UDP(dport=443), inner(frag=9) / HTTPS, inner(proto=6) / b"\0\1"],
    ),
    "port ranges on both sides": (
        "10.1.0.0/16[17/1000-2000]",
        "10.2.0.0/16[udp/53] 10.2.0.0/16[udp/123]",
        [inner() / UDP(sport=1000, dport=53), inner() / UDP(sport=2000, dport=123)],
        [
            inner() / UDP(sport=999, dport=53),
            inner() / UDP(sport=2001, dport=53),
            inner() / UDP(sport=1000, dport=54),
        ],
    ),
    "past extension headers": (
        "fd01::/16",
        "fd02::/16[tcp/443]",
        [inner(6) / IPv6ExtHdrDestOpt() / HTTPS, inner(6) / IPv6ExtHdrFragment(m=1) / HTTPS],
        [inner(6) / IPv6ExtHdrDestOpt() / TCP(), inner(6) / IPv6ExtHdrFragment(offset=9) / HTTPS],
    ),
    "an ICMP type": (
        "10.1.0.0/16 fd01::/16",
        "10.2.0.0/16[icmp/8] fd02::/16[icmpv6/128]",
        [inner() / ICMP(type=8), inner(6) / ICMPv6EchoRequest()],
        [inner() / ICMP(type=0), inner(6) / ICMPv6EchoRequest(type=129)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_selectors(click, case):
    source, destination, *packets = CASES[case]
    matching, others = ([bytes(packet) for packet in group] for group in packets)
    sa = Sa(source_ts=source, destination_ts=destination)

    sent = encap(click, sa.sender(), matching + others)
    assert [sa.decrypt(packet) for packet in sent.results] == matching
    assert (sent.rejects, sent.reasons) == (others, {"no_sa": len(others)})

    encrypted = [
        sa.encrypt_raw(packet, n, next_header=4 if packet[0] >> 4 == 4 else 41)
        for n, packet in enumerate(matching + others, start=1)
    ]
    received = decap(click, sa.receiver(), encrypted)
    assert (received.results, received.reasons) == (matching, {"selector": len(others)})


def test_the_closest_match_wins_and_then_the_later(click):
    destinations = ["10.2.0.0/24[tcp/443]", "10.2.0.0/24", "10.2.0.0/16", "0.0.0.0/0", "0.0.0.0/0"]
    sas = "".join(Sa(0x100 + n, destination_ts=selector).sender() for n, selector in enumerate(destinations))
    packets = [inner() / HTTPS, inner() / TCP(), inner(dst="10.2.1.1") / HTTPS, inner(dst="10.3.0.1")]
    assert [spi_of(packet) for packet in encap(click, sas, packets).results] == [0x100, 0x101, 0x102, 0x104]


def test_neighbours_in_a_batch_that_differ_in_one_field_are_told_apart(click):
    sa = Sa(source_ts="10.1.0.5[udp/1] fd01::5", destination_ts="10.2.0.9[udp/2] fd02::9")
    ports = UDP(sport=1, dport=2)
    strangers = [
        inner(src="10.1.0.6") / ports,
        inner(dst="10.2.0.8") / ports,
        inner() / UDP(sport=2, dport=2),
        inner() / UDP(sport=1, dport=1),
        inner(proto=6) / ports,
        inner(frag=1) / ports,
        inner(6, src="a01:5::", dst="a02:9::") / ports,
    ]
    outcome = encap(click, sa.sender(), [packet for one in strangers for packet in (inner() / ports, one)])
    assert (outcome.ecalls, outcome.rejects) == (1, list(map(bytes, strangers)))


def test_an_expired_sa_does_not_fall_through_to_a_broader_one(click):
    sas = Sa().sender(SEQ=0xFFFFFFFF) + Sa(0x1002, destination_ts="0.0.0.0/0").sender()
    assert encap(click, sas, [inner()]).reasons == {"expired": 1}
