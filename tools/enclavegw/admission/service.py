"""The admission service's port. It is open to a network, so each connection is bounded in size and time."""

import socket
import socketserver
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from enclavegw import Failure, admission_protocol, one_line, say
from enclavegw.admission.admitter import Admitter
from enclavegw.port_protocol import Lines, error_line
from enclavegw.site.values import Port

MOST_CONNECTIONS, MAX_CONNECTIONS_PER_ADDRESS = 128, 16
REQUEST_SECONDS = 5.0
REFUSALS_IN_A_MINUTE = 60  # that are logged


class AdmissionService(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, listen: Port, admitter: Admitter) -> None:
        self._admitter, self._lock = admitter, threading.Lock()
        self._open: dict[object, str] = {}
        self._minute, self._refusals = 0, 0
        self.address_family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
        try:
            super().__init__((listen.host, listen.number), socketserver.BaseRequestHandler)
        except OSError as error:
            raise Failure(f"cannot listen for clients at {listen}: {error.strerror}") from None

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self._lock:
            room = Counter(self._open.values())[client_address[0]] < MAX_CONNECTIONS_PER_ADDRESS
            if room := room and len(self._open) < MOST_CONNECTIONS:
                self._open[request] = client_address[0]
        return room

    def finish_request(self, request: Any, client_address: Any) -> None:
        lines = Lines(request, admission_protocol.MAX_LINE_BYTES)
        try:
            with suppress(OSError):
                try:
                    lines.send(self._serve(lines, client_address[0]))
                except Failure as failure:
                    self._log_refusal(f"{client_address[0]} is refused: {one_line(failure)}")
                    lines.send(error_line(failure))
        finally:
            with self._lock:
                del self._open[request]

    def _serve(self, lines: Lines, address: str) -> dict[str, str] | bytes:
        def call_client(line: dict[str, str]) -> dict[str, str]:
            lines.send(line)
            if "error" in (answer := lines.receive()):
                raise Failure(f"its enclave refuses: {one_line(answer['error'])}")
            return answer

        lines.allow(REQUEST_SECONDS)
        greeting = {
            "protocol": admission_protocol.NAME,
            "version": str(admission_protocol.VERSION),
            "tenant": self._admitter.tenant.hex(),
        }
        request = call_client(greeting | {"gateway": str(self._admitter.policy().clients.gateway)})
        kind = request.get("request")
        lines.allow(
            admission_protocol.FETCH_SECONDS if kind == "configuration" else admission_protocol.ADMIT_SECONDS
        )
        if kind == "configuration":
            return self._admitter.configuration(request)
        if kind == "report":
            self._admitter.take_report(request, call_client)
            return {}
        if kind != "admit":
            raise Failure("request: expected admit, configuration or report")
        last, message = self._admitter.admit(call_client)
        say(f"{address}: {message}")
        return last

    def _log_refusal(self, line: str) -> None:
        with self._lock:
            if self._minute != (minute := int(time.monotonic() / 60)):
                self._minute, self._refusals = minute, 0
            self._refusals += 1
            if self._refusals <= REFUSALS_IN_A_MINUTE:
                say(line)
