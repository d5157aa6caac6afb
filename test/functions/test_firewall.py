import os
import random
import socket
from contextlib import suppress

import pytest
from scapy.all import (
    ICMP,
    IP,
    TCP,
    UDP,
    Ether,
    ICMPv6EchoReply,
    ICMPv6EchoRequest,
    ICMPv6PacketTooBig,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    fragment,
    fragment6,
)

from harness.functions import Connection, ip

pytestmark = pytest.mark.quick

PAIRS = [("10.2.0.2", "10.1.0.11"), ("2001:db8:2::2", "2001:db8:1::11")]


def udp(source, destination, sport=5000, dport=53, data=b"x"):
    return ip(source, destination) / UDP(sport=sport, dport=dport) / data


def test_the_first_rule_that_matches_decides(function):
    it = function(
        "firewall",
        "deny udp from 10.2.0.7 log\nallow udp from 10.2.0.0/24,!10.2.0.9 to 10.1.0.11 port 53,100-200\n"
        "allow udp from 2001:db8::/32 port 5000",
    )
    cases = {
        ("10.2.0.2", "10.1.0.11", 1, 53): True,
        ("10.2.0.2", "10.1.0.11", 1, 100): True,
        ("10.2.0.255", "10.1.0.11", 1, 200): True,
        ("10.2.0.2", "10.1.0.11", 1, 99): False,
        ("10.2.0.2", "10.1.0.11", 1, 201): False,
        ("10.2.0.2", "10.1.0.11", 53, 1): False,
        ("10.2.0.7", "10.1.0.11", 1, 53): False,
        ("10.2.0.9", "10.1.0.11", 1, 53): False,
        ("10.2.1.0", "10.1.0.11", 1, 53): False,
        ("10.2.0.2", "10.1.0.12", 1, 53): False,
        ("2001:db8::1", "fd00::1", 5000, 9): True,
        ("2001:db9::1", "fd00::1", 5000, 9): False,
        ("2001:db8::1", "fd00::1", 5001, 9): False,
    }
    assert it.passes(*(udp(*case) for case in cases)) == list(cases.values())
    assert it.read("counters")["rules"] == {"1": 1, "2": 3, "3": 1, "default": 8}
    assert [(one["src_ip"], one["firewall"]) for one in it.events()] == [
        ("10.2.0.7", {"action": "blocked", "line": 1})
    ]


@pytest.mark.parametrize(("client", "server"), PAIRS)
def test_replies_and_errors_pass_only_for_a_flow_that_is_tracked(function, client, server):
    it = function("firewall", f"allow from {client}")
    asked, reply = udp(client, server), udp(server, client, 53, 5000)
    error = ICMP(type=3, code=4) if "." in client else ICMPv6PacketTooBig()
    request, echo = (
        (ICMP(type=8, id=7), ICMP(type=0, id=7))
        if "." in client
        else (ICMPv6EchoRequest(id=7), ICMPv6EchoReply(id=7))
    )
    back = [reply, ip(server, client) / error / bytes(asked), ip(server, client) / echo]
    assert it.passes(*back) == [False] * 3
    assert it.passes(asked, ip(client, server) / request, *back) == [True] * 5
    strangers = [
        udp(server, client, 53, 5001),
        ip(server, client) / error / bytes(udp(client, server, 5001)),
        ip(server, client) / request,
    ]
    assert it.passes(*strangers) == [False] * 3
    it.wait(179)
    assert it.passes(reply) == [True]
    it.wait(181)
    assert it.passes(reply) == [False]
    it.wait(-300)
    assert it.passes(reply) == [False], "time ran backwards"


