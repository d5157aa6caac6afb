import gzip
import random
import zlib
from itertools import pairwise

import pytest
from scapy.all import ICMP, IP, TCP, UDP, IPv6ExtHdrFragment, fragment, fragment6

from enclavegw import Failure
from harness.functions import Connection, ip, talk

pytestmark = pytest.mark.quick

# Options, payloads that must match, and near misses.
PAYLOADS = [
    ('content:"abc";', [b"abc", b"xxabcxx"], [b"ab", b"aBc", b"ab c"]),
    ('content:"abc"; nocase;', [b"xABc"], [b"xAB#"]),
    (r'content:"a|00 ff|\;\"\\";', [b'a\0\xff;"\\'], [b'a\0\xfe;"\\']),
    ('content:"abc"; offset:2; depth:4;', [b"..abc", b"...abc"], [b".abc", b"....abc"]),
    ('content:"abc",offset 2,depth 4,nocase;', [b"...ABC"], [b"....abc"]),
    (
        'content:"a"; content:"b"; distance:2; within:2;',
        [b"a..b", b"a...b", b"a.a..b"],
        [b"a.b", b"a....b", b"b..a"],
    ),
    ('content:"cd"; content:"ab"; distance:-4; within:2;', [b"abcd"], [b"ab.cd", b"cd"]),
    ('content:"a"; content:!"b"; within:2;', [b"a..b", b"ab a", b"a"], [b"a.b"]),
    ('content:"a"; content:"b"; within:2; content:"c"; distance:0;', [b"a....abc"], [b"ca.b"]),
    (r'pcre:"/^ab+c\d{2}$/i";', [b"ABBC12"], [b"xabc12", b"abc1"]),
    (r'content:"k="; pcre:"/^\d+\;/R";', [b"k=x k=12;"], [b"12; k=x"]),
    (r'content:"a"; pcre:!"/b/";', [b"ac"], [b"ab"]),
    (r'pcre:"/x\d/"; content:"y"; within:1;', [b"x1.x2y"], [b"x1.y"]),
    ('content:"n"; byte_test:2,>,256,0,relative;', [b"n\1\1"], [b"n\1\0", b"n\1"]),
    ("byte_test:2,=,1,1,little;", [b".\1\0"], [b".\0\1"]),
    ("byte_test:1,!&,0x80,0; byte_test:1,&,3,1;", [b"\x7f\2"], [b"\x80\2", b"\x7f\4", b"\x7f"]),
    ("byte_test:4,>=,100,0,string,dec;", [b"100", b"0250"], [b"99", b"x100"]),
    ("byte_test:1,=,5,0,bitmask 0xf0;", [b"\x5a"], [b"\x05"]),
    ('byte_jump:1,0; content:"z"; within:1;', [b"\2..z"], [b"\2.z.", b"\2...z", b"\xffz"]),
    ('byte_jump:1,0,align,post_offset -1; content:"z"; within:1;', [b"\1...z"], [b"\1.z..."]),
    ('byte_jump:1,1,multiplier 2,from_beginning; content:"z"; within:1;', [b".\2..z"], [b".\2....z"]),
    ('byte_jump:0,0,from_end,post_offset -2; content:"z"; within:1;', [b"...z."], [b"....z"]),
    ('byte_extract:1,0,n; content:"z"; distance:n; within:1;', [b"\2..z"], [b"\1..z"]),
    ('content:"a"; isdataat:2,relative;', [b"a123"], [b"a12"]),
    ('content:"a"; isdataat:!1,relative;', [b"a1"], [b"a12"]),
    ("dsize:4<=>5;", [b"1234", b"12345"], [b"123", b"123456"]),
    ('dsize:>3; content:"a";', [b"a234"], [b"a23"]),
]

