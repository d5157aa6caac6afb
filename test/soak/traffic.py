"""Steady, numbered datagrams both ways through each tunnel, and when each that is missing was sent."""

import selectors
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from enclavegw_lab.capture import enlarge_receive_buffer

PORT, INTERVAL, LATEST = 7000, 0.1, 1.0  # seconds; one that takes longer than the last is awaited no more
PROTECTED, PLAIN = b"for the tenant's VM alone", b"for the site's own network"
HEADING = struct.Struct("!II")


@dataclass(frozen=True)
class Flow:
    tunnel: str
    host: str  # at our end
    sender: socket.socket
    destination: str
    marker: bytes


class Traffic(threading.Thread):
    """`flows` and `receivers` are fixed before it starts."""

    def __init__(self):
        super().__init__(daemon=True)
        self.flows, self.receivers = [], selectors.DefaultSelector()
        self.sent, self.twice, self.done = 0, 0, False
        self._missing, self._lock = {}, threading.Lock()

    def socket_at(self, namespace, address):
        made = namespace.open_socket()
        enlarge_receive_buffer(made)
        made.bind((address, PORT))
        made.setblocking(False)
        self.receivers.register(made, selectors.EVENT_READ)
        return made

    def run(self):
        due = time.monotonic()
        while not self.done:
            for index, flow in enumerate(self.flows):
                due = max(due + INTERVAL / len(self.flows), time.monotonic() - INTERVAL)
                while self._receive(due - time.monotonic()):
                    pass
                self.sent += 1
                with self._lock:
                    self._missing[index, self.sent] = time.monotonic()
                with suppress(OSError):  # there is no route while the tunnel is down
                    flow.sender.sendto(HEADING.pack(index, self.sent) + flow.marker * 4, (flow.destination, PORT))

    def _receive(self, seconds):
        """Whether there was time to wait."""
        for key, _ in self.receivers.select(max(seconds, 0)):
            with suppress(OSError), self._lock:
                while True:
                    self.twice += self._missing.pop(HEADING.unpack_from(key.fileobj.recv(200)), None) is None
        return seconds > 0

    def losses(self, since, until=None):
        """Each as its time and its flow."""
        until = min(until or time.monotonic(), time.monotonic() - LATEST)
        with self._lock:
            return [
                (when, self.flows[index]) for (index, _), when in self._missing.items() if since <= when < until
            ]
