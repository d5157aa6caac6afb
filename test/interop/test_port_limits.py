"""The provisioning port's limits on loopback, in front of an enclave that is slow to give evidence."""

import json
import socket
import threading
from contextlib import ExitStack, closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclavegw import Failure
from enclavegw.processes import wait_until
from enclavegw.provisioning.port import ANONYMOUS_LIMITS, MAX_ANONYMOUS_CONNECTIONS, TENANT_LIMITS, ProvisioningPort
from enclavegw.tenant.keys import raw
from enclavegw.tenant.remote import Remote
from enclavegw.values import Port

pytestmark = pytest.mark.quick

KEY = Ed25519PrivateKey.generate()


class SlowTarget:
    tenant, gateway, endpoint, token, record = raw(KEY.public_key()), "198.51.100.1", "", b"", ""

    def __init__(self):
        self.calls, self.proceed = 0, threading.Event()

    def exchange(self, message, settings=""):
        self.calls += 1
        self.proceed.wait(30)
        return b"evidence"

    def down_tunnels(self):
        return ["branch"]


class Server(ExitStack):
    def __init__(self):
        super().__init__()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = probe.getsockname()
        self.target = SlowTarget()
        self.enter_context(closing(ProvisioningPort(Port(*self.address), lambda _: self.target, None)))
        self.callback(self.target.proceed.set)

    def connect(self, source="127.0.0.1"):
        """Returns an anonymous connection's stream, after the greeting."""
        connection = self.enter_context(socket.create_connection(self.address, 10, (source, 0)))
        stream = self.enter_context(connection.makefile("rwb", buffering=0))
        assert "challenge" in json.loads(stream.readline())
        return stream

    def log_in(self):
        remote = self.enter_context(closing(Remote(Port(*self.address), SlowTarget.tenant, SlowTarget.gateway)))
        remote.log_in(KEY)
        return remote


@pytest.fixture
def server():
    with Server() as made:
        yield made


def request_evidence(stream):
    request = {"request": "evidence", "tenant": SlowTarget.tenant.hex(), "nonce": "00" * 32}
    stream.write(json.dumps(request).encode() + b"\n")


def test_past_the_limit_the_oldest_anonymous_connection_goes_and_a_tenant_stays(server):
    tenant = server.log_in()
    streams = [server.connect(f"127.0.1.{1 + n % 32}") for n in range(MAX_ANONYMOUS_CONNECTIONS + 1)]
    streams[1].write(b"{}\n")
    assert "expected evidence" in json.loads(streams[1].readline())["error"]
    assert streams[0].read() == b"" and tenant.down_tunnels() == ["branch"]


def test_strangers_who_hold_every_thread_of_the_process_do_not_lock_a_tenant_out(server, monkeypatch):
    start, most = threading.Thread.start, threading.active_count() + 4

    def start_within_limit(thread):
        if threading.active_count() >= most:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_within_limit)
    streams = [server.connect() for _ in range(4)]
    assert server.log_in().down_tunnels() == ["branch"] and streams[0].read() == b""


def test_a_tenants_newest_connections_stay(server):
    oldest, *others = (server.log_in() for _ in range(TENANT_LIMITS.connections + 1))
    assert all(one.down_tunnels() == ["branch"] for one in others)
    with pytest.raises(Failure, match="no answer"):
        oldest.down_tunnels()


def test_evicted_requests_leave_no_thread_or_work_behind_a_slow_enclave(server):
    first = server.connect("127.0.1.1")
    request_evidence(first)
    wait_until(lambda: server.target.calls, "the first request")
    before = threading.active_count()
    for _ in range(5):
        request_evidence(server.connect("127.0.1.2"))
    for stream in [server.connect("127.0.1.2") for _ in range(ANONYMOUS_LIMITS.connections)]:
        stream.write(b"{}\n")
    wait_until(lambda: threading.active_count() <= before, "the evicted connections' threads to end", 10)
    assert server.log_in().down_tunnels() == ["branch"]

    server.target.proceed.set()
    assert json.loads(first.readline()) == {"message": b"evidence".hex()}
    request_evidence(first)
    assert "message" in json.loads(first.readline()) and server.target.calls == 2


def test_a_login_for_another_gateway_is_refused_even_under_this_gateways_name(server):
    class Renamed(Remote):
        def _round_trip(self, line, seconds):
            return super()._round_trip(line and line | {"gateway": SlowTarget.gateway}, seconds)

    for kind, reason in (
        (Remote, "expected a policy for gateway 198.51.100.1"),
        (Renamed, "not for this connection"),
    ):
        remote = server.enter_context(closing(kind(Port(*server.address), SlowTarget.tenant, "203.0.113.1")))
        with pytest.raises(Failure, match=reason):
            remote.log_in(KEY)
