"""The stock elements that work on IPv4."""

import random
import struct

import pytest
from scapy.layers.inet import ICMP, IP, UDP, IPOption_LSRR, IPOption_NOP, IPOption_RR, fragment

from harness.graphs import ETHERNET, read_pcap, write_pcap
from miniclick.captures import CHECKED, OURS, ether, framed, ip, raw, through

PAYLOAD = bytes(range(256)) * 12


def run(click, element, packets, outputs=1, handlers=()):
    return through(click, f"{CHECKED} -> e :: {element}", framed(packets), outputs, handlers)


def test_check_ip_header_rejects_each_fault_and_removes_padding(soft_click):
    good = raw(ip() / b"data", ip(options=IPOption_NOP()))
    bad = [*raw(ip(version=6), ip(ihl=4), ip(ihl=6), ip(len=19), ip(len=21), ip(chksum=1)), bytes(ip())[:19], b""]
    frames = framed([*bad, good[0] + bytes(5), good[1]])
    chain = "Strip(14) -> e :: CheckIPHeader(CHECKSUM true)"
    assert through(soft_click, chain, frames, 2, ["e.count", "e.drops"]) == [good, bad, "2", "8"]


def test_check_ip_header_ignores_the_checksum_by_default(soft_click):
    frames = framed([ip(chksum=1)])
    assert through(soft_click, "e :: CheckIPHeader(OFFSET 14)", frames) == [frames]


def test_dec_ip_ttl(soft_click):
    spared, dead = ip(dst="224.0.0.5", ttl=1), raw(ip(ttl=1), ip(ttl=0))
    result = run(soft_click, "DecIPTTL(MULTICAST false)", [ip(ttl=2), *dead, spared, ip(ttl=255)], 2, ["e.drops"])
    assert result == [raw(ip(ttl=1), spared, ip(ttl=254)), dead, "2"]


def test_mark_ip_header(soft_click):
    assert through(soft_click, "MarkIPHeader(14) -> e :: DecIPTTL", framed([ip(ttl=9)])) == [framed([ip(ttl=8)])]


def test_the_longest_prefix_wins_and_no_route_drops(soft_click):
    routes = "StaticIPLookup(10/8 1, 10.1.2.3 2, 10.1.0.0/255.255.0.0 192.0.2.254 0, 172.16.100.128/25 - 1)"
    packets = [ip(dst=address) for address in ("10.1.2.3", "10.1.2.4", "11.0.0.1", "10.2.0.1")]
    assert run(soft_click, routes, packets, 3, ["e.table"]) == [
        raw(packets[1]),
        raw(packets[3]),
        raw(packets[0]),
        "10.0.0.0/8\t\t-\t\t1\n10.1.2.3/32\t\t-\t\t2\n10.1.0.0/16\t\t192.0.2.254\t0\n172.16.100.128/25\t-\t\t1",
    ]


def test_a_gateway_becomes_the_next_hop(soft_click):
    chain = f"{CHECKED} -> StaticIPLookup(0/0 198.51.100.1 0) -> e :: StaticIPLookup(0/0 0, 198.51.100.1 1)"
    assert through(soft_click, chain, framed([ip()]), 2) == [[], raw(ip())]


def test_fragments_are_those_of_scapy(soft_click):
    large, exact, forbidden = ip() / PAYLOAD, ip() / PAYLOAD[:980], ip(flags="DF") / PAYLOAD
    middle = ip(flags="MF", frag=100) / PAYLOAD[:1000]
    halves = [ip(flags="MF", frag=100) / PAYLOAD[:976], ip(flags="MF", frag=222) / PAYLOAD[976:1000]]
    assert run(
        soft_click, "IPFragmenter(1000)", [large, forbidden, middle, exact], 2, ["e.fragments", "e.drops"]
    ) == [
        raw(*fragment(large, 976), *halves, exact),
        raw(forbidden),
        "6",
        "1",
    ]


