import pytest
from scapy.all import UDP

from harness.functions import ip

pytestmark = pytest.mark.quick


def packets(count, source="10.0.0.1", size=100):
    target = "10.9.9.9" if "." in source else "fd00::9"
    return [ip(source, target) / UDP(sport=number) / bytes(size - 28) for number in range(count)]


def test_the_total_passes_its_burst_and_then_its_rate(function):
    it = function("ratelimit", "total 80 kbit/s burst 2000 bytes")
    assert sum(it.passes(*packets(15), *packets(15, "10.0.0.2"))) == 20
    it.wait(0.05)
    assert sum(it.passes(*packets(30))) == 5
    it.wait(1000)
    assert sum(it.passes(*packets(30))) == 20
    it.wait(-500)
    assert sum(it.passes(*packets(5))) == 0
    assert it.read("drop_reasons") == {"over_limit": 50}


def test_each_source_has_a_bucket_and_what_is_dropped_pays_nothing(function):
    it = function("ratelimit", "total 20 packets/s\nsource 5 packets/s prefix 24")
    sources = ["10.0.0.1", "10.0.0.2", "10.0.1.1", "fd00::1", "fd00::2", "fd00:1::1", "10.0.2.1"]
    assert [sum(it.passes(*packets(9, source))) for source in sources] == [5, 0, 5, 5, 0, 5, 0]


def test_only_identical_packets_are_repeats(function):
    it = function("ratelimit", "repeated 2 packets/s")
    same = [
        ip("10.0.0.1", "10.0.0.2", id=number, ttl=9 + number) / UDP() / (bytes(900) + b"a") for number in range(4)
    ]
    other = (
        ip("10.0.0.1", "10.0.0.2") / UDP(chksum=same[0].__class__(bytes(same[0]))[UDP].chksum) / (bytes(900) + b"b")
    )
    assert it.passes(*same, other, *packets(5)) == [True, True, False, False] + [True] * 6
    it.wait(0.5)
    assert it.passes(*same[:2]) == [True, False]
