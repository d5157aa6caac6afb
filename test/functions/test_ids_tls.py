"""The IDS and TLS: server names, and reading inside with a key log. The connections are OpenSSL's."""

import gzip
import random
import ssl
import time

import pytest
from scapy.all import IP, TCP, UDP

from enclavegw import Failure
from enclavegw.control import HandlerError
from enclavegw.processes import wait_until
from harness.functions import Connection, talk
from harness.tls import TlsConnection, contexts, s_client

pytestmark = pytest.mark.quick

TLS_1_2, TLS_1_3 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
RULES = """
drop tcp any any -> any $HTTP_PORTS (flow:to_server; content:"/evil"; http_uri; sid:1;)
alert http any any -> any any (file.data; content:"secret word"; sid:2;)
alert tcp any any -> any any (flow:to_server; content:"GET /page"; depth:9; sid:3;)
drop tcp any any -> any any (flow:to_client; content:"poison"; sid:4;)
"""
UNREADABLE = 5  # the anomaly
BLOCK, PASS = (f"config unreadable_tls: {policy}\n{RULES}" for policy in ("block", "pass"))
PAGE, EVIL = (b"GET /%s HTTP/1.1\r\nHost: www.example\r\n\r\n" % path for path in (b"page", b"evil"))
BODY = gzip.compress(random.Random(0).randbytes(40_000) + b"secret word")
RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)


def reasons(it):
    return [event["alert"]["signature"] for event in it.events() if event["alert"]["gid"] == 9000]


def test_rules_match_the_server_name_of_all_tls_however_its_hello_is_cut(function, tmp_path):
    it = function(
        "ids", 'drop tls any any -> any any (tls.sni; dotprefix; content:".bad.example"; endswith; sid:1;)'
    )
    ends = contexts(tmp_path)
    for step in (1, 7, 1400):
        for name, bad in (("bad.example", True), ("a.bad.example", True), ("notbad.example", False)):
            one = TlsConnection(*ends, name, step)
            assert it.passes(*one.tcp.opening(), *one.flight(0))[-1] != bad
    for lead_in in (
        lambda tcp: tcp.answer(b"220 mail\r\n") + tcp.ask(b"STARTTLS\r\n") + tcp.answer(b"220 go on\r\n"),
        lambda tcp: tcp.ask(b"CONNECT a:443 HTTP/1.1\r\n\r\n") + tcp.answer(b"HTTP/1.1 200 OK\r\n\r\n"),
    ):
        one = TlsConnection(*ends, "bad.example", tcp=Connection(port=25))
        assert it.passes(*one.tcp.opening(), *lead_in(one.tcp), *one.flight(0))[-2:] == [True, False]
    one = TlsConnection(*ends)
    assert all(it.passes(*one.opening(), *one.say(0, EVIL))) and it.sids() == [1] * 8


def test_rules_see_the_http_inside_each_version_and_suite_and_after_resumption(function, tmp_path):
    it = function("ids", BLOCK)
    suites = [f"ECDHE-ECDSA-{name}" for name in ("AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305")]
    cases = [(TLS_1_3, None), *((TLS_1_2, suite) for suite in suites)]
    for version, suite in cases:
        ends, session = contexts(tmp_path, version, suite), None
        for step in (1400, 333):
            one = TlsConnection(*ends, step=step, session=session)
            packets = [*one.opening(), *one.say(0, PAGE), *one.say(1, RESPONSE), *one.say(0, EVIL)]
            assert one.ends[0].session_reused == (session is not None)
            session = one.ends[0].session
            it.give_keys(one.keys)
            assert it.passes(*packets) == [True] * (len(packets) - 1) + [False]
    assert it.sids() == [3, 2, 1] * 2 * len(cases)
    assert it.read("counters")["tls"] == {"decrypted": 2 * len(cases), "unreadable": 0}


def segments(said):
    tcp = Connection(port=443)
    return tcp.opening() + [tcp.segment(side, data) for side, data in said]


