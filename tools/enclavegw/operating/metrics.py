"""A gateway's status as Prometheus metrics, over HTTP."""

import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from operator import itemgetter
from typing import Any

from enclavegw import Failure, expiry, garbage
from enclavegw.values import Port

CACHE_SECONDS, CLIENT_SECONDS, MAX_CLIENTS = 1.0, 5.0, 64
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

TUNNEL_GAUGES: dict[str, tuple[str, Callable[[dict[str, Any]], Any]]] = {
    "up": ("Whether it has a Child SA, and its peer answers.", lambda it: it["state"] == "up"),
    "standby": (
        "Whether it leaves the sending to its backup, or to the tunnel that it backs up.",
        lambda it: it["standby"],
    ),
    "simulated": ("Unless its enclaves are known to protect it.", lambda it: it["enclave"] != "real"),
    "age_seconds": ("Since the peer was authenticated.", lambda it: it["age"]),
    "next_rekey_seconds": ("Until its next rekey by time.", lambda it: it["next_rekey"]),
    "mtu_bytes": ("The largest inner packet that needs no fragments.", lambda it: it["mtu"]),
    "last_error_timestamp_seconds": ("When it last had an error.", lambda it: it["last_error_time"]),
    **{
        f"{key}_timestamp_seconds": (f"When {subject} ends.", itemgetter(key))
        for key, subject in (expiry.CERTIFICATES | {"crl_expires": "the first of its CRLs"}).items()
    },
    "expiry_warnings": (
        "Its certificates that end within 30 days, and CRLs that are out of date.",
        lambda it: len(list(expiry.warnings(it))),
    ),
}
TUNNEL_COUNTERS = {
    "connections": "IKE SAs that were authenticated.",
    "ike_rekeys": "Rekeys of IKE SAs.",
    "child_rekeys": "Rekeys of Child SAs.",
    "retransmissions": "IKE requests that were sent again.",
    "errors": "Errors, whether they were logged or not.",
}
TRAFFIC = {
    "packets": "Packets carried.",
    "bytes": "Bytes of inner packets.",
    "drops": "Packets of its SAs that were dropped.",
}


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _labels(**values: str | None) -> str:
    return ",".join(f'{name}="{_escaped(value or "")}"' for name, value in values.items())


def _family(kind: str, name: str, description: str, samples: Iterable[tuple[str, Any]]) -> str:
    """A sample is its labels and its value. A value of None is left out."""
    name = f"enclavegw_{name}_total" if kind == "counter" else f"enclavegw_{name}"
    lines = [f"{name}{{{labels}}} {float(value)}\n" for labels, value in samples if value is not None]
    return f"# HELP {name} {description}\n# TYPE {name} {kind}\n{''.join(lines)}"


def families(status: dict[str, Any] | None, in_pair: bool = False) -> Iterator[str]:
    """Yields each metric in Prometheus's text format. Its client library takes five times as long to write that."""
    description = "Whether router and agent are running, paired and provisioned, with every link up."
    yield _family("gauge", "healthy", description, ())
    yield f"enclavegw_healthy {float(status is not None and not status['problems'])}\n"
    if in_pair:
        yield _family("gauge", "standby", "Unless this machine is the active one of its pair.", ())
        yield f"enclavegw_standby {float(status is None or status['role'] in (None, 'standby'))}\n"
    if status is None:
        return
    tunnels = status["tunnels"]
    labels = [_labels(tenant=it["tenant"], tunnel=it["name"]) for it in tunnels]
    for name, (description, value_of) in TUNNEL_GAUGES.items():
        yield _family("gauge", f"tunnel_{name}", description, zip(labels, map(value_of, tunnels), strict=True))
    for name, description in TUNNEL_COUNTERS.items():
        yield _family(
            "counter", f"tunnel_{name}", description, zip(labels, map(itemgetter(name), tunnels), strict=True)
        )
    ways = [
        (f'direction="{way}",{its}', it[way])
        for its, it in zip(labels, tunnels, strict=True)
        for way in ("in", "out")
    ]
    for name, description in TRAFFIC.items():
        yield _family("counter", f"tunnel_{name}", description, ((its, totals[name]) for its, totals in ways))
    endpoints = (
        (_labels(endpoint=it["name"], tenant=it["tenant"]), it["state"] == "up") for it in status["endpoints"]
    )
    yield _family("gauge", "endpoint_up", "Whether it is linked.", endpoints)
    clients = Counter(
        _labels(application=it["application"], state=it["state"], tenant=it["tenant"]) for it in status["clients"]
    )
    yield _family("gauge", "clients", "With a lease.", clients.items())
    drops = (
        (_labels(element=element, reason=reason), its[reason])
        for element, its in status["drops"].items()
        for reason in its
    )
    yield _family("counter", "element_drops", "Packets that an element dropped.", drops)


class Page:
    """The text of /metrics. The router is read at most once a second, however many requests come."""

    def __init__(self, gather: Callable[[], dict[str, Any]], in_pair: bool = False) -> None:
        self._gather, self._in_pair, self._lock = gather, in_pair, threading.Lock()
        self._text, self._stale_at = b"", 0.0

    def text(self) -> bytes:
        with self._lock, garbage.collected_afterwards():
            if time.monotonic() >= self._stale_at:
                status = None
                with suppress(Failure, OSError):
                    status = self._gather()
                self._text = "".join(families(status, self._in_pair)).encode()
                self._stale_at = time.monotonic() + CACHE_SECONDS
            return self._text


@contextmanager
def serving(listen: Port, page: Page) -> Iterator[None]:
    clients: deque[socket.socket] = deque()  # the oldest first
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        timeout = CLIENT_SECONDS

        def do_GET(self) -> None:
            if self.path.partition("?")[0] != "/metrics":
                self.send_error(404, "See /metrics")
                return
            text = page.text()
            self.send_response(200)
            self.send_header("Content-Type", CONTENT_TYPE)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        def log_message(self, *_: Any) -> None:
            """What a client sends stays out of the log."""

    class Server(ThreadingHTTPServer):
        request_queue_size = 4 * MAX_CLIENTS
        address_family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET

        def server_bind(self) -> None:
            super(HTTPServer, self).server_bind()  # HTTPServer's own would ask the DNS for our name

        def verify_request(self, request: Any, _address: Any) -> bool:
            """Evicts the oldest connection, so that holding some open keeps nobody out."""
            with lock, suppress(OSError):
                clients.append(request)
                if len(clients) > MAX_CLIENTS:
                    clients.popleft().shutdown(socket.SHUT_RDWR)
            return True

        def finish_request(self, request: Any, address: Any) -> None:
            try:
                with suppress(OSError):
                    super().finish_request(request, address)
            finally:
                with lock, suppress(ValueError):
                    clients.remove(request)

    with Server((listen.host, listen.number), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
