"""What must never be on a link: a payload, or a number or an IV that one sender has used before under one SPI."""

import select
import socket
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from enclavegw_lab.capture import ALL_PROTOCOLS, PACKET_STATISTICS, SOL_PACKET, enlarge_receive_buffer

FORGOTTEN = 90  # seconds after its last packet, by when an SPI may have been chosen again for another key


@dataclass
class Uses:
    last: float = 0
    numbers: set = field(default_factory=set)
    ivs: dict = field(default_factory=dict)


class Wire(threading.Thread):
    def __init__(self):
        super().__init__(daemon=True)
        self.frames = self.encrypted = self.sas = 0
        self.faults, self.done, self._taps, self._uses = [], False, {}, {}

    def watch(self, namespace, interface, sender, secrets):
        """`sender` is the address of ours whose frames come in by it."""
        tap = namespace.open_socket(socket.AF_PACKET, socket.SOCK_RAW)
        enlarge_receive_buffer(tap)
        tap.bind((interface, ALL_PROTOCOLS))
        tap.setblocking(False)
        self._taps[tap] = (interface, socket.inet_aton(sender), secrets)

    def run(self):
        while not self.done:
            time.sleep(0.01)
            for tap in select.select(self._taps, [], [], 0.1)[0]:
                with suppress(OSError):
                    while True:
                        self.inspect(tap.recv(2000), *self._taps[tap])
        if missed := sum(
            struct.unpack("II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))[1] for tap in self._taps
        ):
            self.faults.append(f"the capture missed {missed} frames, so it proves nothing")

    def inspect(self, frame, interface, sender, secrets):
        self.frames += 1
        if any(secret in frame for secret in secrets):
            self.faults.append(f"plaintext on {interface}: {frame[:42].hex()}")
        if frame[12:14] != b"\x08\0" or frame[26:30] != sender or int.from_bytes(frame[20:22]) & 0x1FFF:
            return
        in_udp = frame[23] == socket.IPPROTO_UDP and frame[34:36] == (4500).to_bytes(2)
        body = frame[42:] if in_udp else frame[34:] if frame[23] == socket.IPPROTO_ESP else b""
        if (
            body.startswith(bytes(4)) and body[20:21] == b"\x2e"
        ):  # IKE's Encrypted payload, which may be repeated whole
            if self._uses_of(sender, body[4:20]).ivs.setdefault(body[36:44], body[-16:]) != body[-16:]:
                self.faults.append(f"IKE used an IV twice on {interface}: {body[:44].hex()}")
        elif len(body) > 32 and not body.startswith(bytes(4)):
            self.encrypted += 1
            uses = self._uses_of(sender, body[:4])
            if body[4:8] in uses.numbers or body[8:16] in uses.ivs:
                self.faults.append(f"ESP used a number or an IV twice on {interface}: {body[:16].hex()}")
            uses.numbers.add(body[4:8])
            uses.ivs[body[8:16]] = None

    def _uses_of(self, *key):
        now = time.monotonic()
        if key not in self._uses or now - self._uses[key].last > FORGOTTEN:
            self.sas += 1
            if self.sas % 1000 == 0:
                self._uses = {old: uses for old, uses in self._uses.items() if now - uses.last < FORGOTTEN}
            self._uses[key] = Uses()
        self._uses[key].last = now
        return self._uses[key]
