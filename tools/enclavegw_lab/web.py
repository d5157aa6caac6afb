"""A small web server and its client, each in a namespace."""

import hashlib
import http.client
import socket
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from enclavegw import Failure
from enclavegw_lab.namespaces import Namespace

PIECE_SIZE, PIECE_INTERVAL, MAX_DOWNLOAD_SECONDS = 16384, 0.01, 120.0  # bytes, and seconds


class WebServer(ExitStack):
    """Every page is the marker. /download is more of that until `enough` is set."""

    def __init__(self, namespace: Namespace, address: str, marker: bytes, port: int = 80) -> None:
        super().__init__()
        self.paths: list[str] = []
        self.sent, self.enough = hashlib.sha256(), threading.Event()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            timeout = 20

            def do_GET(self) -> None:
                outer.paths.append(self.path)
                self.send_response(200)
                self.end_headers()
                if self.path != "/download":
                    self.wfile.write(marker)
                    return
                piece, end = (marker * PIECE_SIZE)[:PIECE_SIZE], time.monotonic() + MAX_DOWNLOAD_SECONDS
                with suppress(OSError):
                    while not outer.enough.wait(PIECE_INTERVAL) and time.monotonic() < end:
                        self.wfile.write(piece)
                        outer.sent.update(piece)

            def log_message(self, *_: object) -> None:
                pass

        server = ThreadingHTTPServer((address, port), Handler, bind_and_activate=False)
        server.socket.close()
        server.socket = namespace.open_socket(kind=socket.SOCK_STREAM)
        server.socket.bind((address, port))
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.shutdown)
        self.callback(self.enough.set)


def request(
    namespace: Namespace, source: str, target: tuple[str, int], path: str, headers: str = "", timeout: float = 10
) -> http.client.HTTPResponse | None:
    """Returns None if no answer comes. The request is sent in two segments, split within its path."""
    with namespace.open_socket(kind=socket.SOCK_STREAM) as connection:
        connection.settimeout(timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.bind((source, 0))
        text, cut = f"GET {path} HTTP/1.1\r\nHost: {target[0]}\r\n{headers}\r\n".encode(), 4 + len(path) // 2
        try:
            connection.connect(target)
            connection.sendall(text[:cut])
            connection.sendall(text[cut:])
            response = http.client.HTTPResponse(connection)
            response.begin()
        except TimeoutError:
            return None
        return response


class Download:
    """It runs until the server has sent enough."""

    def __init__(self, response: http.client.HTTPResponse | None) -> None:
        if response is None:
            raise Failure("the download did not start")
        self.size, self.longest_pause, self._digest = 0, 0.0, hashlib.sha256()
        self._thread = threading.Thread(target=self._read, args=(response,), daemon=True)
        self._thread.start()

    def _read(self, response: http.client.HTTPResponse) -> None:
        last = time.monotonic()
        with response, suppress(OSError):
            while piece := response.read1(1 << 16):
                self.longest_pause, last = max(self.longest_pause, time.monotonic() - last), time.monotonic()
                self.size += len(piece)
                self._digest.update(piece)

    def finish(self, server: WebServer) -> None:
        server.enough.set()
        self._thread.join(30)
        if self._thread.is_alive() or self._digest.digest() != server.sent.digest():
            raise Failure(f"the download broke off, or changed, after {self.size} bytes")
