import random

import pytest
from scapy.all import DNS, DNSQR, IP, UDP

from harness.functions import Connection, talk

pytestmark = pytest.mark.quick

VICTIM = "10.1.0.11"


def browse(client, cookie, agent="A", host="shop"):
    return talk(
        b"GET / HTTP/1.1\r\nHost: %s\r\nUser-Agent: %s\r\nCoo" % (host.encode(), agent.encode()),
        b"kie: %s\r\n\r\n" % cookie.encode(),
        client=client,
    )


def test_a_session_cookie_is_its_first_users(function):
    it, session = function("analyzer", "cookies drop within 10m"), "theme=dark-blue; PHPSESSID=0123456789"
    harmless = [
        browse("10.2.0.2", session),
        browse("10.2.0.2", session, agent="B"),
        browse("10.2.0.3", "theme=dark-blue; PHPSESSID=0123456780"),
        browse("10.2.0.3", session, host="other"),
    ]
    assert all(it.passes(*(packet for one in harmless for packet in one))) and it.events() == []
    assert it.passes(*browse("10.2.0.3", session)) == [True] * 4 + [False]
    (event,) = it.events()
    assert event["detail"] == {"site": "shop", "cookie": "PHPSESSID", "owner": "10.2.0.2", "user_agent": "A"}
    it.load("cookies alert by agent within 10m")
    assert all(it.passes(*browse("10.2.0.4", session), *browse("10.2.0.2", session, agent="B")))
    assert [one["src_ip"] for one in it.events()[1:]] == ["10.2.0.2"]
    it.wait(601)
    it.passes(*browse("10.2.0.2", session, agent="B"))
    assert len(it.events()) == 2


def query(name, client="10.2.0.2"):
    return IP(src=client, dst="10.1.0.53") / UDP(sport=999, dport=53) / DNS(qd=DNSQR(qname=name))


def test_dns_tunnelling_is_many_bytes_in_new_names_under_one_domain(function):
    it, draw = function("analyzer", "dns drop bytes 500 except cdn.example"), random.Random(0)
    labels = [draw.randbytes(25).hex() for _ in range(12)]
    near_misses = [
        *(query(f"{labels[0]}.same.example") for _ in labels),
        *(query(f"{label}.site{number}.co.uk") for number, label in enumerate(labels)),
        *(query(f"{label}.shared.example", f"10.2.1.{number}") for number, label in enumerate(labels)),
        *(query(f"{label}.cdn.example") for label in labels),
    ]
    assert all(it.passes(*near_misses)) and it.events() == []
    assert it.passes(*(query(f"{label}.Tunnel.example") for label in labels)) == [True] * 10 + [False] * 2
    assert [(one["detail"]["domain"], one["detail"]["bytes"]) for one in it.events()] == [("tunnel.example", 550)]
    it.wait(61)
    stream = b"".join(
        len(one).to_bytes(2) + one for one in (bytes(query(f"{label}.tunnel.example")[DNS]) for label in labels)
    )
    assert it.passes(*talk(stream[:333], stream[333:], port=53)) == [True] * 4 + [False]


def ssh(server=VICTIM):
    return talk(b"SSH-2.0-Open", b"SSH_9\r\n", answers=[b"SSH-2.0-dropbear\r\n"], port=2222, server=server)


def ftp(name, reply=b"150 Opening\r\n"):
    one = Connection(2121, VICTIM, "10.2.0.2")
    return (
        one.opening()
        + one.answer(b"220 Hello\r\n")
        + one.ask(b"USER a\r\nPASS hunter2\r\nRETR %s\r\n" % name)
        + one.answer(reply)
    )


def http(body):
    return talk(
        b"GET /file HTTP/1.1\r\n\r\n",
        answers=[b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body), body],
        client=VICTIM,
        server="10.2.0.2",
    )


def irc():
    return talk(b"NICK bot\r\n", port=7000, client=VICTIM, server="10.2.0.2")


def test_the_trojan_sequence_needs_each_step_in_order_and_in_time(function):
    it = function("analyzer", "trojan drop within 1h")
    for steps in (
        irc() + ftp(b"a.exe") + ssh(),
        ssh() + irc(),
        ssh("10.1.0.12") + ftp(b"a.exe") + irc(),
        ssh() + ftp(b"a.txt") + http(b"plain text, and no program") + irc(),
        ssh() + ftp(b"a.exe", b"550 No such file\r\n") + irc(),
        ssh() + ftp(b"a.exe"),
        irc(),
    ):
        it.wait(3601)
        assert all(it.passes(*steps)) and it.events() == []
    for number, download in enumerate((ftp(b"A.ZIP"), http(b"MZ" + bytes(40))), 1):
        it.wait(3601)
        assert all(it.passes(*ssh(), *download)) and it.passes(*irc()) == [True] * 3 + [False]
        assert [one["detail"] for one in it.events()] == [{"host": VICTIM}] * number


def test_each_protocol_is_logged_without_its_credentials(function):
    it = function("analyzer", "log http, dns, ftp, ssh")
    it.passes(*browse("10.2.0.2", "sid=topsecret", agent='"\x7f}'), query("www.example"), *ftp(b"f"), *ssh())
    assert [event[event["event_type"]] for event in it.events()] == [
        {"hostname": "shop", "url": "/", "http_user_agent": '"\x7f}', "http_method": "GET"},
        {"type": "query", "id": 0, "rrname": "www.example", "rrtype": 1},
        *(
            {"command": command, "command_data": data}
            for command, data in (("USER", "a"), ("PASS", ""), ("RETR", "f"))
        ),
        {"client": "SSH-2.0-OpenSSH_9", "server": "SSH-2.0-dropbear"},
    ]
