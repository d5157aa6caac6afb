"""A gateway's status as Prometheus metrics, over HTTP."""

import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from operator import itemgetter
from typing import Any, cast

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from enclavegw import Failure, expiry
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


def _family(kind: Any, name: str, description: str, labels: list[str], samples: Mapping[Any, Any]) -> Metric:
    """`samples` has each value by the values of its labels. A value of None is left out."""
    family = kind(f"enclavegw_{name}", description, labels=labels)
    for its_labels, value in samples.items():
        if value is not None:
            family.add_metric(its_labels, value)
    return cast(Metric, family)


_gauge, _counter = partial(_family, GaugeMetricFamily), partial(_family, CounterMetricFamily)


def families(status: dict[str, Any] | None) -> Iterator[Metric]:
    description = "Whether router and agent are running, paired and provisioned, with every link up."
    yield GaugeMetricFamily("enclavegw_healthy", description, status is not None and not status["problems"])
    if status is None:
        return
    labels, tunnels = ["tenant", "tunnel"], {(it["tenant"] or "", it["name"]): it for it in status["tunnels"]}
    for name, (description, value_of) in TUNNEL_GAUGES.items():
        yield _gauge(f"tunnel_{name}", description, labels, {key: value_of(it) for key, it in tunnels.items()})
    for name, description in TUNNEL_COUNTERS.items():
        yield _counter(f"tunnel_{name}", description, labels, {key: it[name] for key, it in tunnels.items()})
    for name, description in TRAFFIC.items():
        traffic = {(*key, way): it[way][name] for key, it in tunnels.items() for way in ("in", "out")}
        yield _counter(f"tunnel_{name}", description, [*labels, "direction"], traffic)
    endpoints = {(it["tenant"] or "", it["name"]): it["state"] == "up" for it in status["endpoints"]}
    yield _gauge("endpoint_up", "Whether it is linked.", ["tenant", "endpoint"], endpoints)
    clients = Counter((it["tenant"], it["application"], it["state"]) for it in status["clients"])
    yield _gauge("clients", "With a lease.", ["tenant", "application", "state"], clients)
    drops = {(element, reason): its[reason] for element, its in status["drops"].items() for reason in its}
    yield _counter("element_drops", "Packets that an element dropped.", ["element", "reason"], drops)


class Page:
    """The text of /metrics. The router is read at most once a second, however many requests come."""

    def __init__(self, gather: Callable[[], dict[str, Any]]) -> None:
        self._gather, self._lock = gather, threading.Lock()
        self._text, self._stale_at = b"", 0.0
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)

    def collect(self) -> Iterator[Metric]:
        status = None
        with suppress(Failure, OSError):
            status = self._gather()
        return families(status)

    def text(self) -> bytes:
        with self._lock:
            if time.monotonic() >= self._stale_at:
                self._text = generate_latest(self._registry)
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
