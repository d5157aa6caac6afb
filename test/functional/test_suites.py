"""Every suite and encapsulation, both ways, against Scapy's ESP and against published vectors."""

import hmac
from itertools import product

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import in6_chksum
from scapy.utils import checksum

from harness.esp import OVER_IPV6, SUITES, Sa, datagram, decap, encap, esp_bytes, parse, sequence_of

pytestmark = pytest.mark.quick

EPOCH = 1 << 32


def every_form(suite):
    """An SA for each outer version, with and without UDP and ESN, and packets of both versions for it."""
    forms = product(({}, OVER_IPV6), ({}, {"UDP_PORT": 4500}), ({}, {"ESN": "true", "SEQ": 7 * EPOCH}))
    for n, (outer, udp, esn) in enumerate(forms):
        sa = Sa(0x1000 + n, suite, destination_ts=f"10.2.{n}.0/24 fd02:{n}::/32", options=udp | esn, **outer)
        packets = [datagram(size, f"10.2.{n}.9") for size in (20, 61, 62, 63, 64, 1300)]
        packets += [datagram(size, f"fd02:{n}::9") for size in (40, 1277)]
        yield sa, list(enumerate(packets, start=esn.get("SEQ", 0) + 1))


@pytest.mark.parametrize("suite", SUITES)
def test_scapy_opens_what_we_seal(click, suite):
    forms = list(every_form(suite))
    cases = [(sa, sequence, packet) for sa, packets in forms for sequence, packet in packets]
    outcome = encap(click, "".join(sa.sender() for sa, _ in forms), [packet for *_, packet in cases])

    for (sa, sequence, packet), encrypted in zip(cases, outcome.results, strict=True):
        assert sa.decrypt(encrypted, sequence) == packet
        assert sequence_of(encrypted) == sequence % EPOCH
        outer = parse(encrypted)
        assert (outer.src, outer.dst) == (sa.source, sa.destination)
        assert (UDP in outer) == ("UDP_PORT" in sa.options)
        if outer.version == 4:
            assert checksum(encrypted[:20]) == 0
            assert (outer.len, outer.ttl) == (len(encrypted), 64)
        else:
            assert (outer.plen, outer.hlim, outer.fl) == (len(encrypted) - 40, 64, 0)
        if UDP in outer:
            udp = encrypted[-len(esp_bytes(encrypted)) - 8 :]
            assert (outer[UDP].sport, outer[UDP].dport, outer[UDP].len) == (4500, 4500, len(udp))
            assert outer[UDP].chksum == 0 if outer.version == 4 else in6_chksum(17, outer[UDP], udp) == 0


@pytest.mark.parametrize("suite", SUITES)
def test_we_open_what_scapy_seals(click, suite):
    forms = list(every_form(suite))
    encrypted = [sa.encrypt(packet, sequence) for sa, packets in forms for sequence, packet in packets]
    outcome = decap(click, "".join(sa.receiver() for sa, _ in forms), encrypted)

    assert outcome.results == [packet for _, packets in forms for _, packet in packets]
    assert [
        (sa["spi"], sa["direction"], sa["suite"], sa["packets"], sa["bytes"], sa["seq"]) for sa in outcome.sas
    ] == [
        (sa.spi, "in", suite, len(packets), sum(len(packet) for _, packet in packets), packets[-1][0])
        for sa, packets in forms
    ]


@pytest.mark.parametrize(("sha", "icv_size"), [(256, 16), (384, 24), (512, 32)])
def test_the_icv_is_half_the_hash(click, sha, icv_size):
    """RFC 4868 2.3, and not the 96 bits of an early draft."""
    sa = Sa(suite=f"aes128-sha{sha}")
    (encrypted,) = map(esp_bytes, encap(click, sa.sender(), [datagram(100)]).results)
    assert encrypted[-icv_size:] == hmac.digest(sa.auth_key, encrypted[:-icv_size], f"sha{sha}")[:icv_size]


def test_cbc_ivs_show_no_pattern(click):
    encrypted = encap(click, Sa(suite="aes128-sha256").sender(), [datagram(100)] * 512).results
    ivs = [int.from_bytes(esp_bytes(packet)[8:24]) for packet in encrypted]
    for bit in range(128):
        assert 170 < sum(iv >> bit & 1 for iv in ivs) < 342