POST = (
    b"POST /a/./b//../%63%256d+x?q=a+b HTTP/1.1\r\nHost: h\r\nUser-Agent: e%76il\r\nCookie: id=7\r\n"
    b"Content-Length: 6\r\n\r\nbody=1"
)
RESPONSE = b"HTTP/1.1 404 Not Found\r\nContent-Length: 5\r\n\r\nhello"
HTTP = [
    ('http_uri; content:"/a/cm+x?q=a b",depth 13;', 'http_uri; content:"%63",nocase;'),
    ('content:"/a/./b"; http_raw_uri; depth:6;', 'content:"Host"; http_raw_uri; nocase;'),
    ('http_method; content:"POST",depth 4;', 'http_method; content:"GET",nocase;'),
    ('http_header; content:"Agent: evil",nocase;', 'http_header; content:"id=7",nocase;'),
    ('http_raw_header; content:"e%76il",nocase;', 'http_raw_header; content:"POST",nocase;'),
    ('http_header:field user-agent; content:"evil",depth 4;', 'http_header:field host; content:"evil";'),
    ('content:"id=7"; http_cookie; nocase;', 'content:"Host"; http_cookie; nocase;'),
    (
        'http_uri; content:"/a",nocase; http_client_body; content:"body=1",depth 6;',
        'http_client_body; content:"Host",nocase;',
    ),
    (
        'http_uri; content:"/a",nocase; http_client_body; content:!"2";',
        'http_uri; content:"/a",nocase; http_client_body; content:!"1";',
    ),
    (r'pcre:"/^\/a\/cm/U"; urilen:27;', r'pcre:"/^\/a\/cm/U"; urilen:26;'),
    (
        'http_stat_code; content:"404",depth 3; http_stat_msg; content:"Not";',
        'http_stat_code; content:"200",depth 3;',
    ),
    ('flow:to_client; file_data; content:"hello",depth 5;', 'flow:to_server; file_data; content:"hello",depth 5;'),
]


def rule(options, sid=1, header="alert tcp any any -> any any"):
    return f"{header} ({options} sid:{sid};)\n"


def test_payload_options_match_and_their_near_misses_do_not(function):
    it = function(
        "ids",
        "".join(rule(case[0], port, f"drop udp any any -> any {port}") for port, case in enumerate(PAYLOADS, 1)),
    )
    cases = [
        (port, data, data in misses) for port, (_, hits, misses) in enumerate(PAYLOADS, 1) for data in hits + misses
    ]
    verdicts = it.passes(*(IP() / UDP(sport=999, dport=port) / data for port, data, _ in cases))
    assert [case for case, passed in zip(cases, verdicts, strict=True) if passed != case[2]] == []


def test_the_prefilter_finds_each_literal_that_a_plain_search_does(function):
    draw = random.Random(0)
    literals = [
        (bytes(draw.choices(b"abAB\0 !", k=draw.choice([1, 2, 3, 4, 5, 6, 7, 8, 9, 40]))), draw.random() < 0.5)
        for _ in range(300)
    ]
    texts = [
        b"".join(draw.choice(literals)[0] for _ in range(draw.randrange(1, 4)))[draw.randrange(2) :]
        for _ in range(150)
    ]
    header = "alert udp any any -> any any"
    it = function(
        "ids",
        "".join(
            rule(f'content:"|{one.hex()}|";' + "nocase;" * caseless, sid, header)
            for sid, (one, caseless) in enumerate(literals, 1)
        ),
    )
    it.passes(*(IP() / UDP() / text for text in texts))
    counts = [
        sum(one.lower() in text.lower() if caseless else one in text for text in texts)
        for one, caseless in literals
    ]
    assert it.read("counters")["rules"] == {f"1:{sid}": count for sid, count in enumerate(counts, 1) if count}


def test_an_alert_has_eves_fields_and_a_message_stays_text(function):
    it = function(
        "ids",
        rule(
            r'msg:"a \"quoted\" \\ é\; }"; content:"x"; classtype:trojan-activity; rev:4; gid:3;',
            77,
            "alert udp any any -> any any",
        ),
    )
    assert it.passes(ip("2001:db8::1", "2001:db8::2") / UDP(sport=1, dport=2) / b"x") == [True]
    alert = {"action": "allowed", "gid": 3, "signature_id": 77, "rev": 4, "signature": 'a "quoted" \\ é; }'}
    assert it.events() == [
        {
            "timestamp": "2027-01-15T08:00:00.000000+0000",
            "event_type": "alert",
            "src_ip": "2001:0db8:0000:0000:0000:0000:0000:0001",
            "dest_ip": "2001:0db8:0000:0000:0000:0000:0000:0002",
            "src_port": 1,
            "dest_port": 2,
            "proto": "UDP",
            "alert": alert | {"category": "trojan-activity", "severity": 1},
        }
    ]


