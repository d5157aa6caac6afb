"""Any malformed packet is dropped, and counted under its reason."""

import random

import pytest
from scapy.layers.inet import TCP, UDP, IPOption_NOP
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop

from harness.esp import OVER_IPV6, SUITES, Sa, datagram, decap, encap, esp_bytes, inner

pytestmark = pytest.mark.quick

GCM, CBC, SIX = Sa(), Sa(0x1002, "aes128-sha256"), Sa(0x1003, **OVER_IPV6)
PLAIN = datagram(102)
GOOD = GCM.encrypt(PLAIN)
NAT_T = GCM.outer() / UDP(sport=4500, dport=4500)


def flipped(packet, at):
    changed = bytearray(packet)
    changed[at] ^= 1
    return bytes(changed)


BAD_HEADERS = [
    b"\x45",
    GOOD[:19],
    GOOD[:-1],
    b"\x55" + GOOD[1:],
    flipped(GOOD, 10),
    GCM.carry(esp_bytes(GOOD), ihl=4),
    GCM.carry(esp_bytes(GOOD), len=19),
    SIX.encrypt(PLAIN)[:39],
    SIX.encrypt(PLAIN)[:-1],
    bytes(SIX.outer() / IPv6ExtHdrDestOpt(len=200)),
    bytes(SIX.outer(nh=60) / (b"\x3c" + bytes(7)) / ((b"\x3c" + bytes(7)) * 8)),
]
BAD_ARRIVALS = {
    "bad_ip_header": BAD_HEADERS,
    "fragment": [
        GCM.carry(esp_bytes(GOOD), flags="MF"),
        GCM.carry(esp_bytes(GOOD), frag=10),
        SIX.outer() / IPv6ExtHdrFragment(nh=50, m=1) / esp_bytes(GOOD),
    ],
    "not_esp": [GCM.outer() / TCP(), GCM.outer() / UDP(sport=500, dport=500) / (b"ike" * 20), NAT_T / bytes(32)],
    "keepalive": [NAT_T / b"\xff"],
    "bad_length": [
        GCM.carry(b""),
        GCM.carry(esp_bytes(GOOD)[:7]),
        GCM.carry(esp_bytes(GOOD)[:33]),
        CBC.carry(esp_bytes(CBC.encrypt(PLAIN))[:-1]),
        GCM.outer(proto=17) / b"1234",
        GCM.outer() / UDP(dport=4500, len=9) / esp_bytes(GOOD),
    ],
    "unknown_spi": [Sa(0x999).encrypt(PLAIN), GCM.carry(bytes(60))],
    "authentication": [flipped(packet, at) for packet in (GOOD, CBC.encrypt(PLAIN)) for at in (26, 30, 60, -1)],
    "bad_padding": [GCM.encrypt_raw(PLAIN, 1, padding=b"\1\2\2\4"), GCM.encrypt_raw(PLAIN, 2, pad_length=103)],
    "dummy": [GCM.encrypt_raw(b"", 1, next_header=59), GCM.encrypt_raw(PLAIN, 2, next_header=59)],
    "bad_inner_packet": [
        GCM.encrypt_raw(PLAIN, 1, next_header=41),
        GCM.encrypt_raw(TCP(), 2, next_header=6),
        GCM.encrypt_raw(PLAIN[:-4], 3),
        GCM.encrypt_raw(flipped(PLAIN, 10), 4),
        GCM.encrypt_raw(b"", 5),
    ],
    "selector": [GCM.encrypt(inner(src="10.2.0.9", dst="10.1.0.5"))],
    "congestion": [GCM.encrypt(PLAIN, tos=3)],
}


@pytest.mark.parametrize("reason", BAD_ARRIVALS)
def test_decap_counts_each_under_its_reason_and_goes_on(click, reason):
    bad = list(map(bytes, BAD_ARRIVALS[reason]))
    outcome = decap(click, GCM.receiver() + CBC.receiver() + SIX.receiver(), [*bad, GCM.encrypt(PLAIN, 100)])
    assert (outcome.reasons, outcome.rejects, outcome.results) == ({reason: len(bad)}, bad, [PLAIN])


def test_encap_rejects_bad_headers(click):
    everything = Sa(source_ts="0.0.0.0/0 ::/0", destination_ts="0.0.0.0/0 ::/0")
    outcome = encap(click, everything.sender(), BAD_HEADERS)
    assert (outcome.reasons, outcome.results) == ({"bad_ip_header": len(BAD_HEADERS)}, [])


def test_what_is_odd_but_legal_passes(click):
    odd = [
        GCM.encrypt(PLAIN, 1) + bytes(10),  # Ethernet's padding
        GCM.encrypt(PLAIN, 2, options=[IPOption_NOP()] * 4),
        GCM.encrypt_raw(PLAIN + bytes(100), 3),  # TFC padding
        GCM.encrypt_raw(PLAIN, 4, padding=bytes(range(1, 253))),
        SIX.outer() / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt(nh=50) / esp_bytes(SIX.encrypt(PLAIN)),
    ]
    assert decap(click, GCM.receiver() + SIX.receiver(), odd).results == [PLAIN] * len(odd)
    (encrypted,) = encap(click, GCM.sender(), [PLAIN + bytes(10)]).results
    assert GCM.decrypt(encrypted) == PLAIN


def test_random_damage_never_yields_a_packet(click):
    generator = random.Random(3)
    sas = [Sa(0x2000 + n, suite) for n, suite in enumerate(SUITES)]
    damaged = []
    for sa in sas:
        esp = esp_bytes(sa.encrypt(PLAIN))
        damaged += [esp[:size] for size in range(len(esp))]
        damaged += [esp[:8] + generator.randbytes(generator.randrange(200)) for _ in range(50)]
    headers = {size: bytes(GCM.outer(proto=50, len=20 + size)) for size in set(map(len, damaged))}
    outcome = decap(click, "".join(sa.receiver() for sa in sas), [headers[len(esp)] + esp for esp in damaged])
    assert (outcome.results, len(outcome.rejects)) == ([], len(damaged))
    assert set(outcome.reasons) == {"bad_length", "authentication"}
