"""Far past the limits on what the network can make an element keep, under a cap on memory and on the CPU's time.
On soft, whose heap is the process's; a real enclave's is a cap in itself. And on miniclick, since FastClick
by itself grows when it reads such large packets from a file."""

import struct

import pytest

from enclavegw.processes import wait_until
from harness.functions import Function
from harness.graphs import ETHERNET, PACKAGE, write_pcap
from harness.resource_limits import limited

MANY, LARGE, LARGE_SIZE = 200_000, 800, 60_000
SERVER, MORE_FRAGMENTS = 0x0A01000B, 0x2000


def checksum(data):
    return (-int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


def packet(host, protocol, payload, fragment=0):
    front = struct.pack("!HHHHBB", 0x4500, 20 + len(payload), 1, fragment, 64, protocol)
    addresses = struct.pack("!II", 0x0B000000 + host, SERVER)
    return front + checksum(front + addresses) + addresses + payload


def segment(host, sequence, flags, data=b""):
    front = struct.pack("!HHIIBBH", 5000, 80, sequence, 0, 0x50, flags, 65535)
    pseudo = struct.pack("!IIHH", 0x0B000000 + host, SERVER, 6, 20 + len(data))
    return packet(host, 6, front + checksum(pseudo + front + data) + bytes(2) + data)


def flows():
    return (packet(host, 17, struct.pack("!4H", 5000, 9, 8, 0)) for host in range(MANY))


def first_fragments():
    return (packet(host, 17, struct.pack("!4H", 5000, 9, 16, 0), MORE_FRAGMENTS) for host in range(MANY))


def queries():
    question = b"\0\0\1\0\0\1" + bytes(6) + b"\1a\1b\4test\0\0\1\0\1"
    return (packet(host, 17, struct.pack("!4H", 5000, 53, 8 + len(question), 0) + question) for host in range(MANY))


def sessions():
    head = b"GET / HTTP/1.1\r\nHost: a\r\nCookie: sid=%011d\r\n\r\n"
    return (segment(host, 1, 0x18, head % host) for host in range(MANY // 2))


def stations():
    return (b"\2\0\0\0\0\0\2\1" + station.to_bytes(4) + b"\x88\xb5" + bytes(46) for station in range(MANY))


def fragments():
    return (packet(host, 17, bytes(LARGE_SIZE), MORE_FRAGMENTS) for host in range(LARGE))


def early_data():
    """Eight to a connection, and none of them the first."""
    for number in range(LARGE):
        if number % 8 == 0:
            yield segment(number // 8, 0, 0x02)
        yield segment(number // 8, 100 + number % 8 * LARGE_SIZE, 0x18, bytes(LARGE_SIZE))


def endless_heads():
    for number in range(LARGE):
        yield segment(number, 0, 0x02)
        yield segment(number, 1, 0x18, b"GET / HTTP/1.1\r\nCookie: ".ljust(LARGE_SIZE, b"a"))


SIGNATURE = 'alert ip any any -> any any (content:"attack"; sid:1;)'
COUNTED = "alert ip any any -> any any (detection_filter:track by_src, count 2, seconds 60; sid:1;)"
IN_A_URI = 'alert tcp any any -> any any (http_uri; content:"/attack"; sid:1;)'

# The kind, its rules, the flood, the cap in MB, and the table that must have made way, if one does.
FLOODS = {
    "flows and alerts": ("firewall", "allow udp log", flows, 8, "connections"),
    "buckets": ("ratelimit", "source 9 packets/s", flows, 4, "buckets"),
    "balanced flows": ("balancer", "service any\nbackend output 0", flows, 4, "flows"),
    "first fragments": ("firewall", "allow udp", first_fragments, 4, "connections"),
    "balanced fragments": ("balancer", "service any\nbackend output 0", first_fragments, 4, "flows"),
    "stations": ("switch", "learning on", stations, 4, "learned"),
    "names": ("analyzer", "dns alert", queries, 4, "flows"),
    "cookies": ("analyzer", "cookies alert", sessions, 8, "flows"),
    "thresholds": ("ids", COUNTED, flows, 4, "flows"),
    "early data": ("ids", SIGNATURE, early_data, 16, "flows"),
    "HTTP heads": ("ids", IN_A_URI, endless_heads, 24, "flows"),
    "analysed heads": ("analyzer", "cookies alert", endless_heads, 24, "flows"),
    "fragments": ("ids", SIGNATURE, fragments, 12, None),
}


@pytest.mark.parametrize(("kind", "rules", "flood", "megabytes", "table"), FLOODS.values(), ids=FLOODS)
def test_a_function(start_router, installation, miniclick, tmp_path, kind, rules, flood, megabytes, table):
    outputs = 2 if kind == "switch" else 1
    it = Function(start_router, installation, miniclick, "soft", tmp_path, kind, rules, outputs, "CAPACITY 1000")
    it.send([next(flood())])
    with limited(it.router.process.pid, megabytes):
        it.send(flood())
        counters = it.read("counters")
    if table:
        assert counters[table]["evicted"] > 0 and not counters["dropped"]
    else:
        assert counters["passed"] == 1 + (4 << 20) // LARGE_SIZE and list(counters["dropped"]) == ["no_room"]


def test_the_defragmenter(start_router, miniclick, tmp_path):
    write_pcap(tmp_path / "in.pcap", [*fragments(), packet(LARGE - 1, 17, bytes(8), LARGE_SIZE // 8)], ETHERNET)
    graph = f"{PACKAGE} source :: FromDump({tmp_path}/in.pcap, ACTIVE false) -> it :: IPDefragmenter -> Discard"
    router = start_router(miniclick, graph)
    with limited(router.process.pid, 12):
        router.control.write("source.active", "true")
        wait_until(lambda: router.control.read_json("it.count") == 1, "the last packet")
    assert router.control.read_json("it.drops") > LARGE - 100