def test_headers_variables_and_flow(function):
    it = function(
        "ids",
        "ipvar HOME_NET [10.1.0.0/16,!10.1.0.12]\nipvar EXTERNAL_NET !$HOME_NET\nportvar WEB [80,8000:]\n"
        + rule('flow:to_server,established; content:"x";', 1, "alert tcp $EXTERNAL_NET any -> $HOME_NET $WEB")
        + rule('flow:to_client; content:"y";', 2, "alert tcp any 25 <> any any")
        + rule("flags:SF; ttl:<5;", 3)
        + rule("itype:8; icode:0; icmp_id:9;", 4, "alert icmp any any -> any any")
        + rule('content:"x";', 5, "pass tcp 10.2.0.9 any -> any any"),
    )
    it.passes(
        *talk(b"x", port=81),
        *talk(b"x", server="10.1.0.12"),
        *talk(b"x", client="10.1.0.5"),
        *talk(answers=[b"x"]),
        *talk(b"y", port=25),
    )
    it.passes(
        *talk(b"x", client="10.2.0.9"), IP(ttl=5) / TCP(flags="SF"), IP(ttl=4) / TCP(flags="SFA"), IP() / ICMP(id=8)
    )
    assert it.sids() == []
    it.passes(
        *talk(b"x", port=9000), *talk(answers=[b"y"], port=25), IP(ttl=4) / TCP(flags="SF"), IP() / ICMP(id=9)
    )
    assert it.sids() == [1, 2, 3, 4]


def test_flowbits_belong_to_a_flow_and_outlast_new_rules(function):
    text = rule('content:"login"; flowbits:set,in; flowbits:noalert;', 1) + rule(
        'content:"get"; flowbits:isset,in;', 2
    )
    it = function("ids", text + rule('content:"bye"; flowbits:unset,in; flowbits:noalert;', 3))
    one = Connection()
    it.passes(*one.opening(), *one.ask(b"login"), *talk(b"get"), *talk(b"login", b"bye", answers=[b"get"]))
    assert it.sids() == []
    it.load(rule('content:"other"; flowbits:set,other;', 9) + text)
    it.passes(*one.ask(b"get"))
    assert it.sids() == [2]


def test_a_detection_filter_counts_each_source(function):
    it = function(
        "ids",
        rule('content:"x"; detection_filter:track by_src, count 2, seconds 10;', 1, "drop udp any any -> any any"),
    )
    one, other = (IP(src=source) / UDP() / b"x" for source in ("10.0.0.1", "10.0.0.2"))
    assert it.passes(one, one, other, one) == [True, True, True, False]
    it.wait(11)
    assert it.passes(one) == [True]


@pytest.mark.parametrize("seed", range(2))
def test_a_pattern_is_found_once_however_its_stream_is_cut_ordered_and_repeated(function, seed):
    draw = random.Random(seed)
    it = function("ids", rule('content:"BEGIN"; content:"attack"; distance:100; pcre:"/^[0-9]{3}/R";'))
    packets, expected = [], []
    for _ in range(30):
        tail = draw.choice([b"attack123", b"attack12x"])
        text = draw.randbytes(draw.randrange(12000)) + b"BEGIN" + b"." * draw.randrange(100, 3000) + tail + b"..."
        cuts = sorted(
            {
                0,
                len(text),
                len(text) - draw.randrange(4, 12),
                *range(0, len(text), 1400),
                *draw.sample(range(len(text)), 8),
            }
        )
        one = Connection(first=2**32 - draw.randrange(1, 9000))
        packets += one.opening()
        segments = list(pairwise(cuts))
        segments += [(max(start - 2, 0), end) for start, end in draw.sample(segments, 3)]
        draw.shuffle(segments)
        packets += [one.segment(0, text[start:end], at=one.next[0] + start) for start, end in segments]
        expected += [packets[-1].sport] * tail.endswith(b"3")
    assert all(it.passes(*packets))
    assert [event["src_port"] for event in it.events()] == expected != []


