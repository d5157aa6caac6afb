"""The server for lines of JSON, under the provisioning port, the admission service and the socket of `up`."""

import socket
import threading
import time
from abc import ABC, abstractmethod
from concurrent.futures import Future
from contextlib import suppress

from enclavegw import Failure
from enclavegw.port_protocol import Lines, error_line

BACKLOG, THREAD_ATTEMPTS = 1024, 5


def listen_tcp(host: str, port: int, dual_stack: bool = False) -> socket.socket:
    """With `dual_stack`, an IPv6 socket takes IPv4 connections too. Raises OSError."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    both = dual_stack and family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG, dualstack_ipv6=both)
    except OSError as error:  # its message repeats the address
        raise OSError(error.errno, str(error.strerror).partition(" (")[0]) from None


class Connection(Lines):
    def __init__(self, accepted: socket.socket, address: str, max_line: int) -> None:
        super().__init__(accepted, max_line)
        self.socket, self.address = accepted, address
        self.account: object = address  # whose limits it counts against
        self.work: Future[dict[str, str]] | None = None  # that its thread is waiting for


class LineServer(ABC):
    """A subclass has the protocol and the limits. `_connections` has the oldest first, and `_lock` guards it."""

    def __init__(self, listener: socket.socket, max_line: int) -> None:
        self._listener, self._max_line = listener, max_line
        self._connections: list[Connection] = []
        self._lock, self._closed = threading.RLock(), False

    @abstractmethod
    def _handle(self, connection: Connection) -> None:
        """Serves a whole connection. A Failure is sent to the client as the last line."""

    def _make_room(self, new: Connection) -> None:
        """May evict connections, the new one too. It is called with the lock held."""
        return

    def _expendable(self) -> list[Connection]:
        """The connections that may be evicted for a new one's thread, the oldest first."""
        return []

    def _evict(self, connection: Connection) -> None:
        """Wakes the connection's thread, which then ends. The caller holds the lock."""
        self._connections.remove(connection)
        with suppress(OSError):
            connection.socket.shutdown(socket.SHUT_RDWR)
        if connection.work:
            connection.work.cancel()

    def _accept(self, timeout: float | None) -> Connection | None:
        try:
            self._listener.settimeout(timeout)
            accepted, peer = self._listener.accept()
        except TimeoutError:
            return None
        except OSError:  # no descriptor is free, the client has gone, or the server is closed
            time.sleep(0.01)
            return None
        connection = Connection(accepted, peer[0] if isinstance(peer, tuple) else "", self._max_line)
        with self._lock:
            if not self._closed:
                self._connections.append(connection)
                self._make_room(connection)
            if connection in self._connections:
                return connection
        accepted.close()
        return None

    def _serve(self, connection: Connection) -> None:
        try:
            with suppress(OSError):  # the client has gone, or its time is up
                try:
                    self._handle(connection)
                except Failure as failure:
                    connection.send(error_line(failure))
        finally:
            self._forget(connection)

    def _forget(self, connection: Connection) -> None:
        with self._lock, suppress(ValueError):
            self._connections.remove(connection)
        connection.socket.close()

    def serve_one(self, timeout: float) -> None:
        """Waits that long for a connection, and serves it in the calling thread."""
        if connection := self._accept(timeout):
            self._serve(connection)

    def serve_forever(self) -> None:
        """Serves each connection in a thread of its own, until the server is closed."""
        while not self._closed:
            if connection := self._accept(None):
                self._start_thread(connection)

    def _start_thread(self, connection: Connection) -> None:
        for _ in range(THREAD_ATTEMPTS):
            with suppress(RuntimeError):  # the process may have no more threads
                return threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
            with self._lock:
                for other in [one for one in self._expendable() if one is not connection][:1]:
                    self._evict(other)
            time.sleep(0.01)
        self._forget(connection)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for connection in list(self._connections):
                self._evict(connection)
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # wakes the thread that is accepting
