"""How inner and outer headers bear on each other: RFC 4301 5.1.2 and 8.1, RFC 6040, and TCP's MSS."""

from itertools import product

import pytest
from scapy.layers.inet import IP, TCP, UDP

from harness.esp import OVER_IPV6, Sa, decap, encap, inner, parse
from harness.graphs import PACKAGE, write_pcap

pytestmark = [pytest.mark.same_on_each_backend, pytest.mark.quick]

NOT_ECT, ECT1, ECT0, CE = range(4)
EF, AF11 = 46 << 2, 10 << 2
EGRESS = {  # RFC 6040 figure 4: by inner, for each outer in the order below. None is a drop.
    NOT_ECT: [NOT_ECT, NOT_ECT, NOT_ECT, None],
    ECT0: [ECT0, ECT0, ECT1, CE],
    ECT1: [ECT1, ECT1, ECT1, CE],
    CE: [CE, CE, CE, CE],
}
OUTER_MARKS = [NOT_ECT, ECT0, ECT1, CE]
both_outer_versions = pytest.mark.parametrize("sa", [Sa(), Sa(**OVER_IPV6)], ids=["over4", "over6"])


def marked(version, traffic_class):
    return bytes((inner(tos=traffic_class) if version == 4 else inner(6, tc=traffic_class, fl=0xABCDE)) / UDP())


def traffic_class_of(packet):
    return packet[1] if packet[0] >> 4 == 4 else parse(packet).tc


@both_outer_versions
def test_dscp_and_ecn_are_copied_outward(click, sa):
    packets = [marked(version, EF | mark) for version in (4, 6) for mark in range(4)]
    encrypted = encap(click, sa.sender(), packets).results
    assert list(map(traffic_class_of, encrypted)) == list(map(traffic_class_of, packets))
    assert [sa.decrypt(packet) for packet in encrypted] == packets


def test_a_fixed_dscp_leaves_ecn_copied(click):
    (encrypted,) = encap(click, Sa().sender(DSCP=10), [marked(4, EF | ECT0)]).results
    assert traffic_class_of(encrypted) == AF11 | ECT0


@both_outer_versions
def test_congestion_marks_come_inward_and_dscp_does_not(click, sa):
    field = "tc" if ":" in sa.source else "tos"
    encrypted, expected = [], []
    for version, mark, column in product((4, 6), EGRESS, range(4)):
        encrypted.append(
            sa.encrypt(marked(version, EF | mark), len(encrypted) + 1, **{field: AF11 | OUTER_MARKS[column]})
        )
        if EGRESS[mark][column] is not None:
            expected.append(marked(version, EF | EGRESS[mark][column]))
    outcome = decap(click, sa.receiver(), encrypted)
    assert (outcome.results, outcome.reasons) == (expected, {"congestion": 2})


def test_inner_and_outer_ttl_are_independent(click):
    sa, packet = Sa(), bytes(inner(ttl=1))
    (encrypted,) = encap(click, sa.sender(), [packet]).results
    assert (IP(encrypted).ttl, sa.decrypt(encrypted)) == (64, packet)
    assert decap(click, sa.receiver(), [sa.encrypt(inner(ttl=200), ttl=1)]).results == [bytes(inner(ttl=200))]


@pytest.mark.parametrize(("policy", "expected"), [("copy", [0, 2, 0, 2]), ("set", [2] * 4), ("clear", [0] * 4)])
def test_dont_fragment(click, policy, expected):
    packets = [inner(), inner(flags="DF"), inner(6) / bytes(1240), inner(6) / bytes(1241)]
    encrypted = [IP(packet) for packet in encap(click, Sa().sender(DF=policy), packets).results]
    assert [int(packet.flags) for packet in encrypted] == expected
    assert len({packet.id for packet in encrypted}) == len(encrypted)


def syn(version, mss, flags="S", before=()):
    return bytes(inner(version) / TCP(flags=flags, options=[*before, ("MSS", mss), ("WScale", 7)]) / b"odd")


@pytest.mark.parametrize(("suite", "inner_mtu"), [("aes256gcm16", 1446), ("aes128-sha512", 1422)])
def test_mss_is_clamped_both_ways(click, suite, inner_mtu):
    sa, odd_place = Sa(suite=suite), [("NOP", None)]
    packets, expected = zip(
        (syn(4, 1460), syn(4, inner_mtu - 40)),
        (syn(6, 8940, "SA"), syn(6, inner_mtu - 60, "SA")),
        (syn(4, 1460, before=odd_place), syn(4, inner_mtu - 40, before=odd_place)),
        (syn(4, 536),) * 2,
        (syn(4, 1460, "A"),) * 2,
        (bytes(inner() / TCP(dataofs=7) / b"\x08\0\x02\x04\xff\xff\0\0"),) * 2,  # an option of no length
        strict=True,
    )
    assert tuple(sa.decrypt(packet) for packet in encap(click, sa.sender(), packets).results) == expected
    encrypted = [sa.encrypt(packet, n) for n, packet in enumerate(packets, start=1)]
    assert tuple(decap(click, sa.receiver(), encrypted).results) == expected
    assert tuple(decap(click, sa.receiver(CLAMP_MSS="false"), encrypted).results) == packets


def test_results_are_ready_to_route(click):
    sa = Sa()
    write_pcap(click.folder / "in.pcap", [inner(flags="DF") / bytes(size) for size in (10, 20, 1480)])
    values = click.read(
        f"""{PACKAGE} esp :: EnclaveESP; {sa.sender()} {sa.receiver()}
        FromDump(in.pcap, STOP true) -> encap :: EnclaveESPEncap(esp)
            -> DecIPTTL -> StaticIPLookup(192.0.2.2/32 0) -> EnclaveESPDecap(esp)
            -> DecIPTTL -> StaticIPLookup(10.2.0.9/32 0) -> arrived :: Counter -> Discard;
        encap[1] -> Discard;
        encap[2] -> DecIPTTL -> StaticIPLookup(10.1.0.5/32 0) -> returned :: Counter -> Discard;""",
        ["arrived.count", "returned.count"],
    )
    assert values == {"arrived.count": "2", "returned.count": "1"}
