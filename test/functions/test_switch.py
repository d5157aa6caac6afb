import pytest
from scapy.all import Dot1Q, Ether

pytestmark = pytest.mark.quick

A, B, C, BROADCAST = "02:00:00:00:00:0a", "02:00:00:00:00:0b", "02:00:00:00:00:0c", "ff:ff:ff:ff:ff:ff"


def ports(it, port, source, destination, vlan=None):
    """Those that the frame leaves by, unchanged. The last is for rejects."""
    frame = bytes(
        (Ether(src=source, dst=destination) / Dot1Q(vlan=vlan) if vlan else Ether(src=source, dst=destination))
        / b"payload"
    )
    outputs = it.send([frame], port)
    assert all(output in ([], [frame]) for output in outputs)
    return [number for number, output in enumerate(outputs) if output]


def test_it_learns_floods_follows_and_forgets(function):
    it = function("switch", outputs=3)
    assert ports(it, 0, A, B) == [1, 2]
    assert ports(it, 1, B, A) == [0]
    assert ports(it, 0, A, B) == [1]
    assert ports(it, 0, A, B, vlan=7) == [1, 2]
    assert ports(it, 1, C, B) == [3]
    assert ports(it, 2, B, BROADCAST) == [0, 1]
    it.wait(299)
    assert ports(it, 0, A, B) == [2]
    it.wait(2)
    assert ports(it, 0, A, B) == [1, 2]
    assert ports(it, 0, BROADCAST, B) == ports(it, 0, A, "01:80:c2:00:00:0e") == [3]
    assert it.send([bytes(13)]) == [[], [], [], [bytes(13)]]


def test_rules_fix_and_rewrite_addresses(function):
    it = function(
        "switch",
        f"static {A} port 2\nstatic {B} port 1 destination {C} source 02:00:00:00:00:ff\nunknown drop",
        outputs=3,
    )
    assert ports(it, 1, A, BROADCAST) == [0, 2]
    assert ports(it, 0, C, A) == [2]
    assert ports(it, 0, C, "02:00:00:00:00:0d") == [3]
    rewritten = Ether(src="02:00:00:00:00:ff", dst=C) / bytes(range(99))
    assert it.send([Ether(src=A, dst=B) / bytes(range(99))], 2) == [[], [bytes(rewritten)], [], []]


def test_a_hot_swap_can_add_a_port(function):
    it = function("switch", outputs=2)
    assert ports(it, 0, A, B) == [1]
    it.outputs = 3
    assert (ports(it, 2, B, A), ports(it, 0, A, B), ports(it, 0, A, C)) == ([0], [2], [1, 2])