def test_later_fragments_have_only_the_copied_options(soft_click):
    route = IPOption_LSRR(routers=["192.0.2.3"])
    options = [IPOption_RR(routers=["192.0.2.4"]), IPOption_NOP(), route]
    assert run(soft_click, "IPFragmenter(52)", [ip(options=options) / PAYLOAD[:40]]) == [
        raw(ip(options=options, flags="MF") / PAYLOAD[:16], ip(options=route, frag=2) / PAYLOAD[16:40])
    ]


def piece(offset, data, last=False, **fields):
    return ip(frag=offset // 8, flags=0 if last else "MF", **fields) / data


def test_fragments_are_reassembled_in_any_order_and_interleaved(soft_click):
    wholes = [ip(id=i // 2, proto=i % 2) / PAYLOAD[i : 2020 + 200 * i] for i in range(6)]
    pieces = [part for whole in wholes for part in fragment(whole, 200)]
    random.Random(1).shuffle(pieces)
    (packets,) = run(soft_click, "IPReassembler", [*pieces, ip(id=99)])
    assert sorted(packets) == sorted(raw(*wholes, ip(id=99)))


@pytest.mark.parametrize(
    ("pieces", "payloads"),
    [
        ([piece(0, b"a" * 16), piece(8, b"b" * 16, True)], [b"a" * 8 + b"b" * 16]),
        ([piece(0, b"a" * 8), piece(0, b"a" * 8), piece(16, b"c" * 8, True)], []),
        ([piece(8, b"b" * 8, True), piece(16, b"c" * 8, True), piece(0, b"a" * 8)], [b"a" * 8 + b"b" * 8]),
        ([piece(0, b"a" * 12), piece(8, b"b" * 8, True)], []),
        ([piece(0, b"a" * 8), piece(8, b"", True)], []),
        ([piece(0, bytes(65_000)), piece(65_000, bytes(600), True)], []),
    ],
    ids=["overlap", "duplicate", "past the end", "ragged", "empty", "too long"],
)
def test_hostile_fragments(soft_click, pieces, payloads):
    assert run(soft_click, "IPReassembler", pieces) == [[bytes(ip() / payload) for payload in payloads]]


def test_a_flood_of_fragments_pushes_out_the_stalest(mini):
    heads = [piece(0, bytes(1000), id=i) for i in range(100)]
    tails = [piece(1000, bytes(8), True, id=i) for i in (0, 99)]
    assert run(mini, "IPReassembler(HIMEM 20000)", heads + tails) == [raw(ip(id=99) / bytes(1008))]


@pytest.mark.parametrize(("delay", "count"), [(20, "1"), (50, "0")])
def test_fragments_time_out(soft_click, delay, count):
    path = soft_click.folder / "in.pcap"
    write_pcap(path, framed([piece(0, bytes(8))]), ETHERNET)
    (late,) = framed([piece(8, bytes(8), True)])
    path.write_bytes(path.read_bytes() + struct.pack("<IIII", 1 + delay, 0, len(late), len(late)) + late)
    graph = f"FromDump(in.pcap, STOP true) -> {CHECKED} -> IPReassembler -> d :: Discard"
    assert soft_click.read(graph, ["d.count"]) == {"d.count": count}


@pytest.mark.parametrize(
    ("arguments", "message", "quoted"),
    [
        ("timeexceeded", ICMP(type=11), 548),
        ("unreachable, port, MTU 100, PMTU 1400", ICMP(type=3, code=3), 72),
        ("3, needfrag, PMTU 1400", ICMP(type=3, code=4, nexthopmtu=1400), 548),
    ],
)
def test_icmp_error_quotes_the_packet(soft_click, arguments, message, quoted):
    causes = raw(ip(tos=0x13) / UDP() / PAYLOAD, ip(flags="MF") / ICMP())
    header = IP(src="198.51.100.1", dst="192.0.2.9", ttl=200)
    expected = [header / message / cause[:quoted] for cause in causes]
    expected[1].id = 2
    assert run(soft_click, f"ICMPError(198.51.100.1, {arguments})", causes) == [raw(*expected)]


def test_icmp_error_is_silent_where_rfc_1812_says(soft_click):
    sources = [ip(src=address) for address in ("0.0.0.0", "127.0.0.1", "224.0.0.1", "240.0.0.1")]
    errors = [ip() / ICMP(type=kind) for kind in (3, 4, 5, 11, 12)]
    frames = framed([*sources, *errors, ip(dst="224.0.0.1"), ip(dst="255.255.255.255"), ip(frag=1), ip(proto=1)])
    chain = f"HostEtherFilter({OURS}) -> {CHECKED} -> e :: ICMPError(192.0.2.1, 11)"
    assert through(soft_click, chain, [*frames, ether(dst="ff:ff:ff:ff:ff:ff") / ip()]) == [[]]


def test_ping_responder(soft_click):
    requests = [ip(ttl=3, tos=4, flags="DF") / ICMP(id=1, seq=2) / b"abc", ip(tos=4) / ICMP()]
    others = raw(ip() / ICMP(type=0), ip() / UDP(), ip(proto=1) / b"\x08\0\0\0")
    header = ip(src="192.0.2.1", dst="192.0.2.9", ttl=255, tos=4)
    replies = raw(header / ICMP(type=0, id=1, seq=2) / b"abc", header / ICMP(type=0))
    assert run(soft_click, "ICMPPingResponder", requests + others, 2) == [replies, others]


def damaged_frames(count):
    chance = random.Random(2)
    seeds = [ip() / ICMP() / b"ping", ip(ttl=1) / UDP(), ip() / PAYLOAD[:300], ip(flags="DF") / PAYLOAD[:300]]
    seeds = framed([*seeds, ip(options=[IPOption_NOP(), IPOption_RR(routers=["192.0.2.3"])]) / PAYLOAD[:200]])
    for _ in range(count):
        frame = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(0, 3)):
            frame[chance.randrange(14, 42)] = chance.choice([0, 1, 8, 0x20, 0x46, 0xFF, chance.randrange(256)])
        yield frame[: chance.choice([len(frame)] * 5 + [chance.randrange(14, 60)])]


@pytest.mark.parametrize(
    "element",
    [
        "DecIPTTL",
        "ICMPPingResponder",
        "StaticIPLookup(192/8 0, 0/0 1)",
        "Classifier(6/0000%3fff !9/01, 0/45 20/08)",
        "CheckLength(100)",
    ],
)
def test_damaged_packets_fare_as_on_fastclick_in_the_same_order(mini, reference, element):
    write_pcap(mini.folder / "in.pcap", damaged_frames(2000), ETHERNET)
    graph = f"FromDump(in.pcap, STOP true) -> {CHECKED} -> {element} [0, 1] -> ToDump(out.pcap)"
    results = []
    for click in (mini, reference):
        click.read(graph, [])
        results.append(read_pcap(click.folder / "out.pcap"))
    assert len(results[0]) > 500
    assert results[0] == results[1]


def test_damaged_packets_are_fragmented_as_on_fastclick(mini, reference):
    # FastClick's IPFragmenter corrupts memory when a long packet follows a short one in a batch.
    chain = f"{CHECKED} -> CheckLength(100) => Discard, e :: IPFragmenter(100)"
    assert through(mini, chain, damaged_frames(2000), 2) == through(reference, chain, damaged_frames(2000), 2)


@pytest.mark.parametrize("marking", ["Strip(14)", "MarkIPHeader(14)", "MarkIPHeader(14) -> Strip(40)", CHECKED])
def test_no_element_trusts_a_header_that_was_not_checked(mini, marking):
    write_pcap(mini.folder / "in.pcap", damaged_frames(5000), ETHERNET)
    branches = (
        "DecIPTTL, ICMPPingResponder, IPFragmenter(100), IPFragmenter(8), IPReassembler, ICMPError(192.0.2.1, 3)"
    )
    mini.read(f"FromDump(in.pcap, STOP true) -> {marking} -> Tee => {branches} -> ToDump(out.pcap)", [])
