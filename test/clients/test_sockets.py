"""The programs whose sockets are inside their enclaves, against Linux's TCP."""

import hashlib
import http.client
import random
import re
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from scapy.layers.inet import ICMP, IP

from enclavegw.processes import wait_until
from enclavegw_lab.client_network import INTRANET
from enclavegw_lab.traffic import ping
from harness.client_testbed import application

pytestmark = pytest.mark.usefixtures("programs")


@pytest.fixture
def testbed(open_client_testbed, backend):
    return open_client_testbed(backend=backend).start(web=application("httpd", 1), get=application("fetch", 2))


def call(testbed, httpd, port=80):
    connection = testbed.intranet.open_socket(kind=socket.SOCK_STREAM)
    connection.settimeout(60)
    connection.connect((httpd.address, port))
    return connection


def to_the_end(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def ask(connection, request):
    connection.sendall(request)
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def echo(body):
    return b"POST /echo HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body) + body


def test_httpd_keeps_to_tcp_and_http_with_any_peer(testbed):
    httpd = testbed.client(testbed.machine(), "a.token").start("httpd")
    with call(testbed, httpd) as connection:
        connection.sendall(b"GET /bytes/3 HTTP/1.1\r\n\r\n" + echo(b"second") + b"GET /none HTTP/1.1\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        answers = to_the_end(connection).split(b"HTTP/1.1 ")[1:]
    assert [(one[:3], one.partition(b"\r\n\r\n")[2]) for one in answers] == [
        (b"200", b"xxx"),
        (b"200", b"second"),
        (b"404", b""),
    ]
    with call(testbed, httpd) as connection:
        assert ask(connection, b"\x16\x03\x01 not HTTP")[0] == 400
    with pytest.raises(ConnectionRefusedError):
        call(testbed, httpd, 81)

    stalled, reset = call(testbed, httpd), call(testbed, httpd)
    for connection in (stalled, reset):
        connection.sendall(b"GET /bytes/3000000 HTTP/1.0\r\n\r\n")
    reset.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    reset.close()
    with call(testbed, httpd) as connection:
        assert INTRANET.encode() in ask(connection, b"GET / HTTP/1.1\r\n\r\n")[1]
    assert to_the_end(stalled).endswith(b"\r\n\r\n" + b"x" * 3_000_000)
    assert ping(testbed.intranet, f"-s 3000 {httpd.address}")


def test_peers_that_have_stopped_reading_hold_up_no_other(open_client_testbed):
    testbed = open_client_testbed().start(web=application("httpd", 1))
    httpd = testbed.client(testbed.machine(), "a.token").start("httpd")
    for _ in range(150):
        stalled = call(testbed, httpd)
        stalled.sendall(b"GET /bytes/100000000 HTTP/1.1\r\n\r\n")
        assert stalled.recv(1)
    assert ask(call(testbed, httpd), b"GET /bytes/1000000 HTTP/1.1\r\n\r\n") == (200, b"x" * 1_000_000)


def test_many_connections_come_whole_over_a_lossy_link(testbed):
    machine = testbed.machine()
    httpd = testbed.client(machine, "a.token").start("httpd")
    rules = httpd.folder / "lossy.nft"
    chains = (
        f"chain {way} {{ type filter hook {way} priority 0; numgen inc mod 41 0 counter drop; }};"
        for way in ("input", "output")
    )
    rules.write_text(f"table ip lossy {{ {' '.join(chains)} }}\n")
    connections = [call(testbed, httpd) for _ in range(20)]
    machine.run(f"nft --file {rules}")
    bodies = [random.Random(seed).randbytes(1 + seed * 10_007) for seed in range(len(connections))]
    with ThreadPoolExecutor(len(connections)) as threads:
        answers = list(threads.map(ask, connections, map(echo, bodies)))
    assert answers == [(200, body) for body in bodies] and "packets 0 " not in machine.run("nft list ruleset")


def test_fetch_reads_any_framing_and_says_why_it_fails(testbed):
    client = testbed.client(testbed.machine(), "a.token")
    server = testbed.intranet.open_socket(kind=socket.SOCK_STREAM)
    server.bind((INTRANET, 80))
    server.listen()
    server.settimeout(60)

    url = f"http://{INTRANET}/a?b=c,'d"

    def fetch(answer, arguments=(url,)):
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(client.run, "fetch", *arguments)
            with server.accept()[0] as connection:
                assert connection.recv(1000).startswith(b"GET /a?b=c,'d HTTP/1.1\r\n")
                connection.sendall(answer)
        return result.result()

    unframed = fetch(b"HTTP/1.0 404 No\r\n\r\nhello")
    assert unframed.returncode == 1 and hashlib.sha256(b"hello").hexdigest() in unframed.stdout
    cut = fetch(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhello")
    assert cut.returncode == 1 and "before its answer was whole" in cut.stderr
    for arguments, cause in (
        ([f"http://{INTRANET}:81/"], "is refused"),
        (["https://example.invalid/"], "expected a URL"),
        (["--show", url], "only `arguments` in the site file"),
    ):
        result = client.run("fetch", *arguments)
        assert result.returncode == 1 and cause in result.stderr

    testbed.tables["application.get"]["arguments"] = ["--show", url]
    testbed.provision()
    wait_until(
        lambda: "other arguments" in client.run("fetch", "--show", "http://10.3.0.1/").stderr, "the new file"
    )
    chunked = fetch(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n", [])
    assert (chunked.returncode, chunked.stdout) == (0, "hello")
    wait_until(lambda: not testbed.leases(), "its leases to be given back")


def test_the_manuals_program_compiles(pytestconfig):
    source = re.search(r"```cpp\n(.*?)```", (pytestconfig.rootpath / "docs/programs.md").read_text(), re.DOTALL)[1]
    command = ["c++", "-std=c++17", "-fsyntax-only", "-I", pytestconfig.rootpath / "enclaves", "-x", "c++", "-"]
    assert subprocess.run(command, input=source, text=True, timeout=120).returncode == 0


def test_a_programs_host_can_put_in_no_packet_of_its_own(testbed):
    httpd = testbed.client(testbed.machine(), "a.token").start("httpd")
    listener = testbed.intranet.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_ICMP)
    outward = IP(src=httpd.address, dst=INTRANET) / ICMP(type=0) / "forged"
    inward = IP(src=INTRANET, dst=httpd.address) / ICMP() / "forged"
    sources = "".join(
        f"InfiniteSource(\\<{bytes(packet).hex()}>, LIMIT 1, STOP false) -> [{port}] client;"
        for packet in (outward, inward)
        for port in (0, 1)
    )
    with httpd.router() as router:
        router.hot_swap(f"{router.read('config')}\n{sources} client[1] -> plain :: Counter -> Discard;")
        wait_until(lambda: router.read_json("client.drops") == 4, "the refusals")
        assert ping(testbed.intranet, httpd.address) and router.read_json("plain.count") == 0
    assert b"forged" not in listener.recv(1000)


def test_a_caller_may_use_its_port_again_while_the_server_is_in_time_wait(testbed):
    httpd = testbed.client(testbed.machine(), "a.token").start("httpd")
    for _ in range(5):
        with testbed.intranet.open_socket(kind=socket.SOCK_STREAM) as connection:
            connection.settimeout(15)  # TIME-WAIT lasts for 30
            connection.bind((INTRANET, 5000))
            connection.connect((httpd.address, 80))
            connection.sendall(b"GET /bytes/3 HTTP/1.0\r\n\r\n")
            assert to_the_end(connection).endswith(b"xxx")
        wait_until(
            lambda: not testbed.intranet.run("ss --no-header --tcp --all sport = 5000"), "the port to be free"
        )