def test_a_drop_holds_against_retransmission_and_ends_with_the_connection(function):
    it = function("ids", rule('content:"attack";', header="drop tcp any any -> any any"))
    one = Connection()
    opening, (first, second) = one.opening(), one.ask(b"att", b"ack")
    assert (
        it.passes(*opening, second, first, first, *one.answer(b"x"), *talk(b"att", b"ic"))
        == [True] * 4 + [False] * 3 + [True] * 5
    )
    assert it.passes(*one.opening(), *one.ask(b"new")) == [True] * 4


def test_what_a_receiver_would_read_otherwise_is_dropped(function):
    it = function("ids", rule('content:"attack";', header="drop tcp any any -> any any"))
    one = Connection()
    opening, at = one.opening(), one.next[0]
    spoiled = one.segment(0, b"xxx", at=at + 3)
    spoiled[TCP].chksum = 1
    assert it.passes(*opening, *one.ask(b"att"), spoiled, *one.ask(b"ack")) == [True] * 4 + [False] * 2
    one = Connection()
    opening, at = one.opening(), one.next[0]
    assert it.passes(*opening, *one.ask(b"att", b"ic!"), one.segment(0, b"ack", at=at + 3), *one.ask(b"on")) == [
        True
    ] * 5 + [False, True]
    assert [(event["alert"]["gid"], event["alert"]["signature_id"]) for event in it.events()] == [(1, 1), (9000, 1)]


def test_fragments_are_joined(function):
    it = function("ids", rule('content:"attack";', header="drop udp any any -> any any"))
    for number, word in enumerate((b"attack", b"attach")):
        data = UDP() / (bytes(1221) + word + bytes(1500))
        for parts in (
            fragment(IP(id=number) / data, 1232),
            fragment6(ip("fd00::1", "fd00::2") / IPv6ExtHdrFragment(id=number) / data, 1280),
        ):
            assert it.passes(*parts[::-1]) == [True, True, word != b"attack"]
    parts = fragment(IP(id=9) / UDP() / bytes(100), 32)
    overlapping = IP(id=9, proto=17, flags="MF", frag=2) / (b"x" * 32)
    assert it.passes(parts[0], overlapping, *parts[1:]) == [True] + [False] * len(parts)


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_http_buffers_on_any_port_and_in_any_pieces(function, step):
    it = function(
        "ids",
        "".join(rule(hit, 1 + 2 * number) + rule(miss, 2 + 2 * number) for number, (hit, miss) in enumerate(HTTP)),
    )
    request, response = ([text[at : at + step] for at in range(0, len(text), step)] for text in (POST, RESPONSE))
    assert all(it.passes(*talk(*request, answers=response, port=4711)))
    assert sorted(it.sids()) == list(range(1, 2 * len(HTTP), 2))


def test_each_message_of_a_connection_is_read_through_its_codings(function):
    it = function(
        "ids",
        rule('flow:to_client; file_data; content:"secret"; content:"word",within 9;')
        + rule('http_uri; content:"/third",nocase;', 2),
    )
    text = random.Random(0).randbytes(20000) + b"secret word"

    def chunked(body, coding):
        chunks = b"".join(
            b"%x\r\n%s\r\n" % (len(body[at : at + 999]), body[at : at + 999]) for at in range(0, len(body), 999)
        )
        return b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Encoding: %s\r\n\r\n%s0\r\n\r\n" % (
            coding,
            chunks,
        )

    answers = b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n" + chunked(gzip.compress(text), b"gzip")
    answers += chunked(zlib.compress(text), b"deflate") + chunked(text[:-1], b"identity")
    requests = (
        b"HEAD / HTTP/1.1\r\n\r\nPUT / HTTP/1.1\r\nContent-Length: 23\r\n\r\nGET /third HTTP/1.1\r\n\r\n"
        b"GET /third HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n"
    )
    assert all(it.passes(*talk(requests, answers=[answers[at : at + 1400] for at in range(0, len(answers), 1400)])))
    assert it.sids() == [2, 1, 1]


