from collections import Counter

import pytest
from scapy.all import ICMP, IP, TCP, UDP, ICMPv6PacketTooBig, fragment

from harness.functions import ip

pytestmark = pytest.mark.quick


def choices(it, flows):
    """The output of each flow, by its source port."""
    template = bytes(IP(src="10.2.0.2", dst="10.1.0.100") / UDP(dport=53, chksum=0))
    outputs = it.send(template[:20] + port.to_bytes(2) + template[22:] for port in flows)
    return {int.from_bytes(packet[20:22]): number for number, output in enumerate(outputs) for packet in output}


def service(method, *backends):
    return f"service any {method}\n" + "".join(f"backend output {backend}\n" for backend in backends)


def test_round_robin_follows_the_weights(function):
    it = function("balancer", service("round-robin", 0, "1 weight 3", "2 drain"), outputs=3)
    first = choices(it, range(400))
    assert Counter(first.values()) == {0: 100, 1: 300} and choices(it, range(399, -1, -1)) == first


@pytest.mark.parametrize("method", ["hash", "round-robin"])
def test_flows_stay_put_when_backends_change(function, method):
    it = function("balancer", service(method, 0, 1, 2), outputs=4)
    first = choices(it, range(900))
    assert all(220 < count < 380 for count in Counter(first.values()).values())
    it.load(service(method, 3, "2 drain", 0, 1))
    assert choices(it, range(900)) == first
    assert set(choices(it, range(1000, 1300)).values()) == {0, 1, 3}
    it.load(service(method, 0, 2, 3))
    assert {first[flow] for flow, output in choices(it, range(900)).items() if output != first[flow]} == {1}


def test_the_hash_is_consistent_without_any_state(function):
    three, four = (
        choices(function("balancer", service("hash", *range(count)), outputs=4), range(2000)) for count in (3, 4)
    )
    moved = [four[flow] for flow in three if three[flow] != four[flow]]
    assert set(moved) == {3} and 400 < len(moved) < 600


@pytest.mark.parametrize(
    ("client", "front", "back"), [("10.2.0.2", "10.1.0.100", "10.1.0.11"), ("fd02::2", "fd01::100", "fd01::11")]
)
def test_a_flow_is_translated_there_and_back_with_its_errors(function, client, front, back):
    text = "".join(f"service {front} {name} 80 replies 1\nbackend {back} port 8080\n" for name in ("tcp", "udp"))
    it = function("balancer", text + "others drop", outputs=2)
    error = ICMP(type=3, code=4) if "." in client else ICMPv6PacketTooBig()
    for layer in (TCP, UDP):
        asked, passed = (
            ip(client, to) / layer(sport=999, dport=port) / b"question" for to, port in ((front, 80), (back, 8080))
        )
        answer, seen = (
            ip(by, client) / layer(sport=port, dport=999) / b"answer" for by, port in ((back, 8080), (front, 80))
        )
        assert it.send([answer]) == [[], [], [bytes(answer)]]
        assert it.send([asked, answer]) == [[bytes(passed)], [bytes(seen)], []]
        size = 28 if "." in client else 48
        (inward,), (outward,), _ = it.send(
            [ip(client, front) / error / bytes(seen)[:size], ip(back, client) / error / bytes(passed)[:size]]
        )
        assert inward == bytes(ip(client, back) / error / bytes(answer)[:size])
        assert outward == bytes(ip(front, client) / error / bytes(asked)[:size])
    assert it.send([ip(client, front) / TCP(dport=81)])[:2] == [[], []]


def test_fragments_go_where_their_first_went(function):
    it = function("balancer", "service 10.1.0.100 udp 53 round-robin\nbackend 10.1.0.11\nbackend 10.1.0.12")
    given, wanted = (
        [
            bytes(part)
            for port, to in enumerate(targets)
            for part in fragment(IP(src="10.2.0.2", dst=to, id=port) / UDP(sport=port) / bytes(3000))
        ]
        for targets in (["10.1.0.100"] * 2, ["10.1.0.11", "10.1.0.12"])
    )
    assert it.send(given) == [wanted, []]
