"""IPDefragmenter, against Scapy's fragments."""

import json
import random

import pytest
from scapy.layers.inet import IP, IPOption_NOP, fragment
from scapy.layers.inet6 import IPv6ExtHdrFragment, fragment6

from enclavegw.processes import wait_until
from harness.esp import datagram, inner
from harness.graphs import ETHERNET, PACKAGE, read_pcap, write_pcap

pytestmark = pytest.mark.quick


def defragment(click, packets):
    write_pcap(click.folder / "in.pcap", packets, ETHERNET)
    graph = f"{PACKAGE} FromDump(in.pcap, STOP true) -> it :: IPDefragmenter -> ToDump(out.pcap, SNAPLEN 0);"
    reasons = click.read(graph, ["it.drop_reasons"])["it.drop_reasons"]
    return read_pcap(click.folder / "out.pcap"), json.loads(reasons)


def piece(offset, size, more=True, **fields):
    return inner(proto=253, frag=offset // 8, flags="MF" if more else 0, **fields) / (bytes([offset % 251]) * size)


def test_shuffled_fragments_of_many_packets_come_back_whole(soft_click):
    generator = random.Random(6)
    wholes, pieces = [datagram(100), b"not IP at all, but long enough"], []
    pieces += wholes
    for n, size in enumerate([1481, 1487, 2960, 9000, 65000]):
        data = generator.randbytes(size)
        four = inner(id=n, proto=253, options=[IPOption_NOP()] * 4 * (n % 2)) / data
        wholes += [bytes(four), bytes(inner(6, nh=253) / data)]
        pieces += fragment(four, 1480) + fragment6(inner(6) / IPv6ExtHdrFragment(id=n, nh=253) / data, 1280)
    generator.shuffle(pieces)
    output, reasons = defragment(soft_click, pieces)
    assert (sorted(output), reasons) == (sorted(wholes), {})


def test_a_congestion_mark_on_any_fragment_is_kept(soft_click):
    (whole,), _ = defragment(soft_click, [piece(0, 8, tos=2), piece(8, 8, more=False, tos=3)])
    assert IP(whole).tos == 3


def test_an_atomic_fragment_disturbs_no_other(soft_click):
    first, atomic, last = (
        inner(6) / IPv6ExtHdrFragment(nh=253, id=1, **fields) / bytes(8) for fields in ({"m": 1}, {}, {"offset": 1})
    )
    assert defragment(soft_click, [first, atomic, last]) == (
        [bytes(inner(6, nh=253) / bytes(n)) for n in (8, 16)],
        {},
    )


def test_a_repeated_fragment_does_no_harm(soft_click):
    output, reasons = defragment(soft_click, [piece(0, 8), piece(0, 8), piece(8, 1, more=False)])
    assert (len(output), reasons) == (1, {"duplicate": 1})


def test_fragments_that_cannot_be_of_one_packet_yield_none(soft_click):
    conflicts = [
        [piece(0, 16, id=1), piece(8, 16, more=False, id=1)],
        [piece(8, 16, id=2), piece(0, 16, id=2)],
        [piece(24, 8, id=3), piece(8, 8, more=False, id=3)],
        [piece(8, 8, more=False, id=4), piece(24, 8, id=4)],
        [piece(0, 8, id=8), piece(8, 8, more=False, tos=3, id=8)],
        [piece(8 * n, 8, id=5) for n in range(129)],
    ]
    malformed = [
        piece(0, 7, id=6),
        piece(8, 0, id=7),
        piece(0, 8, chksum=1),
        piece(0, 65000),
        piece(65000, 1000, False),
    ]
    output, reasons = defragment(soft_click, [one for group in conflicts for one in group] + malformed)
    assert (output, reasons) == ([], {"conflict": sum(map(len, conflicts)), "malformed": len(malformed)})


def test_a_fragment_across_a_hot_swap(driver, start_router):
    def graph(one):
        source = f"s :: InfiniteSource(DATA \\<{bytes(one).hex()}>, LIMIT 1)"
        return f"{PACKAGE} {source} -> it :: IPDefragmenter -> Discard;"

    control = start_router(driver, graph(piece(0, 8))).control
    wait_until(lambda: control.read_json("s.count") == 1, "the first fragment")
    control.hot_swap(graph(piece(8, 8, more=False)))
    wait_until(lambda: control.read_json("it.count") == 1, "the whole packet")
