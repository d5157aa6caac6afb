"""An ICMP error is matched by the packet that it quotes (RFC 4301 6.2), whichever router it is from."""

import pytest
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import ICMPv6PacketTooBig, ICMPv6TimeExceeded, IPv6

from harness.esp import Sa, decap, encap

pytestmark = pytest.mark.quick

ROUTER, ROUTER6 = "192.168.7.1", "fd77::1"
NEAR, FAR, NEAR6, FAR6 = "10.1.0.5", "10.2.0.9", "fd01::5", "fd02::9"
TOO_BIG = {"type": 3, "code": 4, "nexthopmtu": 1200}


def error(kind, source=ROUTER, to=FAR, quoted=(FAR, NEAR), port=53):
    """As the sending end has it: about a packet that came out of the tunnel."""
    return bytes(
        IP(src=source, dst=to) / ICMP(**kind) / IP(src=quoted[0], dst=quoted[1]) / UDP(sport=port, dport=9)
    )


def error6(kind, source=ROUTER6):
    return bytes(IPv6(src=source, dst=FAR6) / kind / IPv6(src=FAR6, dst=NEAR6) / UDP())


def test_it_leaves_by_the_quoted_packets_sa_and_a_too_big_error_gets_a_source_that_any_peer_takes(click):
    sa = Sa()
    sent = [error({"type": 11}), error(TOO_BIG), error(TOO_BIG, "10.1.0.1")]
    sent += [error6(ICMPv6TimeExceeded()), error6(ICMPv6PacketTooBig(mtu=1300))]
    assert [sa.decrypt(one) for one in encap(click, sa.sender(), sent).results] == [
        sent[0],
        error(TOO_BIG, NEAR),
        sent[2],
        sent[3],
        error6(ICMPv6PacketTooBig(mtu=1300), NEAR6),
    ]


def test_it_is_taken_from_a_peer_only_if_it_quotes_that_sas_traffic(click):
    sa = Sa(destination_ts="10.2.0.0/16[udp/53]")
    good = [error(TOO_BIG), error({"type": 11})]
    bad = [
        error(TOO_BIG, port=54),
        error(TOO_BIG, quoted=(FAR, "10.9.0.1")),
        error(TOO_BIG, to="10.2.0.10"),  # which did not send it
        error({"type": 8}),
        bytes(IP(src=ROUTER, dst=FAR) / ICMP(**TOO_BIG) / bytes(10)),
    ]
    mixed = [good[0], *bad, good[1]]
    arrived = decap(click, sa.receiver(), [sa.encrypt(one, number) for number, one in enumerate(mixed, 1)])
    assert (arrived.results, arrived.reasons) == (good, {"selector": len(bad)})
    assert encap(click, sa.sender(), mixed).reasons == {"no_sa": len(bad)}


def test_errors_that_differ_only_in_their_quotes_are_told_apart(soft_click):
    one, other = Sa(0x1001, source_ts="10.1.0.0/24"), Sa(0x1002, source_ts="10.1.1.0/24")
    first, second = (error({"type": 11, "chksum": 1}, quoted=(FAR, near)) for near in (NEAR, "10.1.1.5"))
    results = encap(soft_click, one.sender() + other.sender(), [first, second]).results
    assert (one.decrypt(results[0]), other.decrypt(results[1])) == (first, second)
