"""How far the IDS sees: through long bodies, and into tunnels."""

import random
import re

import pytest
from scapy.all import GRE, IP, UDP, Dot1Q, Ether, IPv6, Raw, fragment
from scapy.contrib.geneve import GENEVE
from scapy.contrib.mpls import MPLS
from scapy.layers.vxlan import VXLAN

from harness.functions import Connection, talk

pytestmark = pytest.mark.quick


def lacks_after_a_key(body, within):
    return any(b"other" not in body[found.end() :][:within] for found in re.finditer(b"key", body))


# Options for a response's body, and the same in Python.
BODIES = {
    'content:"key"; content:!"other"; within:20;': lambda body: lacks_after_a_key(body, 20),
    'content:"key"; content:!"other"; distance:0;': lambda body: lacks_after_a_key(body, None),
    r'content:"key"; pcre:!"/^.{0,9}other/R";': lambda body: lacks_after_a_key(body, 14),
    'content:"key"; content:!"other";': lambda body: b"key" in body and b"other" not in body,
    'content:"key"; pcre:!"/oth.r/";': lambda body: b"key" in body and b"other" not in body,
    'content:"key"; endswith;': lambda body: body.endswith(b"key"),
    'pcre:"/key$/";': lambda body: body.endswith(b"key"),
    'content:"key"; startswith; content:"other";': lambda body: body.startswith(b"key") and b"other" in body,
    'content:!"key"; depth:3; content:"other";': lambda body: not body.startswith(b"key") and b"other" in body,
    'pcre:"/^key/"; content:"other";': lambda body: body.startswith(b"key") and b"other" in body,
    'content:"key"; bsize:>100000;': lambda body: b"key" in body and len(body) > 100_000,
    'content:"key"; bsize:<30000;': lambda body: b"key" in body and len(body) < 30_000,
}


def download(body, step=8000):
    response = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    return talk(
        b"GET / HTTP/1.1\r\n\r\n", answers=[response[at : at + step] for at in range(0, len(response), step)]
    )


def body_rules(options, action="alert"):
    return "".join(
        f"{action} http any any -> any any (file.data; {one} sid:{sid};)\n" for sid, one in enumerate(options, 1)
    )


def test_a_body_of_any_length_is_judged_as_a_whole(function):
    it, draw = function("ids", body_rules(BODIES)), random.Random(0)
    bodies = [b"key".ljust(20_000, b".")]
    for _ in range(40):
        words = draw.choices([b"key", b"other", b"key..other", b""], k=draw.randrange(1, 5))
        gaps = [b"." * draw.choice([0, 0, 30, 7960, 20_000, 66_000, 140_000]) for _ in words]
        bodies.append(b"".join(word + gap for word, gap in zip(words, gaps, strict=True)) or b".")
    downloads = list(map(download, bodies))
    it.passes(*(packet for one in downloads for packet in one))
    events = it.events()
    for body, packets in zip(bodies, downloads, strict=True):
        fired = sorted(one["alert"]["signature_id"] for one in events if one["dest_port"] == packets[0].sport)
        assert fired == [sid for sid, holds in enumerate(BODIES.values(), 1) if holds(body)], body.replace(
            b"." * 100, b""
        )


def test_parts_far_apart_in_a_body_are_dropped_before_it_ends_and_near_ones_at_once(function):
    it = function("ids", body_rules(['content:"first"; content:"second"; distance:0;'], "drop"))
    far = it.passes(*download(b"." * 50_000 + b"first" + b"." * 30_000 + b"second" + b"." * 9000))
    near = it.passes(*download(b"." * 50_000 + b"first" + b"." * 3000 + b"second" + b"." * 90_000))
    assert far[-1:] == [False] and near.index(False) == 4 + 53_050 // 8000


def test_a_rule_for_a_protocol_sees_what_came_before_that_was_recognised(function):
    it = function("ids", 'alert http any any -> any any (content:"/evil"; sid:1;)')
    it.passes(*talk(b"GET /evil HTTP/1.1\r\n", b"Host: a\r\n\r\n", b"GET /next HTTP/1.1\r\n\r\n", port=9))
    assert it.sids() == [1]


def test_rules_match_alike_before_and_after_much_traffic_has_joined_their_groups(function):
    heads = ["ip any any -> any any", "tcp any any -> any any", "tcp any 80 -> any any", "http any any -> any any"]
    it = function(
        "ids",
        "".join(f'alert {head} (content:"word {sid}"; sid:{sid};)\n' for sid, head in enumerate(heads, 1))
        + 'alert http any any -> any any (http.stat_code; content:"200"; pkt_data; content:"word 5"; sid:5;)',
    )
    for _ in range(2):
        it.passes(*download(b"".join(b"word %d" % sid + b"." * 23_998 for sid in range(1, 6)).rjust(1_200_000)))
    assert it.sids() == [1, 2, 3, 4, 5] * 2