def test_tcp_is_tracked_from_its_syn_to_its_end(function):
    it = function("firewall", "allow tcp to 10.1.0.11 port 80")
    one = Connection()
    assert it.passes(one.segment(0, flags="SA"), one.segment(0, flags="F"), one.segment(0, flags="")) == [False] * 3
    assert it.read("drop_reasons") == {"invalid": 3}
    assert it.passes(*one.opening(), one.segment(1, flags="S")) == [True, True, True, False]
    it.wait(80_000)
    assert it.passes(*one.answer(b"late"), one.segment(1, flags="FA"), one.segment(0, flags="FA")) == [True] * 3
    it.wait(121)
    assert it.passes(*one.answer(b"after the end")) == [False]


def test_new_rules_judge_tracked_flows_again(function):
    it = function("firewall", "allow tcp port 80,443")
    web, secure = Connection(80), Connection(443)
    assert all(it.passes(*web.opening(), *secure.opening()))
    it.load("allow tcp port 443")
    assert it.passes(*web.answer(b"x"), *secure.answer(b"x")) == [False, True]


def test_fragments_follow_their_first(function):
    it = function("firewall", "allow udp port 53")
    for client, server in PAIRS:
        for number, port in enumerate((53, 54)):
            data = UDP(sport=9, dport=port) / bytes(3000)
            whole = (
                ip(client, server) / IPv6ExtHdrDestOpt() / IPv6ExtHdrFragment(id=number) / data
                if ":" in client
                else ip(client, server, id=number) / data
            )
            parts = fragment6(whole, 1280) if ":" in client else fragment(whole, 1200)
            assert it.passes(parts[-1], *parts) == [False, *[port == 53] * 3]
    tiny = IP(src=PAIRS[0][0], dst=PAIRS[0][1], flags="MF", proto=6) / bytes(TCP(dport=53))[:8]
    assert it.passes(tiny, b"\x45", bytes(udp(*PAIRS[0]))[:-1], IP(chksum=1) / UDP(dport=53)) == [False] * 4


def test_a_flood_of_new_flows_does_not_evict_the_established(function):
    it = function("firewall", "allow from 10.2.0.0/16", arguments="CAPACITY 64")
    kept = [Connection() for _ in range(8)]
    it.passes(*(packet for one in kept for packet in one.opening()))
    it.passes(*(udp("10.2.0.3", "10.1.0.11", port) for port in range(1, 600)))
    assert all(it.passes(*(one.answer(b"x")[0] for one in kept)))
    assert it.read("counters")["connections"] == {"entries": 64, "capacity": 64, "evicted": 8 + 599 - 64}


def random_rules(draw, versions):
    """Ours, and the same for nftables."""
    ours, theirs = [], []
    for _ in range(60):
        family, protocol = draw.choice(versions), draw.choice(["tcp", "udp", "icmp", ""])
        protocol = "icmpv6" if (protocol, family) == ("icmp", "ip6") else protocol
        allow = draw.random() < 0.55
        mine, nft = ["allow" if allow else "deny", protocol], [f"meta l4proto {protocol}"] if protocol else []
        for word, field, port in (("from", "saddr", "sport"), ("to", "daddr", "dport")):
            host, length = draw.randrange(16), draw.randrange(1, 5)
            host &= -16 >> length
            prefix = (
                f"10.9.0.{16 + host}/{28 + length}" if family == "ip" else f"2001:db8::{16 + host:x}/{124 + length}"
            )
            negated = draw.random() < 0.2
            whole = "0.0.0.0/0" if family == "ip" else "::/0"
            mine.append(f"{word} {f'{whole},!' * negated}{prefix}")
            nft.append(f"{family} {field} {'!= ' * negated}{prefix}")
            if protocol in ("tcp", "udp") and draw.random() < 0.5:
                first, last = sorted(draw.sample(range(2000, 2008), 2))
                mine.append(f"port {first}-{last}")
                nft.append(f"{protocol} {port} {first}-{last}")
        ours.append(" ".join(mine))
        theirs.append(" ".join([*nft, "accept" if allow else "drop"]))
    return "\n".join(ours), "\n".join(["ct state invalid drop", "ct state established,related accept", *theirs])


