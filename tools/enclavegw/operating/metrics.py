"""A gateway's status as Prometheus metrics, over HTTP."""

import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from enclavegw import Failure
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


def _labels(row: dict[str, Any]) -> list[str]:
    return [row["tenant"] or "", row["name"]]


def families(status: dict[str, Any] | None) -> Iterator[Metric]:
    healthy = status is not None and not status["problems"]
    yield GaugeMetricFamily(
        "enclavegw_healthy",
        "Whether router and agent are running, paired and provisioned, with every link up.",
        healthy,
    )
    if status is None:
        return
    names = ["tenant", "tunnel"]
    for name, (description, value_of) in TUNNEL_GAUGES.items():
        gauge = GaugeMetricFamily(f"enclavegw_tunnel_{name}", description, labels=names)
        for tunnel in status["tunnels"]:
            if (value := value_of(tunnel)) is not None:
                gauge.add_metric(_labels(tunnel), value)
        yield gauge
    for name, description in TUNNEL_COUNTERS.items():
        counter = CounterMetricFamily(f"enclavegw_tunnel_{name}", description, labels=names)
        for tunnel in status["tunnels"]:
            counter.add_metric(_labels(tunnel), tunnel[name])
        yield counter
    for name, description in TRAFFIC.items():
        counter = CounterMetricFamily(f"enclavegw_tunnel_{name}", description, labels=[*names, "direction"])
        for tunnel in status["tunnels"]:
            for direction in ("in", "out"):
                counter.add_metric([*_labels(tunnel), direction], tunnel[direction][name])
        yield counter
    gauge = GaugeMetricFamily("enclavegw_endpoint_up", "Whether it is linked.", labels=["tenant", "endpoint"])
    for endpoint in status["endpoints"]:
        gauge.add_metric(_labels(endpoint), endpoint["state"] == "up")
    yield gauge
    gauge = GaugeMetricFamily("enclavegw_clients", "With a lease.", labels=["tenant", "application", "state"])
    for labels, count in Counter(
        (it["tenant"], it["application"], it["state"]) for it in status["clients"]
    ).items():
        gauge.add_metric(labels, count)
    yield gauge
    counter = CounterMetricFamily(
        "enclavegw_element_drops", "Packets that an element dropped.", labels=["element", "reason"]
    )
    for element, reasons in status["drops"].items():
        for reason, count in reasons.items():
            counter.add_metric([element, reason], count)
    yield counter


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
