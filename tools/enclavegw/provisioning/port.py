"""The provisioning port. It is open to a network, so it offers only evidence, provisioning, a signed status,
reports and the names of tunnels that are down.

Anyone may ask for evidence, which changes nothing. Only a client that has signed a challenge with a tenant's key
can send messages to that tenant's enclave, so an anonymous client can neither claim an enclave nor disturb a
handshake."""

import errno
import hmac
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from enclavegw import Code, Failure, port_protocol
from enclavegw.line_server import Connection, LineServer, listen_tcp
from enclavegw.port_protocol import binary
from enclavegw.provisioning.quoting import Quoter, exchange_quoted, reply_line
from enclavegw.provisioning.target import NotStarted
from enclavegw.tenant.channel import NONCE_SIZE
from enclavegw.tenant.reports import query_for
from enclavegw.values import Port
from enclavegw.wire.channel import MessageType
from enclavegw.wire.codec import encode
from enclavegw.wire.function import ReportRequest


@dataclass(frozen=True)
class Limits:
    line: int  # bytes
    seconds: float  # that the client may take, over the whole connection
    connections: int  # of one address, or of one tenant
    requests: int  # on one connection


ANONYMOUS_LIMITS = Limits(line=1024, seconds=5, connections=16, requests=4)
TENANT_LIMITS = Limits(line=96 << 20, seconds=150, connections=4, requests=8)
MAX_ANONYMOUS_CONNECTIONS = 256
REPORT_REQUEST_SIZE = len(encode(query_for(b"", ReportRequest(0, 0, False))))

# Requests in one second.
EVIDENCE_RATE_PER_ADDRESS, ANONYMOUS_EVIDENCE_RATE, RATE_PER_TENANT, FAILED_LOGIN_RATE_PER_ADDRESS = 10, 20, 50, 10


class Provisionable(Protocol):
    """An enclave that one tenant may provision."""

    tenant: bytes
    gateway: str  # the name, which is empty for a standalone function
    endpoint: str
    token: bytes
    record: str

    def check_hello(self, hello: bytes) -> None: ...
    def exchange(self, message: bytes, settings: str = "") -> bytes: ...
    def report(self, stage: str, query: bytes) -> bytes: ...
    def signed_status(self, nonce: bytes, with_tunnels: bool) -> bytes: ...
    def down_tunnels(self) -> list[str]: ...


@dataclass
class _Session:
    connection: Connection
    challenge: bytes = field(default_factory=lambda: secrets.token_bytes(32))
    target: Provisionable | None = None  # once the client has logged in
    settings_digest: bytes = b""


def _is_anonymous(connection: Connection) -> bool:
    return connection.account == connection.address


def _limits(connection: Connection) -> Limits:
    return ANONYMOUS_LIMITS if _is_anonymous(connection) else TENANT_LIMITS


def _started_pool(size: int) -> ThreadPoolExecutor:
    """Its threads exist from the start, since strangers may later hold all that the process may have."""
    pool, all_started = ThreadPoolExecutor(size), threading.Barrier(size)
    list(pool.map(lambda _: all_started.wait(), range(size)))
    return pool


