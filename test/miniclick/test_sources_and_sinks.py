"""FromDump, ToDump and InfiniteSource, and the size of the batches that they make."""

import struct

import pytest
from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import ARP, Dot1Q

from harness.graphs import ETHERNET, PACKAGE, RAW_IP, read_pcap, write_pcap
from miniclick.captures import CHECKED, OURS, THEIRS, ether, framed, ip, raw

MICROSECONDS, NANOSECONDS = 0xA1B2C3D4, 0xA1B23C4D


def capture(order, magic, fraction, data, length, snap_length=2000, link_type=ETHERNET):
    header = struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snap_length, link_type)
    return header + struct.pack(order + "IIII", 1000, fraction, len(data), length) + data


def copied(click, contents, arguments=""):
    (click.folder / "in.pcap").write_bytes(contents)
    (click.folder / "out.pcap").write_bytes(b"what was there before" * 10)
    click.read(f"FromDump(in.pcap, STOP true) -> ToDump(out.pcap{arguments})", [])
    return (click.folder / "out.pcap").read_bytes()


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("magic", "nanoseconds"), [(MICROSECONDS, 123_000), (NANOSECONDS, 123)])
def test_every_kind_of_pcap_is_read_with_its_times_and_lengths(soft_click, order, magic, nanoseconds):
    contents = capture(order, magic, 123, b"abcdef", 60)
    assert copied(soft_click, contents) == capture("<", NANOSECONDS, nanoseconds, b"abcdef", 60)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (", SNAPLEN 4, UNBUFFERED true", capture("<", NANOSECONDS, 5678, b"abcd", 6, 4)),
        (", 0, IP", capture("<", NANOSECONDS, 5678, b"abcdef", 6, 0xFFFFFFFF, RAW_IP)),
        (", NANO false", capture("<", MICROSECONDS, 5, b"abcdef", 6)),
    ],
    ids=["SNAPLEN", "ENCAP", "NANO"],
)
def test_to_dump_writes_the_same_bytes(soft_click, arguments, expected):
    assert copied(soft_click, capture("<", NANOSECONDS, 5678, b"abcdef", 6), arguments) == expected


def test_force_ip_sorts_out_what_is_not_ip(soft_click):
    good = raw(ether() / ip(), ether() / Dot1Q() / ip(), ether() / IPv6(), ether() / ip(len=100))
    bad = [*raw(ether() / ARP(), ether() / ip(ihl=4), ether() / ip(ihl=15), ether() / ip(version=5)), good[0][:30]]
    write_pcap(soft_click.folder / "in.pcap", bad + good, ETHERNET)
    graph = "f :: FromDump(in.pcap, STOP true, FORCE_IP true) => ToDump(good.pcap), ToDump(bad.pcap)"
    assert soft_click.read(graph, ["f.count", "f.encap"]) == {"f.count": "4", "f.encap": "ETHER"}
    assert [read_pcap(soft_click.folder / name) for name in ("good.pcap", "bad.pcap")] == [good, bad]


def test_a_file_of_raw_ip_is_ready_to_route(soft_click):
    write_pcap(soft_click.folder / "in.pcap", [ip(), b"junk", ip(dst="10.0.0.1")])
    graph = "f :: FromDump(in.pcap, STOP true) -> StaticIPLookup(10/8 0) -> DecIPTTL -> ToDump(out.pcap)"
    assert soft_click.read(graph, ["f.count", "f.encap"]) == {"f.count": "2", "f.encap": "IP"}
    assert read_pcap(soft_click.folder / "out.pcap") == raw(ip(dst="10.0.0.1", ttl=63))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"\x0a\x0d\x0d\x0a" + bytes(40), "is pcapng"),
        (b"", "not a pcap file"),
        (b"some other kind of file altogether", "not a pcap file"),
        (capture("<", NANOSECONDS, 0, b"", 0)[:20], "truncated in its file header"),
    ],
    ids=["pcapng", "empty", "text", "header"],
)
def test_a_file_that_is_not_pcap_is_refused(mini, contents, message):
    (mini.folder / "in.pcap").write_bytes(contents)
    assert f"in.pcap: {message}" in mini.refusal("FromDump(in.pcap) -> Discard")


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        (bytes(7), "truncated in the header of packet 2"),
        (struct.pack("<IIII", 0, 0, 9, 9) + b"short", "truncated in packet 2"),
        (struct.pack("<IIII", 0, 0, 2**32 - 1, 9), "packet 2 is longer than"),
    ],
    ids=["header", "data", "length"],
)
def test_damage_ends_a_file_and_is_named(mini, tail, message):
    (mini.folder / "in.pcap").write_bytes(capture("<", NANOSECONDS, 0, b"whole", 5) + tail)
    result = mini.run("-h", "d.count", stdin="FromDump(in.pcap, STOP true) -> d :: Discard")
    assert result.stdout == "1\n"
    assert message in result.stderr


