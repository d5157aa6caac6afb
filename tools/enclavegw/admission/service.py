"""The admission service's port. It is open to a network, so each connection is bounded in size and time."""

import time

from enclavegw import Failure, admission_protocol, as_failure, one_line, say
from enclavegw.admission.admitter import Admitter
from enclavegw.line_server import Connection, LineServer, listen_tcp
from enclavegw.values import Port

MAX_CONNECTIONS, MAX_CONNECTIONS_PER_ADDRESS = 128, 16
REQUEST_SECONDS = 5.0
LOGGED_REFUSALS_PER_MINUTE = 60


class AdmissionService(LineServer):
    def __init__(self, listen: Port, admitter: Admitter) -> None:
        with as_failure(OSError, f"cannot listen for clients at {listen}: "):
            listener = listen_tcp(listen.host, listen.number, dual_stack=True)
        super().__init__(listener, admission_protocol.MAX_LINE_BYTES)
        self._admitter = admitter
        self._minute, self._refusals = 0, 0

    def _make_room(self, new: Connection) -> None:
        """A client that is turned away tries again, so no admission in progress is cut short."""
        from_address = sum(one.address == new.address for one in self._connections)
        if from_address > MAX_CONNECTIONS_PER_ADDRESS or len(self._connections) > MAX_CONNECTIONS:
            self._evict(new)

    def _handle(self, connection: Connection) -> None:
        try:
            connection.send(self._last_line(connection))
        except Failure as failure:
            self._log_refusal(f"{connection.address} is refused: {one_line(failure)}")
            raise

    def _last_line(self, connection: Connection) -> dict[str, str] | bytes:
        """Greets the client, and carries out its request."""

        def call_client(line: dict[str, str]) -> dict[str, str]:
            connection.send(line)
            if "error" in (answer := connection.receive()):
                raise Failure(f"its enclave refuses: {one_line(answer['error'])}")
            return answer

        connection.allow(REQUEST_SECONDS)
        greeting = admission_protocol.GREETING | {"tenant": self._admitter.tenant.hex()}
        request = call_client(greeting | {"gateway": str(self._admitter.policy().clients.gateway)})
        kind = request.get("request")
        connection.allow(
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
        say(f"{connection.address}: {message}")
        return last

    def _log_refusal(self, line: str) -> None:
        with self._lock:
            if self._minute != (minute := int(time.monotonic() / 60)):
                self._minute, self._refusals = minute, 0
            self._refusals += 1
            if self._refusals <= LOGGED_REFUSALS_PER_MINUTE:
                say(line)
