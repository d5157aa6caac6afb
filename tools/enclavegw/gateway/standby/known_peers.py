"""Tells the standby where each tunnel's peer is, so that it can call a peer that has no fixed address.

Only names, addresses and ports are sent. As in VRRP (RFC 5798 5.1.1.3), they must arrive with a TTL of 255, so they
come from the link itself. A wrong address gains nobody a tunnel, since the peer must still authenticate."""

import json
import socket
import threading
from contextlib import suppress
from ipaddress import IPv4Address, ip_address

from enclavegw import as_failure
from enclavegw.gateway.roles import Peers
from enclavegw.iproute import BYPASS

PORT, IP_MINTTL, LINK_TTL = 4511, 21, 255
SECONDS, MAX_BYTES = 1.0, 16 << 20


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
            tenant: {name: [str(ip_address(peer[0])), int(peer[1]) & 0xFFFF] for name, peer in tunnels.items()}
            for tenant, tunnels in json.loads(text).items()
        }
    except (AttributeError, LookupError, TypeError, OverflowError, RecursionError):
        raise ValueError from None


class KnownPeers:
    """`latest` is from whichever machine was last active."""

    def __init__(self, own: IPv4Address, other: IPv4Address, latest: Peers) -> None:
        self._own, self._other, self.latest = own, other, latest
        with as_failure(OSError, f"cannot listen for the other machine at {own}, TCP port {PORT}: "):
            self._listener = _on_link_socket(own, PORT)
            self._listener.listen()
        threading.Thread(target=self._receive, daemon=True).start()

    def _receive(self) -> None:
        while self._listener.fileno() >= 0:
            with suppress(OSError, ValueError):
                connection, (source, _) = self._listener.accept()
                with connection, connection.makefile("rb") as stream:
                    connection.settimeout(SECONDS)
                    if source == str(self._other):
                        self.latest = _parse(stream.read(MAX_BYTES))

    def send(self, peers: Peers) -> None:
        self.latest = peers
        with suppress(OSError), _on_link_socket(self._own, 0) as connection:  # the other machine may be down
            connection.settimeout(SECONDS)
            connection.connect((str(self._other), PORT))
            connection.sendall(json.dumps(peers).encode())

    def close(self) -> None:
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # wakes the thread that is accepting