def test_rfc7634_appendix_a(click):
    sa = Sa(0x01020304, "chacha20poly1305", "203.0.113.153", "203.0.113.5", "198.51.100.5", "192.0.2.5")
    sa.key = bytes(range(0x80, 0xA4))
    encrypted = bytes.fromhex(
        "4500008c234500004032de5bcb007199cb00710501020304000000051011121314151617"
        "24039428b97f417e3c13753a4f05087b67c352e6a7fab1b982d466ef407ae5c614ee8099d52844eb61aa95dfab4c02f7"
        "2aa71e7c4c4f64c9befe2facc638e8f3cbec163fac469b502773f6fb94e664da9165b82829f641e0"
        "76aaa8266b7fb0f7b11b369907e1ad43"
    )
    plain = bytes.fromhex("45000054a6f200004001e778c6336405c000020508005b7a3a080000553bec1000073627")
    assert decap(click, sa.receiver(), [encrypted]).results == [plain + bytes(range(0x08, 0x38))]


def test_rfc3602_cases_7_and_8(click):
    """The RFC's packets have no ICV, and we take none without, so each is given one."""
    sa = Sa(0x8765, "aes128-sha256", "192.168.123.3", "192.168.123.200", "192.168.123.3", "192.168.123.200")
    sa.key = bytes.fromhex("0123456789abcdef" * 2)
    case_7 = bytes.fromhex(
        "00008765 00000002 f4e76524 4f6407ad f13dc138 0f673f37"
        "773b5241 a4c44922 5e4f3ce5 ed611b0c 237ca96c f74a9301 3c1b0ea1 a0cf70f8"
        "e4ecaec7 8ac53aad 7a0f022b 859243c6 47752e94 a859352b 8a4d4d2d ecd136e5"
        "c177f132 ad3fbfb2 201ac990 4c74ee0a 109e0ca1 e4dfe9d5 a100b842 f1c22f0d"
    )
    case_8 = bytes.fromhex(
        "00008765 00000005 85d47224 b5f3dd5d 2101d4ea 8dffab22"
        "15b92683 819596a8 047232cc 00f7048f e45318e1 1f8a0f62 ede3c3fc 61203bb5"
        "0f980a08 c9843fd3 a1b06d5c 07ff9639 b7eb7dfb 3512e5de 435e7207 ed971ef3"
        "d2726d9b 5ef6affc 6d17a0de cbb13892"
    )
    encrypted = [sa.carry(esp + hmac.digest(sa.auth_key, esp, "sha256")[:16]) for esp in (case_7, case_8)]
    assert decap(click, sa.receiver(), encrypted).results == [
        bytes.fromhex("45000054 09040000 4001f988 c0a87b03 c0a87bc8 08009f76 a90a0100 b49c083d 02a20400")
        + bytes(range(0x08, 0x38)),
        bytes.fromhex("45000044 090c0000 4001f990 c0a87b03 c0a87bc8 0800d63c aa0a0200 c69c083d a3de0300")
        + b"\xff" * 32,
    ]


def test_any_sa_takes_esp_bare_and_in_udp_and_from_any_address(click):
    """RFC 7296 2.23, and what a NAT does."""
    bare, own_port = Sa(), Sa(0x1002, options={"UDP_PORT": 5000})
    packet = datagram(100)
    arrivals = [
        (bare.outer(src="198.51.100.9") / UDP(sport=61000, dport=4500), bare),
        (own_port.outer(proto=50), own_port),
        (own_port.outer() / UDP(sport=61000, dport=5000), own_port),
        (bare.outer() / UDP(dport=5000), bare),
    ]
    encrypted = [outer / esp_bytes(sa.encrypt(packet, n)) for n, (outer, sa) in enumerate(arrivals, start=1)]
    outcome = decap(click, bare.receiver() + own_port.receiver(), encrypted)
    assert (outcome.results, outcome.reasons) == ([packet] * 3, {"not_esp": 1})


def test_udp_ports_may_differ(click):
    (encrypted,) = encap(click, Sa().sender(UDP_PORT=4500, REMOTE_UDP_PORT=61000), [datagram(100)]).results
    assert (IP(encrypted).sport, IP(encrypted).dport) == (4500, 61000)
