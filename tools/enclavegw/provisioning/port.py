"""The provisioning port. It is open to a network, so it offers evidence, provisioning, reports and the names of
tunnels that are down, and no more.

Anyone may ask for evidence, which changes nothing. Only a client that has signed a challenge with a tenant's key
gets to speak to that tenant's enclave, so a stranger can neither claim one nor disturb a handshake."""

import asyncio
import hmac
import secrets
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from enclavegw import Code, Failure, port_protocol
from enclavegw.port_protocol import binary
from enclavegw.site.values import Port
from enclavegw.tenant.channel import ADDRESSED, ATTEST, HELLO, NONCE_SIZE, PROOF, RECORD
from enclavegw.tenant.evidence import REPORT_SIZE


@dataclass(frozen=True)
class Limits:
    line: int  # bytes
    seconds: float  # that the client may take, over the whole connection
    connections: int  # of one address, or one tenant; the oldest makes way
    requests: int  # on one connection


ANONYMOUS_LIMITS = Limits(line=1024, seconds=5, connections=16, requests=4)
TENANT = Limits(line=96 << 20, seconds=150, connections=4, requests=8)
MOST_STRANGERS = 256
EVIDENCE_FOR_AN_ADDRESS, EVIDENCE_FOR_STRANGERS, REQUESTS_OF_A_TENANT = 10, 20, 50  # in a second
FAILED_LOGINS_OF_AN_ADDRESS = 10
QUESTION_SIZE = 41


class Quoting(Protocol):
    def addressee(self) -> bytes: ...
    def quote(self, report: bytes) -> bytes: ...


class Provisionable(Protocol):
    """An enclave that one tenant may provision."""

    tenant: bytes
    endpoint: str
    token: bytes
    record: str

    def check_hello(self, hello: bytes) -> None: ...
    def exchange(self, message: bytes, settings: str = "") -> bytes: ...
    def report(self, stage: str, request_bytes: bytes) -> bytes: ...
    def down_tunnels(self) -> list[str]: ...


@dataclass(eq=False)
class _Client:
    address: str
    socket: socket.socket
    task: "asyncio.Task[None] | None" = None
    challenge: bytes = field(default_factory=lambda: secrets.token_bytes(32))
    target: Provisionable | None = None  # once it has logged in
    settings_digest: bytes = b""
    received: bytearray = field(default_factory=bytearray)

    @property
    def limits(self) -> Limits:
        return TENANT if self.target else ANONYMOUS_LIMITS

    @property
    def party(self) -> object:
        return self.target or self.address


