"""The protected actions, after which the host has seen no plaintext."""

import pytest
from scapy.layers.inet import IP, UDP

from harness.esp import OVER_IPV6, Sa, datagram, decap, encap, esp_bytes, inner, parse, spi_of
from harness.graphs import ETHERNET, PACKAGE, read_pcap, write_pcap
from miniclick.captures import framed

pytestmark = pytest.mark.quick

SECRET = b"for the tenant's eyes only"
TO_VM = Sa(0x2001, "aes128-sha256", source="10.2.0.1", destination="10.2.0.9")


@pytest.mark.parametrize("udp", [{}, {"UDP_PORT": 4500}], ids=["bare", "udp"])
@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("suite", ["aes256gcm16", "aes256-sha256"])
def test_forward_readdresses_the_same_ciphertext(click, suite, version, udp):
    packet = inner(version) / UDP() / SECRET
    outer = OVER_IPV6 if version == 6 else {}
    sa = Sa(suite=suite, destination_ts=packet.dst, options=udp | {"ESN": "true"}, **outer)
    encrypted = sa.encrypt(packet)

    (forwarded,) = decap(click, sa.receiver(ACTION="forward"), [encrypted, encrypted]).results
    assert forwarded == sa.carry(esp_bytes(encrypted), dst=packet.dst)  # with Scapy's checksums
    assert decap(click, sa.receiver(LOCAL=packet.dst), [forwarded]).results == [bytes(packet)]


@pytest.mark.parametrize(
    "next_hop", [TO_VM, Sa(0x2001, "aes256-sha512", options={"UDP_PORT": 4500}, **OVER_IPV6)], ids=["4", "6"]
)
def test_relay_encrypts_under_the_next_sa_and_spends_a_ttl(click, next_hop):
    sa = Sa()
    encrypted = [sa.encrypt(inner(ttl=9) / UDP() / SECRET, 1), sa.encrypt(inner(6, hlim=9) / UDP() / SECRET, 2)]
    outcome = decap(click, sa.receiver(ACTION="relay") + next_hop.sender(), encrypted)
    assert [next_hop.decrypt(packet) for packet in outcome.results] == [
        bytes(inner(ttl=8) / UDP() / SECRET),
        bytes(inner(6, hlim=8) / UDP() / SECRET),
    ]
    assert (parse(outcome.results[0]).dst, outcome.ecalls) == (next_hop.destination, 1)
    assert [one["packets"] for one in outcome.sas] == [2, 2]


def test_relay_shows_no_inner_field_and_lets_a_large_packet_be_fragmented(click):
    sa = Sa()
    encrypted = [
        sa.encrypt(inner(tos=0xBA, flags="DF") / bytes(size), n, tos=0x20) for n, size in ((1, 10), (2, 1426))
    ]
    small, large = map(IP, decap(click, sa.receiver(ACTION="relay") + TO_VM.sender(), encrypted).results)
    assert [(packet.tos, int(packet.flags)) for packet in (small, large)] == [(0x20, 0)] * 2
    assert len(large) > 1500


def test_next_hop_pins_the_peer_and_a_missing_one_drops(click):
    sa, broad = Sa(), Sa(0x2002, destination="198.51.100.1", destination_ts="0.0.0.0/0")
    encrypted = [sa.encrypt(datagram(100))]

    def relayed_under(peer, *hops):
        sas = sa.receiver(ACTION="relay", NEXT_HOP=peer) + "".join(hop.sender() for hop in hops)
        return [spi_of(packet) for packet in decap(click, sas, encrypted).results]

    assert relayed_under(broad.destination, TO_VM, broad) == [broad.spi]
    assert relayed_under(TO_VM.destination, TO_VM, broad) == [TO_VM.spi]
    assert relayed_under(TO_VM.destination, broad) == []


def test_an_outbound_sa_for_relaying_takes_no_plaintext_from_the_graph(click):
    sa, broad = Sa(), Sa(0x2002, destination_ts="0.0.0.0/0")
    sas = sa.receiver(ACTION="relay") + TO_VM.sender(ACTION="relay") + broad.sender()
    assert encap(click, sas, [datagram(100)]).reasons == {"refused": 1}
    assert spi_of(decap(click, sas, [sa.encrypt(datagram(100))]).results[0]) == TO_VM.spi


@pytest.mark.parametrize("action", ["forward", "relay"])
def test_the_host_learns_one_coarse_reason(click, action):
    sa = Sa(destination_ts="10.2.0.0/16")
    bad = [
        sa.encrypt_raw(inner(dst="10.3.0.1"), 1),
        sa.encrypt_raw(datagram(100), 2, padding=b"\7\7"),
        sa.encrypt_raw(b"", 3, next_header=59),
        sa.encrypt_raw(SECRET, 4),
    ]
    if action == "relay":
        bad.append(sa.encrypt(inner(ttl=1), 5))
    outcome = decap(click, sa.receiver(ACTION=action) + TO_VM.sender(), bad)
    assert (outcome.reasons, outcome.rejects) == ({"refused": len(bad)}, bad)


def test_one_batch_mixes_all_three(click):
    sas = {
        action: Sa(0x100 + n, destination_ts="10.2.0.0/16")
        for n, action in enumerate(("terminate", "forward", "relay"))
    }
    encrypted = [sa.encrypt(datagram(100), n) for n in range(1, 11) for sa in sas.values()]
    outcome = decap(
        click, "".join(sa.receiver(ACTION=action) for action, sa in sas.items()) + TO_VM.sender(), encrypted
    )
    assert outcome.ecalls == 1
    assert outcome.results[::3] == [datagram(100)] * 10
    assert [sas["forward"].decrypt(packet) for packet in outcome.results[1::3]] == [datagram(100)] * 10
    assert [TO_VM.decrypt(packet)[20:] for packet in outcome.results[2::3]] == [datagram(100)[20:]] * 10


def test_what_stays_esp_leaves_by_output_2_if_that_is_connected(click):
    relayed, ended = Sa(), Sa(0x1002)
    packet = bytes(inner() / UDP() / SECRET)
    write_pcap(click.folder / "in.pcap", framed([relayed.encrypt(packet), ended.encrypt(packet)]), ETHERNET)
    click.read(
        f"""{PACKAGE} esp :: EnclaveESP; {relayed.receiver(ACTION="relay")} {ended.receiver()} {TO_VM.sender()}
        FromDump(in.pcap, STOP true) -> Strip(14) -> d :: EnclaveESPDecap(esp) -> ToDump(clear.pcap, ENCAP IP);
        d[1] -> Discard; d[2] -> ToDump(onward.pcap, ENCAP IP);""",
        [],
    )
    assert read_pcap(click.folder / "clear.pcap") == [packet]
    assert [TO_VM.decrypt(one)[28:] for one in read_pcap(click.folder / "onward.pcap")] == [SECRET]