def random_flows(draw, versions):
    """Packets in both directions, and errors. Each ends in its own number."""
    packets = []
    for number in range(250):
        family, (one, other) = draw.choice(versions), draw.sample(range(16, 32), 2)
        ends = [f"10.9.0.{host}" if family == "ip" else f"2001:db8::{host:x}" for host in (one, other)]
        ports = [draw.randrange(2000, 2008) for _ in range(2)]
        there, back = ip(*ends), ip(*ends[::-1])
        kind = draw.choice(["tcp", "udp", "icmp"])
        if kind == "tcp":
            flow = [
                there / TCP(sport=ports[0], dport=ports[1], flags="S", seq=0),
                back / TCP(sport=ports[1], dport=ports[0], flags="SA", ack=1),
            ]
        elif kind == "udp":
            flow = [there / UDP(sport=ports[0], dport=ports[1]), back / UDP(sport=ports[1], dport=ports[0])]
        elif family == "ip":
            flow = [there / ICMP(type=8, id=number), back / ICMP(type=0, id=number)]
        else:
            flow = [there / ICMPv6EchoRequest(id=number), back / ICMPv6EchoReply(id=number)]
        packets.append(
            (kind, flow, back / (ICMP(type=3, code=1) if family == "ip" else ICMPv6PacketTooBig()) / bytes(flow[0]))
        )
    return packets


@pytest.mark.parametrize("seed", range(2))
def test_it_agrees_with_nftables_on_random_rules_and_packets(function, lab, tmp_path, seed):
    draw, versions = random.Random(seed), ["ip", "ip6"] if os.path.exists("/proc/net/if_inet6") else ["ip"]
    ours, theirs = random_rules(draw, versions)
    middle, ends = lab.namespace(), lab.namespace()
    for name in ("near", "far"):
        lab.link(middle, name, ends, name)
    middle.run("ip link set near address 02:00:00:00:00:01")
    middle.run("sysctl net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.near.rp_filter=0")
    for family, address, hop in [("-4", "192.0.2.1/24", "192.0.2.2"), ("-6", "fd00::1/64", "fd00::2")][
        : len(versions)
    ]:
        middle.run(f"ip {family} address add {address} dev far" + " nodad" * (family == "-6"))
        middle.run(f"ip {family} neighbour add {hop} lladdr 02:00:00:00:00:02 dev far")
        middle.run(f"ip {family} route add default via {hop}")
    if "ip6" in versions:
        middle.run("sysctl net.ipv6.conf.all.forwarding=1")
    (tmp_path / "nft").write_text(
        f"table inet t {{\nchain c {{\ntype filter hook forward priority 0; policy drop;\n{theirs}\n}}\n}}\n"
    )
    middle.run(f"nft --file {tmp_path / 'nft'}")
    near, far = (ends.open_socket(socket.AF_PACKET, socket.SOCK_RAW) for _ in range(2))
    near.bind(("near", 0))
    far.bind(("far", 3))
    far.setblocking(False)

    def linux_passes(packet):  # over veth, it is through or dropped by the time that `send` returns
        near.send(bytes(Ether(src="02:00:00:00:00:03", dst="02:00:00:00:00:01") / packet))
        with suppress(BlockingIOError):
            while True:
                if far.recv(2000).endswith(bytes(packet)[12:]):
                    return True
        return False

    # Linux calls a stray ICMP reply or error invalid, where our rules judge it. So those follow only what passed.
    packets, expected = [], []
    for kind, (first, reply), error in random_flows(draw, versions):
        passed = linux_passes(first)
        rest = [reply, error] if passed else [] if kind == "icmp" else [reply]
        packets += [first, *rest]
        expected += [passed, *map(linux_passes, rest)]
    assert 50 < sum(expected) < len(expected) - 50
    assert function("firewall", ours).passes(*packets) == expected