def test_a_full_disk_is_reported_once_and_packets_still_pass(mini):
    result = mini.run(
        "-h", "d.count", stdin="InfiniteSource(LIMIT 999, STOP true) -> ToDump(/dev/full) -> d :: Discard"
    )
    assert result.stdout == "999\n"
    assert result.stderr.count("No space left on device") == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("abc, 3, 2", [b"abc"] * 3),
        ("abc, 1, LENGTH 8", [b"abcabcab"]),
        ("abc, 1, LENGTH 2", [b"ab"]),
        ("abc, , 5, LIMIT 1, DATA x", [b"x"]),
        ("LIMIT 0", []),
    ],
)
def test_infinite_source(soft_click, arguments, expected):
    soft_click.read(f"InfiniteSource({arguments}, STOP true) -> ToDump(out.pcap)", [])
    assert read_pcap(soft_click.folder / "out.pcap") == expected


def test_the_default_packet_has_the_same_length(soft_click):
    graph = "InfiniteSource(LIMIT 1, STOP true) -> c :: Counter -> Discard"
    assert soft_click.read(graph, ["c.byte_count"]) == {"c.byte_count": "69"}


def batches(click, chain):
    """One ECall serves one batch, so the package counts them."""
    graph = f"{PACKAGE} esp :: EnclaveESP; {chain} -> e :: EnclaveESPEncap(esp) -> Discard"
    return int(click.read(graph, ["e.ecalls"])["e.ecalls"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("FromDump(in.pcap, STOP true)", 4),
        ("FromDump(in.pcap, STOP true, BURST 10)", 10),
        ("InfiniteSource(LIMIT 100, STOP true)", 100),
        ("InfiniteSource(LIMIT 100, BURST 30, STOP true)", 4),
    ],
)
def test_sources_make_batches_of_the_same_size(soft_click, source, expected):
    write_pcap(soft_click.folder / "in.pcap", [ip()] * 100)
    assert batches(soft_click, source) == expected


def test_stock_elements_keep_a_batch_whole_around_rejects(mini):
    write_pcap(mini.folder / "in.pcap", framed([ip(), ip(ttl=1), ip(version=1), ip(dst="10.0.0.1")] * 8), ETHERNET)
    chain = f"""FromDump(in.pcap, STOP true) -> Counter -> Tee -> HostEtherFilter({OURS}) -> Classifier(12/0800)
        -> DropBroadcasts -> {CHECKED} -> DecIPTTL -> StaticIPLookup(192/8 0) -> IPFragmenter(100) -> IPReassembler
        -> ToDump(out.pcap) -> EtherEncap(0x0800, {OURS}, {THEIRS}) -> EtherMirror -> Strip(15) -> Unstrip(1)"""
    assert batches(mini, chain) == 1


def test_the_capture_graph_gives_back_what_it_was_given(soft_click, installation):
    packets = raw(*(ip() / UDP() / bytes(size) for size in range(0, 3000, 50)))
    write_pcap(soft_click.folder / "plain.pcap", framed(packets), ETHERNET)
    result = soft_click.run(installation.configs / "capture.click", "KEY=" + "5a" * 36)
    assert result.returncode == 0, result.stderr
    assert read_pcap(soft_click.folder / "again.pcap") == packets