class ProvisioningPort:
    """It serves on its own thread. `find` gives a tenant's seat by its key. Simulation has no `quoting`."""

    def __init__(
        self, listen: Port, find: Callable[[bytes], Provisionable | None], quoting: Quoting | None
    ) -> None:
        self._find, self._quoting = find, quoting
        try:
            family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
            self._listener = socket.create_server(
                (listen.host, listen.number), family=family, backlog=MOST_STRANGERS
            )
        except OSError as error:
            advice = "; behind a NAT, give this machine's own address as `listen`" if error.errno == 99 else ""
            raise Failure(
                f"cannot listen for provisioning at {listen}: {str(error.strerror).partition(' (')[0]}{advice}"
            ) from None
        self._listener.setblocking(False)
        self._clients: list[_Client] = []  # the oldest first
        self._second, self._counts = 0, dict[object, int]()
        self._for_strangers, self._for_tenants = ThreadPoolExecutor(1), ThreadPoolExecutor(8)
        self._loop = asyncio.new_event_loop()
        self._accepting = self._loop.create_task(self._accept())
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._accepting.cancel)
        self._thread.join()
        for threads in (self._for_strangers, self._for_tenants):
            threads.shutdown(cancel_futures=True)
        self._loop.close()
        self._listener.close()

    def _run(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._accepting)
        for task in (tasks := asyncio.all_tasks(self._loop)):
            task.cancel()
        if tasks:
            self._loop.run_until_complete(asyncio.wait(tasks))

    async def _accept(self) -> None:
        while True:
            try:
                connection, (address, *_) = await self._loop.sock_accept(self._listener)
            except OSError:  # out of descriptors, or the client has gone
                await asyncio.sleep(0.01)
                continue
            client = _Client(address, connection)
            self._clients.append(client)
            client.task = self._loop.create_task(self._serve(client))
            client.task.add_done_callback(lambda _, gone=client: self._drop(gone))  # type: ignore[misc]
            self._make_way(client)
            await asyncio.sleep(0)

    def _make_way(self, new: _Client) -> None:
        """The oldest go, so that holding connections open keeps nobody out."""
        strangers = [client for client in self._clients if client.target is None]
        of_party = [client for client in self._clients if client.party == new.party and client is not new]
        for client in {
            *strangers[:-MOST_STRANGERS],
            *of_party[: max(len(of_party) + 1 - new.limits.connections, 0)],
        }:
            self._clients.remove(client)
            if client.task:
                client.task.cancel()

    def _drop(self, client: _Client) -> None:
        if client in self._clients:
            self._clients.remove(client)
        self._loop.remove_reader(client.socket)
        self._loop.remove_writer(client.socket)
        client.socket.close()

    def _spend(self, party: object, most: int) -> None:
        if self._second != (second := int(time.monotonic())):
            self._second, self._counts = second, {}
        self._counts[party] = self._counts.get(party, 0) + 1
        if self._counts[party] > most:
            raise Failure("not ready: too many requests; try again in a second", Code.NOT_READY)

    async def _serve(self, client: _Client) -> None:
        began, requests = self._loop.time(), 0
        answer = {
            "protocol": port_protocol.NAME,
            "version": str(port_protocol.VERSION),
            "challenge": client.challenge.hex(),
        }
        with suppress(OSError):  # TimeoutError too
            while True:
                try:
                    async with asyncio.timeout_at(began + client.limits.seconds):
                        await self._loop.sock_sendall(client.socket, port_protocol.to_line(answer))
                        if "error" in answer or (requests := requests + 1) > client.limits.requests:
                            return
                        request = port_protocol.from_line(await self._line(client))
                    asked = self._loop.time()
                    try:
                        answer = await self._answer(client, request)
                    finally:
                        began += self._loop.time() - asked  # our own time is not the client's
                except Failure as failure:
                    answer = port_protocol.error_line(failure)

    async def _line(self, client: _Client) -> bytes:
        searched = 0
        while (end := client.received.find(b"\n", searched)) < 0:
            searched = len(client.received)
            if searched >= client.limits.line:
                raise Failure(f"expected a line of at most {client.limits.line} bytes")
            more = await self._loop.sock_recv(client.socket, min(client.limits.line - searched, 1 << 20))
            if not more:
                raise ConnectionResetError
            client.received += more
        line = bytes(client.received[:end])
        del client.received[: end + 1]
        return line

    async def _answer(self, client: _Client, request: dict[str, str]) -> dict[str, str]:
        kind = request.get("request")
        if kind not in ("evidence", "login", "provision", "report", "down"):
            raise Failure("request: expected evidence, login, provision, report or down")
        target = self._find(binary(request, "tenant", 32))
        if target is None or client.target not in (None, target):
            raise Failure("it has no tenant with this key")
        if request.get("endpoint", "") != target.endpoint:
            raise Failure(f"this is {f'endpoint {target.endpoint}' if target.endpoint else 'the gateway'}")
        if kind == "login":
            return self._log_in(client, target, request)
        if client.target:
            self._spend(target, REQUESTS_OF_A_TENANT)
        elif kind != "evidence":
            raise Failure("log in first")
        else:
            self._spend(client.address, EVIDENCE_FOR_AN_ADDRESS)
            self._spend(None, EVIDENCE_FOR_STRANGERS)

        if kind == "down":
            return await self._loop.run_in_executor(self._for_tenants, self._down, target)
        if kind == "report":
            request_bytes = binary(request, "message", QUESTION_SIZE)
            return await self._loop.run_in_executor(
                self._for_tenants, self._report, target, request.get("stage", ""), request_bytes
            )

        settings = request.get("settings", "")
        message = (
            ATTEST + binary(request, "nonce", NONCE_SIZE) if kind == "evidence" else binary(request, "message")
        )
        if kind == "provision" and not message.startswith((HELLO, PROOF, RECORD)):
            raise Failure("message: expected a hello, a proof or a record")
        if message.startswith(HELLO):
            target.check_hello(message)
        if message.startswith(RECORD) and port_protocol.digest_of(settings) != client.settings_digest:
            raise Failure("the settings are not those that the tenant signed")
        quote = message.startswith((HELLO, ATTEST)) and request.get("quote") != "no"
        threads = self._for_tenants if client.target else self._for_strangers
        return await self._loop.run_in_executor(threads, self._pass_on, target, message, settings, quote)

    def _log_in(self, client: _Client, target: Provisionable, request: dict[str, str]) -> dict[str, str]:
        digest, failures = binary(request, "settings_digest", 32), ("logins", client.address)
        self._spend(failures, FAILED_LOGINS_OF_AN_ADDRESS)
        try:
            text = port_protocol.login_text(client.challenge, target.endpoint, digest)
            Ed25519PublicKey.from_public_bytes(target.tenant).verify(binary(request, "signature", 64), text)
        except (InvalidSignature, ValueError):
            raise Failure(
                "the login is not for this connection: it is replayed, or made with another key"
            ) from None
        self._counts[failures] -= 1
        client.target, client.settings_digest = target, digest
        self._make_way(client)
        return {"record": target.record} if target.record else {}

    @staticmethod
    def _down(target: Provisionable) -> dict[str, str]:
        try:
            return {"tunnels": " ".join(target.down_tunnels())}
        except OSError:
            raise Failure("not ready: the agent is starting", Code.NOT_READY) from None

    @staticmethod
    def _report(target: Provisionable, stage: str, request_bytes: bytes) -> dict[str, str]:
        try:
            return {"message": target.report(stage, request_bytes).hex()}
        except OSError:
            raise Failure("not ready: the router is starting", Code.NOT_READY) from None

    def _pass_on(self, target: Provisionable, message: bytes, settings: str, quote: bool) -> dict[str, str]:
        quoting = self._quoting if quote else None
        try:
            reply = target.exchange((ADDRESSED + quoting.addressee() if quoting else b"") + message, settings)
        except OSError:
            raise Failure("not ready: the enclave is starting", Code.NOT_READY) from None
        answer = {"message": reply.hex()}
        if quoting:
            answer["quote"] = quoting.quote(reply[-REPORT_SIZE:]).hex()
        if target.token and message.startswith(HELLO):
            answer["token"] = hmac.digest(target.token, port_protocol.TOKEN_LABEL + reply, "sha256").hex()
        return answer