OUTER = IP(src="192.0.2.1", dst="192.0.2.2")
LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
TUNNELS = {
    "IP in IP": OUTER,
    "IP in IPv6": IPv6(src="2001:db8::1", dst="2001:db8::2"),
    "GRE": OUTER / GRE(),
    "GRE with every option": OUTER / GRE(chksum_present=1, key_present=1, key=7, seqnum_present=1),
    "Ethernet in GRE": OUTER / GRE(proto=0x6558) / LINK / Dot1Q(vlan=5),
    "MPLS in GRE": OUTER / GRE(proto=0x8847) / MPLS(s=0) / MPLS(s=1),
    "ERSPAN": OUTER / GRE(proto=0x88BE, seqnum_present=1) / Raw(b"\x10" + bytes(7)) / LINK,
    "WCCP": OUTER / GRE(proto=0x883E) / Raw(bytes(4)),
    "PPTP": IP(src="192.0.2.1", dst="192.0.2.2", proto=47)
    / Raw(bytes.fromhex("3001880b 00000001 00000001 ff030021")),
    "VXLAN": OUTER / UDP(sport=50000, dport=4789) / VXLAN(vni=1) / LINK,
    "Geneve": OUTER / UDP(sport=50000, dport=6081) / GENEVE(vni=1, proto=0x6558) / LINK,
    "four deep": OUTER / GRE() / OUTER / OUTER / GRE() / OUTER,
}
EVIL = 'drop tcp any any -> 10.1.0.11 80 (content:"/evil"; http_uri; sid:1;)\n'


def carried(tunnel, packet):
    wrapped = tunnel / packet
    if packet.src == "10.1.0.11":
        for layer in wrapped.iterpayloads():
            if isinstance(layer, IP | IPv6) and not layer.src.startswith("10."):
                layer.src, layer.dst = layer.dst, layer.src
    return wrapped


def test_what_a_tunnel_carries_is_inspected(function):
    it = function("ids", EVIL + 'drop udp any any -> any 9 (content:"attack"; sid:2;)')
    for name, tunnel in TUNNELS.items():
        for path in (b"evil", b"even"):
            packets = [carried(tunnel, one) for one in talk(b"GET /" + path[:2], path[2:] + b" HTTP/1.1\r\n\r\n")]
            assert it.passes(*packets) == [True] * 4 + [path != b"evil"], name
    assert {event["dest_ip"] for event in it.events()} == {"10.1.0.11"}
    datagram = UDP(dport=9) / (bytes(600) + b"attack" + bytes(600))
    assert it.passes(OUTER / UDP(sport=999, dport=3544) / IPv6(src="2001::1", dst="2001::2") / datagram) == [False]
    twice = [
        part
        for number, one in enumerate(fragment(IP() / datagram, 608))
        for part in fragment(IP(id=number) / GRE() / one, 400)
    ]
    assert it.passes(*twice) == [True] * (len(twice) - 1) + [False]


def test_a_tunnel_hides_nothing_by_its_depth_or_by_posing_as_a_plain_flow(function):
    it, one = function("ids", EVIL), Connection()
    assert it.passes(TUNNELS["four deep"] / OUTER / IP() / UDP()) == [False]
    assert it.passes(OUTER / UDP(dport=4789) / bytes(100), OUTER / GRE(proto=0x1234) / bytes(100)) == [True] * 2
    assert it.passes(TUNNELS["ERSPAN"] / bytes(IP() / UDP() / bytes(900))[:100]) == [True]  # a mirror has cut it
    opening, at = one.opening(), one.next[0]
    decoy = OUTER / one.segment(0, b"POST / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n".ljust(9000), at=at)
    assert it.passes(*opening, decoy, *one.ask(b"GET /evil HTTP/1.1\r\n\r\n")) == [True] * 4 + [False]
    assert it.sids() == [1]


def test_messages_that_bend_the_rules_are_read(function):
    it = function(
        "ids",
        body_rules(['content:"evil";']) + 'alert http any any -> any any (http.header; content:"evil"; sid:2;)',
    )
    cut, late = Connection(), Connection(port=50000)
    it.passes(
        *talk(b"GET / HTTP/1.1\r\n\r\n", answers=[b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n{evil}"])
    )
    it.passes(*talk(b"GET /\r\nHost: evil\r\n\r\n"))
    it.passes(*cut.opening(), *cut.answer(b"HTTP/1.1 200 OK\r\nServer: evil"), cut.segment(1, flags="FA"))
    it.passes(*late.ask(b"GET / HTTP/1.1\r\nHost: evil\r\n\r\n"))
    assert [event["alert"]["signature_id"] for event in it.events() if event["alert"]["gid"] == 1] == [1, 2, 2, 2]