class ProvisioningPort(LineServer):
    """Serves in the background. `find` gives a tenant's enclave by the tenant's key. `quoting` is None in a
    simulation."""

    def __init__(
        self,
        listen: Port,
        find: Callable[[bytes], Provisionable | None],
        quoting: Quoter | None,
        role: Callable[[], str] = lambda: "active",
    ) -> None:
        try:
            listener = listen_tcp(listen.host, listen.number)
        except OSError as error:
            foreign = error.errno == errno.EADDRNOTAVAIL
            advice = "; behind a NAT, give this machine's own address as `listen`" if foreign else ""
            raise Failure(f"cannot listen for provisioning at {listen}: {error.strerror}{advice}") from None
        super().__init__(listener, ANONYMOUS_LIMITS.line)
        self._find, self._quoting, self._role = find, quoting, role
        self._second, self._counts = 0, dict[object, int]()
        self._anonymous_pool, self._tenant_pool = _started_pool(1), _started_pool(8)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        """Waits for the requests that an enclave is already working on."""
        super().close()
        for pool in (self._anonymous_pool, self._tenant_pool):
            pool.shutdown()

    def _expendable(self) -> list[Connection]:
        return list(filter(_is_anonymous, self._connections))

    def _make_room(self, new: Connection) -> None:
        """Evicts the oldest connections, so that holding some open keeps nobody out."""
        others = [one for one in self._connections if one.account == new.account and one is not new]
        excess = max(len(others) + 1 - _limits(new).connections, 0)
        for connection in {*self._expendable()[:-MAX_ANONYMOUS_CONNECTIONS], *others[:excess]}:
            self._evict(connection)

    def _count_request(self, account: object, rate: int) -> None:
        with self._lock:
            if self._second != (second := int(time.monotonic())):
                self._second, self._counts = second, {}
            self._counts[account] = self._counts.get(account, 0) + 1
            if self._counts[account] > rate:
                raise Failure("not ready: too many requests; try again in a second", Code.NOT_READY)

    def _handle(self, connection: Connection) -> None:
        session, began, requests = _Session(connection), time.monotonic(), 0
        connection.allow(ANONYMOUS_LIMITS.seconds)
        connection.send(port_protocol.GREETING | {"challenge": session.challenge.hex(), "role": self._role()})
        while (requests := requests + 1) <= _limits(connection).requests:
            request = connection.receive()
            used = time.monotonic() - began
            try:
                answer = self._answer(session, request)
            finally:  # the time that the answer took does not count against the client
                began = time.monotonic() - used
                connection.allow(_limits(connection).seconds - used)
            connection.send(answer)

    def _in_pool(self, session: _Session, part: str, work: Callable[[], dict[str, str]]) -> dict[str, str]:
        """Anonymous clients have a pool of their own, so that they cannot hold up a tenant. `part` names
        what the work talks to."""
        pool = self._tenant_pool if session.target else self._anonymous_pool
        with self._lock:
            if session.connection not in self._connections:
                raise ConnectionAbortedError
            future = session.connection.work = pool.submit(work)
        try:
            return future.result()
        except CancelledError:
            raise ConnectionAbortedError from None
        except OSError as error:
            cause = error if isinstance(error, NotStarted) else f"{part} is starting"
            raise Failure(f"not ready: {cause}", Code.NOT_READY) from None

    def _answer(self, session: _Session, request: dict[str, str]) -> dict[str, str]:
        kind = request.get("request")
        if kind not in ("evidence", "login", "provision", "status", "report", "down"):
            raise Failure("request: expected evidence, login, provision, status, report or down")
        target = self._find(binary(request, "tenant", 32))
        if target is None or session.target not in (None, target):
            raise Failure("it has no tenant with this key")
        if request.get("endpoint", "") != target.endpoint:
            raise Failure(f"this is {f'endpoint {target.endpoint}' if target.endpoint else 'the gateway'}")
        if kind == "login":
            with self._lock:
                return self._log_in(session, target, request)
        if session.target:
            self._count_request(target, RATE_PER_TENANT)
        elif kind != "evidence":
            raise Failure("log in first")
        else:
            self._count_request(session.connection.address, EVIDENCE_RATE_PER_ADDRESS)
            self._count_request(None, ANONYMOUS_EVIDENCE_RATE)

        if kind == "down":
            return self._in_pool(session, "the agent", lambda: {"tunnels": " ".join(target.down_tunnels())})
        if kind == "status":
            asked = binary(request, "nonce", NONCE_SIZE), request.get("tunnels") == "yes"
            return self._in_pool(session, "the enclave", lambda: {"message": target.signed_status(*asked).hex()})
        if kind == "report":
            stage, query = request.get("stage", ""), binary(request, "message", REPORT_REQUEST_SIZE)
            return self._in_pool(session, "the router", lambda: {"message": target.report(stage, query).hex()})

        settings = request.get("settings", "")
        if kind == "evidence":
            message = MessageType.ATTEST + binary(request, "nonce", NONCE_SIZE)
        else:
            message = binary(request, "message")
            if not message.startswith((MessageType.HELLO, MessageType.PROOF, MessageType.RECORD)):
                raise Failure("message: expected a hello, a proof or a record")
        if message.startswith(MessageType.HELLO):
            target.check_hello(message)
        if message.startswith(MessageType.RECORD) and port_protocol.digest_of(settings) != session.settings_digest:
            raise Failure("the settings are not those that the tenant signed")
        quote = message.startswith((MessageType.HELLO, MessageType.ATTEST)) and request.get("quote") != "no"
        return self._in_pool(session, "the enclave", lambda: self._forward(target, message, settings, quote))

    def _log_in(self, session: _Session, target: Provisionable, request: dict[str, str]) -> dict[str, str]:
        digest, failures = binary(request, "settings_digest", 32), ("logins", session.connection.address)
        self._count_request(failures, FAILED_LOGIN_RATE_PER_ADDRESS)
        if request.get("gateway", "") != target.gateway:  # only for a clearer refusal
            raise Failure(
                f"expected a policy for gateway {target.gateway}; compare outside_address in the two files"
                if target.gateway
                else "this is a function that stands alone, and no gateway"
            )
        try:
            text = port_protocol.login_text(session.challenge, target.gateway, target.endpoint, digest)
            Ed25519PublicKey.from_public_bytes(target.tenant).verify(binary(request, "signature", 64), text)
        except (InvalidSignature, ValueError):
            raise Failure(
                "the login is not for this connection: it is replayed, or made with another key"
            ) from None
        self._counts[failures] -= 1
        session.target, session.settings_digest = target, digest
        session.connection.account, session.connection.longest = target, TENANT_LIMITS.line
        self._make_room(session.connection)
        return {"record": target.record} if target.record else {}

    def _forward(self, target: Provisionable, message: bytes, settings: str, quote: bool) -> dict[str, str]:
        reply = exchange_quoted(lambda it: target.exchange(it, settings), message, self._quoting if quote else None)
        answer = reply_line(reply)
        if target.token and message.startswith(MessageType.HELLO):
            answer["token"] = hmac.digest(target.token, port_protocol.TOKEN_LABEL + reply.message, "sha256").hex()
        return answer
