"""One stage of a chain, between neighbours that Scapy plays. interop/test_chains.py has whole ones."""

import time
from datetime import datetime
from functools import partial

import pytest
from scapy.all import ESP, IP, TCP, UDP, SecurityAssociation

from enclavegw.control import HandlerError
from enclavegw.tenant.reports import Reporter
from enclavegw.tenant.rule_set import FIRST_SCOPE, Rules, derive
from harness import fake_ike_enclave
from harness.fake_ike_enclave import HopSa

pytestmark = pytest.mark.quick

ASKED = IP(src="10.2.0.2", dst="10.1.0.11") / UDP(sport=9, dport=53) / b"question"
ANSWER = IP(src="10.1.0.11", dst="10.2.0.2") / UDP(sport=53, dport=9) / b"answer"
RULES = "allow from 10.2.0.0/16"


@pytest.fixture(params=["soft"])
def backend(request):
    return request.param


def scapys(junction, key):
    return SecurityAssociation(
        ESP,
        junction.spi,
        crypt_algo="AES-GCM",
        crypt_key=key,
        tunnel_header=IP(src="127.0.0.1", dst="127.0.1.0"),
        esn_en=True,
    )


class Stage:
    def __init__(self, function, inner_instances=1):
        self.it = function("firewall")
        self.it.beside, self.it.arguments = fake_ike_enclave.BRIDGE, "GATEWAY esp"
        self.it.control.hot_swap(self.it.graph())
        self.outer, self.inner = HopSa(1000), [HopSa(2000 + number) for number in range(inner_instances)]
        self.into = {one: scapys(one, one.inbound) for one in (self.outer, *self.inner)}

    def link(self, title="firewall rules", **options):
        sides = [("127.0.0.1", [self.outer]), ("127.0.2.0", self.inner)]
        return fake_ike_enclave.link(
            self.it.control, "it", self.it.key, self.it.measurements, title, sides, **options
        )

    def carry(self, junction, *packets):
        """Each packet that leaves, with the junction that it leaves by."""
        left = [
            IP(one) for one in self.it.send([self.into[junction].encrypt(IP(bytes(one))) for one in packets])[0]
        ]
        ways = [next(one for one in self.into if one.spi == packet[ESP].spi) for packet in left]
        return [
            (way, bytes(scapys(way, way.outbound).decrypt(packet))) for way, packet in zip(ways, left, strict=True)
        ]


def test_what_comes_on_one_flank_leaves_by_the_other_and_nothing_else_does(function):
    stage = Stage(function)
    stage.it.load(RULES, encrypt=True)
    again = stage.link()
    assert stage.carry(stage.inner[0], ANSWER) == []
    assert stage.carry(stage.outer, ASKED) == [(stage.inner[0], bytes(ASKED))]
    assert stage.carry(stage.inner[0], ANSWER) == [(stage.outer, bytes(ANSWER))]

    good = bytes(stage.into[stage.outer].encrypt(IP(bytes(ASKED))))
    (passed,), _ = stage.it.send([good])
    fresh = bytes(stage.into[stage.outer].encrypt(IP(bytes(ASKED))))
    hostile = [good, passed, bytes(ASKED / bytes(50)), fresh[:-1] + bytes([fresh[-1] ^ 1])]
    assert stage.it.send(hostile) == [[], hostile]
    assert stage.it.read("drop_reasons") == {"refused": 1, "unknown_sa": 1, "replay": 2, "authentication": 1}
    with pytest.raises(HandlerError, match="opened before"):
        again()


def test_the_hosts_own_packets_teach_it_nothing_that_lasts(function):
    stage = Stage(function)
    stage.it.load(RULES)
    assert stage.it.passes(ASKED, ANSWER) == [True, True]
    stage.link()
    assert stage.carry(stage.inner[0], ANSWER) == []


def test_it_passes_nothing_with_rules_older_than_the_policy_and_keeps_its_place(function):
    stage = Stage(function)
    old = stage.it.sign(RULES, version=4, encrypt=True)
    stage.it.control.write("it.rules", str(old))
    stage.link(version=5)
    assert stage.carry(stage.outer, ASKED) == [] and stage.it.read("drop_reasons") == {"no_rules": 1}
    with pytest.raises(HandlerError, match="newer version"):
        stage.it.control.write("it.rules", str(old))
    stage.it.load(RULES, version=5, encrypt=True)
    for options, cause in (
        ({"version": 4}, "newer policy"),
        ({"version": 5, "title": "firewall other"}, "another function"),
        ({"version": 5, "capacity": 99}, "CAPACITY"),
    ):
        with pytest.raises(HandlerError, match=cause):
            stage.link(**options)
    assert len(stage.carry(stage.outer, ASKED)) == 1


def test_it_passes_nothing_under_other_rules_than_the_policy_names_whatever_their_version(function):
    stage = Stage(function)
    wanted = Rules.of(stage.it.key, "firewall rules", stage.it.compile(RULES).body, FIRST_SCOPE)
    stage.it.load("default allow", version=9)
    stage.link(version=5, digest=wanted.digest)
    assert stage.carry(stage.outer, ASKED) == []
    stage.it.load(RULES, version=10)
    assert len(stage.carry(stage.outer, ASKED)) == 1


def test_its_clock_is_never_before_its_policy_was_signed_and_still_runs(function):
    stage, began = Stage(function), int(time.time())
    stage.it.now = 1000
    stage.it.load("allow udp stateless log")
    stage.link()
    for _ in range(2):
        stage.carry(stage.outer, ASKED)
        stage.it.wait(100)
    stage.it.now = began + 5000
    stage.carry(stage.outer, ASKED)
    exchange = partial(stage.it.control.exchange, "it.report")
    report = Reporter(exchange, derive(stage.it.key, "secret", "firewall rules")).next_alerts(0)
    first, second, third = (datetime.fromisoformat(one["timestamp"]).timestamp() for one in report.alerts)
    assert began <= first <= time.time() and second == first + 100 and third == began + 5000


def test_instances_share_the_flows_and_get_both_directions_of_each(function):
    stage = Stage(function, inner_instances=3)
    stage.it.load("default allow stateless")
    stage.link()
    there = [IP(src="10.2.0.2", dst="10.1.0.11") / TCP(sport=port, dport=80) for port in range(1000, 1090)]
    back = [IP(src="10.1.0.11", dst="10.2.0.2") / TCP(sport=80, dport=port) for port in range(1000, 1090)]
    errors = [IP(src="10.1.0.1", dst="10.2.0.2", proto=1) / (b"\3\4" + bytes(6) + bytes(one)[:28]) for one in there]
    ways = [[way for way, _ in stage.carry(stage.outer, *packets)] for packets in (there, back, errors)]
    assert ways[0] == ways[1] == ways[2] and all(ways[0].count(one) > 15 for one in stage.inner)
