"""Packets without DF are fragmented before they are encrypted, since some peers drop ESP that is in fragments."""

import pytest
from scapy.layers.inet import IP, TCP, UDP, IPOption_Router_Alert, IPOption_RR, defragment, fragment
from scapy.utils import checksum

from harness.esp import OVER_IPV6, SUITES, Sa, datagram, encap, inner, sequence_of

pytestmark = pytest.mark.quick


def opened(sa, results):
    """By Scapy. Each must be a whole ESP packet."""
    assert all(one[0] >> 4 == 6 or (IP(one).frag, IP(one).flags.MF) == (0, False) for one in results)
    return [sa.decrypt(one) for one in results]


@pytest.mark.parametrize("suite", SUITES)
def test_each_fragment_is_an_esp_packet_that_fits_and_the_order_is_kept(click, suite):
    sa = Sa(suite=suite, options={"MTU": 1460, "UDP_PORT": 4500})
    sizes = (100, 1500, 1300, 3000, 9000, 64)
    packets = [bytes(inner(id=size) / UDP() / (bytes(range(256)) * 40)[: size - 28]) for size in sizes]
    results = encap(click, sa.sender(), packets).results
    assert max(map(len, results)) <= 1460
    assert list(map(sequence_of, results)) == list(range(1, len(results) + 1))
    parts = [IP(one) for one in opened(sa, results)]
    assert list(dict.fromkeys(part.id for part in parts)) == list(sizes)
    assert {bytes(whole) for whole in defragment(parts)} == set(packets)


@pytest.mark.parametrize(
    "outer", [{"options": {"MTU": 576}}, {"options": {"MTU": 1280}} | OVER_IPV6], ids=["4", "6"]
)
def test_the_largest_packets_fit_the_smallest_paths(soft_click, outer):
    sa = Sa(suite="aes256-sha512", **outer)
    packets = [datagram(65535)] * 3
    results = encap(soft_click, sa.sender(), packets).results
    assert max(map(len, results)) <= sa.options["MTU"]
    assert b"".join(one[20:] for one in opened(sa, results)) == packets[0][20:] * 3


def test_a_fragment_is_fragmented_further_and_only_copied_options_go_into_later_ones(soft_click):
    sa = Sa()
    options = [IPOption_RR(routers=["0.0.0.0"]), IPOption_Router_Alert()]
    whole = inner(options=options) / UDP() / (bytes(range(250)) * 17)
    parts = opened(sa, encap(soft_click, sa.sender(), fragment(whole, 2400)).results)
    assert [checksum(part[:32]) for part in parts] == [0] * 4
    assert [(IP(part).frag * 8, bool(IP(part).flags.MF)) for part in parts] == [
        (0, True),
        (1408, True),
        (2400, True),
        (3808, False),
    ]
    assert b"".join(part[32:] for part in parts) == bytes(whole)[32:]
    assert (parts[0][20:32], parts[1][20:32]) == (bytes(whole)[20:32], b"\x01" * 7 + bytes(whole)[27:32])


def test_where_the_selectors_have_ports_the_packet_is_encrypted_whole(soft_click):
    wide, narrow = Sa(0x1001), Sa(0x1002, destination_ts="10.2.0.9[tcp/443]")
    secure, other = (bytes(inner() / TCP(dport=port, flags="A") / bytes(2000)) for port in (443, 80))
    whole, *parts = encap(soft_click, wide.sender() + narrow.sender(), [secure, other]).results
    assert narrow.decrypt(whole) == secure
    assert bytes(defragment([IP(one) for one in opened(wide, parts)])[0]) == other and len(parts) == 2