def test_tls_1_3_is_read_through_a_retry_a_key_update_and_early_data(function, tmp_path_factory):
    it, folder = function("ids", BLOCK.replace("drop", "alert")), tmp_path_factory.mktemp("tls")
    (folder / "early").write_bytes(PAGE)
    resuming = ["-sess_in", folder / "session", "-early_data", folder / "early"]
    runs = list(
        s_client(
            folder,
            ["-early_data", "-groups", "P-256"],
            (
                ["-ciphersuites", "TLS_CHACHA20_POLY1305_SHA256", "-sess_out", folder / "session"],
                [PAGE, b"K\n", EVIL],
            ),
            ([*resuming, "-groups", "P-256"], [EVIL]),  # the server takes the early data
            ([*resuming, "-groups", "P-256"], [EVIL]),  # and does not take it twice
            (["-ciphersuites", "TLS_AES_128_GCM_SHA256"], [PAGE, EVIL]),
        )
    )
    keys = (folder / "key-log").read_text()
    assert "CLIENT_EARLY_TRAFFIC_SECRET" in keys and bytes.fromhex("cf21ad74e59a6111") in runs[0][1][1]
    it.give_keys(keys)
    for said in runs:
        assert all(it.passes(*segments(said)))
    assert it.sids() == [3, 1] * len(runs)


@pytest.mark.parametrize("rules", [BLOCK, PASS])
def test_a_response_that_comes_with_the_handshake_waits_for_its_key(function, tmp_path, rules):
    """The client learns each secret only from what has passed. Here the server's response is in the same segment
    as its tickets, and a later segment overtakes it."""
    it, one = function("ids", rules), TlsConnection(*contexts(tmp_path), step=60_000)
    it.give_keys("")
    opening = one.tcp.opening() + one.flight(0)
    (flight,) = one.flight(1)
    later = [*one.flight(0), *one.flight(1), *one.say(1, b"poison")]
    hello = flight.load[: flight.load.index(b"\x17\3\3")]
    passed = it.offer([*opening, flight, later[-1]])
    wait_until(lambda: len(passed()) > len(opening), "the ServerHello")
    part = IP(passed()[-1])
    assert part.load == hello and part.seq == flight.seq
    del part.chksum, part[TCP].chksum
    assert {bytes(part)} == set(passed()[len(opening) :])

    it.give_keys("".join(line for line in one.keys.splitlines(True) if "HANDSHAKE" in line))
    wait_until(lambda: bytes(flight) in passed(), "the rest of the handshake")
    assert bytes(later[-1]) not in passed()
    it.give_keys(one.keys)
    wait_until(lambda: bytes(later[-1]) in passed() + passed(1), "the end of the later segment's wait")
    assert it.passes(*later)[-1:] == [False] and it.sids() == [4]


def test_blocking_holds_until_the_keys_come_and_passing_is_inspected_when_they_do(function, tmp_path):
    it, one = function("ids", BLOCK), TlsConnection(*contexts(tmp_path, TLS_1_2))
    opening, page, evil = one.opening(), one.say(0, PAGE), one.say(0, EVIL)
    assert it.passes(*opening, *page, *evil, *page) == [True] * len(opening) + [False] * 3
    assert reasons(it) == ["TLS whose secrets are not in the key log"]
    it.give_keys(one.keys)
    assert it.passes(*page, *evil) == [True, False]

    it, one = function("ids", PASS), TlsConnection(*contexts(tmp_path))
    assert all(it.passes(*one.opening(), *one.say(0, PAGE), *one.say(0, EVIL))) and it.sids() == [UNREADABLE]
    it.give_keys(one.keys)
    assert it.sids() == [UNREADABLE, 3, 1] and it.passes(*one.say(1, b"HTTP/1.1 200 OK\r\n\r\n")) == [False]


def test_a_key_that_comes_after_a_long_download_has_its_start_judged(function, tmp_path):
    it, one = function("ids", PASS), TlsConnection(*contexts(tmp_path), step=8000)
    assert all(it.passes(*one.opening(), *one.say(0, EVIL), *one.say(1, bytes(100_000)))) and it.sids() == [
        UNREADABLE
    ]
    it.give_keys(one.keys)
    assert it.sids() == [UNREADABLE, 1]


def test_a_packet_that_waits_is_counted_once(function, tmp_path):
    it = function("ids", f"{PASS}alert tcp any any -> any any (flow:to_client; dsize:>0; sid:7;)")
    it.give_keys("")
    one = TlsConnection(*contexts(tmp_path), step=60_000)
    opening = one.opening()
    passed = it.offer(opening[:5])
    wait_until(lambda: len(passed()) == 5, "the ServerHello")
    for keys in ("", "", one.keys):  # each has the packet offered again
        it.give_keys(keys)
        time.sleep(0.05)
    wait_until(lambda: bytes(opening[4]) in passed(), "the end of its wait")
    assert it.sids() == [7]