def test_broken_http_is_dropped_only_where_a_drop_rule_is_at_stake(function):
    it = function("ids", rule('http_uri; content:"/evil",nocase;', header="drop tcp any any -> any 80"))
    broken = b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n"
    assert it.passes(*talk(b"FROB /x y/evil HTTP/1.1\r\n\r\n"))[-1:] == it.passes(*talk(broken))[-1:] == [False]
    assert all(
        it.passes(*talk(broken, port=81), *talk(b"\x16\3\1 /evil HTTP/1.1\r\n\r\n"), *talk(b"USER /evil\r\n"))
    )


def test_no_rule_or_packet_makes_matching_run_away(function):
    expressions = [r"/^(a+)+$/", r"/(a|aa)*?b\d/", r"/(.*a){20}\d/s", r"/[^\n]{9000}\d/", r"/(a*)\1*\d/"]
    options = [f'pcre:"{one}";' for one in expressions] + [
        'content:"a"; ' + 'content:"a"; within:200; ' * 40 + 'content:"!"; within:1;'
    ]
    it = function(
        "ids", "".join(rule(one, port, f"drop udp any any -> any {port}") for port, one in enumerate(options, 1))
    )
    ports = range(1, len(options) + 1)
    assert it.passes(*(IP() / UDP(dport=port) / (b"a" * 30000 + b"b\n" + b"a" * 30000) for port in ports)) == [
        False
    ] * len(options)
    assert [event["alert"]["signature"] for event in it.events()] == ["matching took too long"] * len(options)
    assert all(it.passes(*(IP() / UDP(sport=9, dport=port) / b"aab" for port in ports)))


def test_the_most_groups_that_call_one_another_fit_the_stack(function):
    def rule(count):
        groups = "".join(f"((?{number + 2}))" for number in range(count))
        return f'alert udp any any -> any any (pcre:"/{groups}(a)/"; sid:1;)'

    ids = function("ids", rule(499))
    ids.send([ip("10.2.0.2", "10.1.0.11") / UDP() / "a"])
    assert ids.read("count") + ids.read("drops") == 1 and "enclave_failed" not in ids.read("drop_reasons")
    with pytest.raises(Failure, match="1000 opening"):
        ids.compile(rule(500))


def test_large_streams_make_way_and_a_small_one_stays(function):
    it = function("ids", rule('content:"attack";'), arguments="CAPACITY 1000")
    small = Connection()
    it.passes(*small.opening(), *small.ask(b"att"))
    it.passes(*(Connection().segment(0, bytes(60000)) for _ in range(200)))
    it.passes(*small.ask(b"ack"))
    assert it.sids() == [1]
    counters = it.read("counters")
    assert 7 << 20 < counters["stream_bytes"] <= 8 << 20 and counters["flows"]["evicted"] > 50


EVIL = rule('http_uri; content:"/evil",nocase;', header="drop tcp any any -> any any")


@pytest.mark.parametrize("first", ["S", "PA"])
def test_the_server_says_where_the_clients_stream_starts(function, first):
    it, one = function("ids", EVIL), Connection()
    decoys = [
        one.segment(0, b"POST / HTTP/1.1\r\n" * (first == "PA"), first, at=900_000),
        one.segment(0, flags="S"),
    ]
    packets = [*decoys, one.segment(0, flags="S", at=77), one.segment(1, flags="SA"), one.segment(0, flags="A")]
    assert it.passes(*packets, *one.ask(b"GET /evil HTTP/1.1\r\n\r\n")) == [True] * 5 + [False]


