"""Suricata's rules, in the IDS and in Suricata itself."""

import pytest
from scapy.all import DNS, DNSQR, IP, UDP

from harness import suricata
from harness.functions import Connection, talk
from harness.graphs import write_pcap

pytestmark = pytest.mark.quick

REQUEST = (
    b"POST /a/./b/%2541+c?q=%41+b HTTP/1.1\r\nHost: www.example.com:8080\r\nUser-Agent: one\r\nCookie: id=%37\r\n"
    b"Referer: http://r/\r\nuser-agent: two\r\nContent-Length: 17\r\n\r\nx=aGVsbG8=&y=a  b"
)
RESPONSE = b"HTTP/1.1 302 Found\r\nServer: nginx\r\nLocation: /next\r\nContent-Length: 5\r\n\r\nhello"
BASE64 = 'http.request_body; content:"x="; base64_decode:bytes %d,relative; base64_data; content:"hello";'

# A protocol, options that match, and a near miss.
CASES = [
    ("http", 'http.uri; content:"/a/b/%41+c?q=A+b"; bsize:16;', 'http.uri; content:"/a/b/A";'),
    ("http", 'content:"/a/./b"; http_raw_uri; depth:6;', 'http.uri.raw; content:"/a/b";'),
    ("http", "urilen:16;", "urilen:16,raw;"),
    ("http", 'http.host; content:"www.example.com"; startswith; endswith;', 'http.host; content:"8080";'),
    ("http", 'http.host; dotprefix; content:".www.";', 'http.host; content:".www.";'),
    ("http", 'content:"example"; http_host; content:!".org"; http_host;', 'http.host; content:!".com"; endswith;'),
    ("http", 'pcre:"/^www.*:8080$/Z";', 'pcre:"/8080/W";'),
    ("http", 'content:"one, two"; http_user_agent;', 'pcre:"/^two/V";'),
    ("http", 'http.cookie; content:"id=%37";', 'http.header; content:"Cookie";'),
    ("http", 'http.header; content:"17|0d 0a|"; endswith;', 'http.header; content:"|0d 0a 0d 0a|";'),
    (
        "http",
        'http.header_names; content:"|0d0a|Host|0d0a|User-Agent|0d0a|";',
        'http.header_names; content:"Accept";',
    ),
    ("http", 'http.request_line; content:"HTTP/1.1"; endswith;', 'http.request_line; content:"Host";'),
    ("http", 'http.start; content:"1.1|0d0a|Host";', 'http.protocol; content:"1.0";'),
    ("http", 'http.referer; content:"http://r/"; bsize:9;', 'http.accept; content:!"x";'),
    (
        "http",
        'http.request_header; content:"Referer|3a| "; startswith;',
        'http.request_header; content:"Host"; content:"Referer";',
    ),
    (
        "http",
        'http.request_body; compress_whitespace; content:"a b";',
        'http.request_body; strip_whitespace; content:"ab"; depth:14;',
    ),
    ("http", 'http.uri.raw; url_decode; content:"q=A b";', 'http.uri.raw; url_decode; content:"q=%41";'),
    ("http", BASE64 % 8, BASE64 % 4),
    ("http", 'http.server; content:"nginx"; http.location; content:"/next";', 'http.response_line; content:"200";'),
    (
        "http",
        'content:"hello"; http_server_body; isdataat:!1,relative;',
        'content:"hell"; http_server_body; isdataat:!1,relative;',
    ),
    ("tcp-pkt", 'content:"t|3 a20|w";', 'content:"t|3a|w";'),
    ("dns", 'dns.query; content:"evil.example"; nocase; endswith;', 'dns_query; content:"evil"; depth:4; nocase;'),
    ("dns", 'dns_query; content:"over.tcp";', 'content:"Host";'),
    ("ssh", 'content:"libssh";', 'content:"EHLO";'),
    ("smtp", 'content:"RCPT";', 'content:"libssh";'),
    ("ftp", 'content:"RETR";', 'content:"RCPT";'),
]
RULES = (
    "".join(
        f"alert {protocol} any any -> any any ({options} sid:{2 * number + miss + 1};)\n"
        for number, (protocol, *both) in enumerate(CASES)
        for miss, options in enumerate(both)
    )
    + 'alert http any any -> any 81 (http.method; content:"POST"; sid:1000;)\n'
)


def conversation(port, *turns):
    """The client has the even turns. Each is acknowledged."""
    one = Connection(port=port)
    packets = one.opening()
    for number, data in enumerate(turns):
        packets += [one.segment(number % 2, data), one.segment(1 - number % 2, flags="A")] if data else []
    return [*packets, one.segment(0, flags="FA"), one.segment(1, flags="FA"), one.segment(0, flags="A")]


def traffic():
    query = bytes(DNS(rd=1, qd=DNSQR(qname="over.tcp")))
    return [
        *conversation(8080, REQUEST, RESPONSE),
        IP(src="10.2.0.2", dst="10.1.0.11")
        / UDP(sport=5000, dport=53)
        / DNS(rd=1, qd=DNSQR(qname="www.Evil.example")),
        *conversation(53, len(query).to_bytes(2) + query),
        *conversation(2222, b"SSH-2.0-libssh\r\n", b"SSH-2.0-OpenSSH\r\n"),
        *conversation(25, b"", b"220 mail\r\n", b"EHLO a\r\n", b"250 ok\r\n", b"RCPT TO:<b@c>\r\n", b"250 ok\r\n"),
        *conversation(21, b"", b"220 files\r\n", b"USER a\r\n", b"230 ok\r\n", b"RETR b\r\n", b"550 no\r\n"),
    ]


def test_suricatas_keywords_match_and_their_near_misses_do_not(function):
    it = function("ids", RULES)
    it.passes(*traffic())
    assert sorted(it.sids()) == list(range(1, 2 * len(CASES), 2))


def test_suricata_agrees(installation, tmp_path):
    peer = suricata.Suricata.find(installation) or pytest.skip("Suricata is not unpacked")
    (tmp_path / "given.rules").write_text(RULES)
    write_pcap(tmp_path / "given.pcap", traffic())
    found = peer.alerts(tmp_path / "given.rules", tmp_path / "given.pcap", tmp_path)
    assert sorted(sid for sid, _ in found) == list(range(1, 2 * len(CASES), 2))


def test_a_block_list_of_many_rules_and_each_way_to_track_a_threshold(function):
    listed = [
        f"[{','.join(f'192.0.{number}.{host}' for host in range(1, 40, 2))},198.{number}.0.0/16]"
        for number in range(50)
    ]
    text = "".join(f"drop ip any any -> {one} any (sid:{sid};)\n" for sid, one in enumerate(listed, 1))
    tracks = {"src": 2, "dst": 2, "both": 3, "flow": 4, "rule": 1}
    text += "".join(
        f'alert tcp any any -> any any (content:"x"; '
        f"threshold:type limit, track by_{track}, count 1, seconds 9; sid:{sid};)\n"
        for sid, track in enumerate(tracks, 101)
    )
    it = function("ids", text)
    hosts = ["192.0.7.3", "192.0.7.4", "198.49.255.255", "198.50.0.0", "192.0.0.1", "192.0.0.0"]
    assert it.passes(*(IP(src="10.0.0.1", dst=host) / UDP() for host in hosts)) == [False, True] * 3
    for ends in ({}, {}, {"client": "10.2.0.3"}, {"server": "10.1.0.12"}):
        it.passes(*talk(b"x", b"x", **ends))
    assert [it.sids().count(sid) for sid in range(101, 106)] == list(tracks.values())