def test_the_policy_decides_what_has_no_decoder(function, tmp_path):
    def unreadable():
        old = TlsConnection(*contexts(tmp_path, TLS_1_2, "ECDHE-ECDSA-AES128-SHA256"))
        yield "a suite", old.opening() + old.say(0, EVIL), old.keys
        ends = contexts(tmp_path)
        one = TlsConnection(*ends)
        yield "HTTP/2", one.opening() + one.say(0, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), one.keys
        for coding in (
            b"Content-Encoding: br",
            b"Content-Encoding: identity\r\nContent-Encoding: br",
            b"Transfer-Encoding: br",
        ):
            one, response = TlsConnection(*ends), b"HTTP/1.1 200 OK\r\n%s\r\n\r\nxyz" % coding
            yield (
                "content coding",
                one.opening() + one.say(0, b"GET / HTTP/1.1\r\n\r\n") + one.say(1, response),
                one.keys,
            )
        one = TlsConnection(*ends)
        packets = one.opening() + one.say(0, EVIL)
        yield "do not decrypt", packets, "\n".join(line[:-8] + "0" * 8 for line in one.keys.splitlines())
        one = TlsConnection(*ends)
        one.opening()
        yield "handshake was not seen", one.say(0, EVIL), ""
        one = TlsConnection(*ends, tcp=Connection(port=8443))
        yield (
            "handshake was not seen",
            [*one.tcp.opening(), *one.tcp.ask(b"PROXY UNKNOWN\r\n"), *one.flight(0), *one.flight(1)],
            "",
        )
        yield "QUIC", [IP() / UDP(sport=443, dport=5) / b"A".ljust(100)], ""
        yield "QUIC", [IP() / UDP(dport=443) / b"\xc0\0\0\0\1".ljust(1200)], ""

    blocking, passing = function("ids", BLOCK), function("ids", PASS)
    for reason, packets, keys in unreadable():
        blocking.give_keys(keys)
        passing.give_keys(keys)
        assert not blocking.passes(*packets)[-1] and reason in reasons(blocking)[-1]
        assert all(passing.passes(*packets))
    assert reasons(passing) == reasons(blocking) and {one["alert"]["action"] for one in passing.events()} == {
        "allowed"
    }
    assert passing.read("counters")["tls"]["unreadable"] == 10
    assert all(
        blocking.passes(*talk(b"\x16 is not TLS", answers=[b"no"], port=443), *talk(b"GET / HTTP/1.0\r\n\r\n"))
    )


def test_a_bad_key_log_or_setting_is_refused(function):
    it = function("ids", BLOCK)
    it.give_keys(f"# a comment\r\nEXPORTER_SECRET {'0' * 64} {'1' * 64}\r\nCLIENT_RANDOM {'A' * 64} {'b' * 96}\r\n")
    for line in (f"CLIENT_RANDOM {'0' * 63} {'1' * 96}", f"CLIENT_RANDOM {'0' * 64} 11", "CLIENT_RANDOM"):
        with pytest.raises(HandlerError, match="expected a label"):
            it.give_keys(line)
    for line, cause in (("unreadable_tls: drop", "pass or block"), ("unreadble_tls: block", "did you mean")):
        with pytest.raises(Failure, match=cause):
            it.compile(f"config {line}\n")


def test_a_list_of_allowed_names_passes_whole_flows_unread_and_drops_other_hellos(function, tmp_path):
    allowed = 'pass tls any any -> any any (tls.sni; content:"www.example"; bsize:11; sid:8;)\n'
    it, ends = function("ids", f"{BLOCK}{allowed}drop tls any any -> any any (sid:9;)\n"), contexts(tmp_path)
    one, other = TlsConnection(*ends), TlsConnection(*ends, "other.example")
    assert all(it.passes(*one.opening(), *one.say(0, EVIL)))
    assert it.passes(*other.tcp.opening(), *other.flight(0)) == [True] * 3 + [False] and it.sids() == [9]