def test_odd_requests_are_still_read(function):
    it = function("ids", EVIL)
    for start in (
        b"HEAD /evil HTTP/2.0",
        b" GET /evil HTTP/1.1",
        b"junk\r\nGET /evil HTTP/1.1",
        b"GET /evil",
        b"get\t/evil\thttp/1.0",
    ):
        assert it.passes(*talk(start + b"\r\n\r\n"))[-1:] == [False], start
    assert it.sids().count(1) == 5


def test_what_is_only_unusual_passes(function):
    it = function(
        "ids", EVIL + rule('file_data; content:"<script"; pcre:"/evil\\d/R";', 2, "drop tcp any any -> any any")
    )
    idle, lossy = Connection(), Connection()
    keep_alive = [*idle.opening(), *idle.ask(b"hello"), idle.segment(0, b"\0", at=idle.next[0] - 1)]
    part = b"HTTP/1.1 206 Partial\r\nContent-Encoding: gzip\r\nContent-Length: 9\r\n\r\n" + b"\xff" * 9
    opening = lossy.opening() + lossy.ask(b"GET / HTTP/1.1\r\n\r\n")
    head, lost, *rest = lossy.answer(b"HTTP/1.1 200 OK\r\n\r\n", *[b"<script>fine</script>".ljust(1400)] * 600)
    others = [*talk(b"QUERY / HTTP/1.1\r\n\r\n", answers=[part]), *talk(b"CONNECT a:1 HTTP/1.1\r\n\r\n\x16\3\1")]
    assert all(it.passes(*keep_alive, *others, *opening, head, *rest, lost)) and it.events() == []


def test_a_match_is_not_hidden_by_an_older_one_or_by_how_a_message_ends(function):
    text = rule('content:"arm"; flowbits:set,a; flowbits:noalert;') + rule('flowbits:isset,a; content:"attack";', 2)
    text += rule('file_data; content:"bad"; content:!"good";', 3) + rule(
        'http_uri; content:"/x",nocase; pkt_data; content:"GET";', 4
    )
    it, closed = function("ids", text), Connection()
    long = b"GET /x HTTP/1.1\r\nCookie: " + b"c" * 11000 + b"\r\n\r\n"
    folded = b"HTTP/1.1 200 OK\r\nContent-Encoding:\r\n identity, gzip\r\n\r\n" + gzip.compress(b"bad")
    it.passes(
        *talk(b"attack ", b"arm", b"att", b"ack"),
        *closed.opening(),
        *closed.answer(folded),
        closed.segment(1, flags="FA"),
    )
    it.passes(*talk(*(long[at : at + 1460] for at in range(0, len(long), 1460))))
    assert it.sids() == [2, 3, 4]


def test_one_source_cannot_use_up_the_room_for_fragments(function):
    it = function("ids", EVIL)
    lone = [IP(src="10.0.0.1", id=number, flags="MF") / UDP() for number in range(1100)]
    assert sum(it.passes(*lone)) == 256 and all(it.passes(*fragment(IP(src="10.0.0.2") / UDP() / bytes(3000))))


def test_each_language_has_its_own_bodies_and_ranges_and_a_long_body_raises_no_false_alarm(function):
    options = [
        'http_client_body; content:"a b=1",nocase;',
        'content:"a+b%3D1"; http_client_body; nocase;',
        "urilen:4<>8;",
        'http_uri; content:"/a/b",nocase;',
        "http_client_body; bufferlen:<4000;",
        'http_client_body; content:"a b",nocase; content:!"end";',
        "http_raw_uri; bufferlen:4<>8;",
    ]
    it = function("ids", "".join(rule(one, sid) for sid, one in enumerate(options, 1)))
    body = b"a+b%3D1" + b"." * 30000 + b"end"
    request = b"POST /a/b HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    it.passes(
        *talk(*(request[at : at + 1400] for at in range(0, len(request), 1400))),
        *talk(b"GET /a%c0%afb HTTP/1.1\r\n\r\n"),
    )
    assert sorted(it.sids()) == [1, 2, 3, 4, 4]
