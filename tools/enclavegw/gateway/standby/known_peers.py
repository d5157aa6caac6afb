"""Tells the standby where each tunnel's peer is, so that it can call a peer that has no fixed address.

Only names, addresses and ports are sent. As in VRRP (RFC 5798 5.1.1.3), they must arrive with a TTL of 255, so they
come from the link itself. A wrong address gains nobody a tunnel, since the peer must still authenticate."""

import itertools
import json
import socket
import threading
from contextlib import suppress
from ipaddress import IPv4Address, ip_address

from enclavegw import warn
from enclavegw.gateway.roles import Peers
from enclavegw.iproute import BYPASS

PORT, IP_MINTTL, LINK_TTL = 4511, 21, 255
SECONDS, QUIET_ATTEMPTS, MAX_BYTES = 1.0, 3, 16 << 20


def _on_link_socket(own: IPv4Address, port: int) -> socket.socket:
    made = socket.socket()
    for option in (socket.IP_TTL, IP_MINTTL):
        made.setsockopt(socket.IPPROTO_IP, option, LINK_TTL)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, BYPASS)
    try:
        made.bind((str(own), port))
    except OSError:
        made.close()
        raise
    return made


def _parse(text: bytes) -> Peers:
    """Raises ValueError."""
    try:
        return {
            tenant: {
                name: [str(ip_address(ip_address(peer[0]).packed)), int(peer[1]) & 0xFFFF]
                for name, peer in tunnels.items()
            }
            for tenant, tunnels in json.loads(text).items()
        }
    except (AttributeError, LookupError, TypeError, OverflowError, RecursionError):
        raise ValueError from None


class KnownPeers:
    """`latest` is from whichever machine was last active."""

    def __init__(self, own: IPv4Address, other: IPv4Address) -> None:
        self._own, self._other = own, other
        self.latest: Peers = {}
        self.received = 0
        self._listener: socket.socket | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        """In an upgrade, the old build has the port for a moment longer."""
        for attempt in itertools.count():
            try:
                self._listener = _on_link_socket(self._own, PORT)
                self._listener.listen()
                return self._receive(self._listener)
            except OSError as error:
                if attempt == QUIET_ATTEMPTS:
                    warn(f"cannot listen for the other machine at {self._own}, TCP port {PORT}: {error.strerror}")
            if self._closed.wait(SECONDS):
                return

    def _receive(self, listener: socket.socket) -> None:
        while not self._closed.is_set():
            with suppress(OSError, ValueError):
                connection, (source, _) = listener.accept()
                with connection, connection.makefile("rb") as stream:
                    connection.settimeout(SECONDS)
                    if source == str(self._other):
                        self.latest = _parse(stream.read(MAX_BYTES))
                        self.received += 1

    def send(self, peers: Peers) -> None:
        self.latest = peers
        with suppress(OSError), _on_link_socket(self._own, 0) as connection:  # the other machine may be down
            connection.settimeout(SECONDS)
            connection.connect((str(self._other), PORT))
            connection.sendall(json.dumps(peers).encode())

    def close(self) -> None:
        self._closed.set()
        if self._listener:
            with self._listener, suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)  # wakes the thread that is accepting
