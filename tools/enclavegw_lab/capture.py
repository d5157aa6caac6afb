"""Capturing frames on a lab's links, as the cloud's operator could."""

import ctypes
import select
import socket
import struct
import threading
from collections.abc import Callable, Sequence

from enclavegw import Failure
from enclavegw_lab.namespaces import Namespace

ALL_PROTOCOLS, SOL_PACKET, PACKET_STATISTICS, SO_RCVBUFFORCE = 3, 263, 6, 33
SO_ATTACH_FILTER = 26
BPF_LOAD_HALF, BPF_LOAD_BYTE, BPF_JUMP_EQUAL, BPF_RETURN = 0x28, 0x30, 0x15, 0x06


def enlarge_receive_buffer(receiver: socket.socket) -> None:
    """Sets the buffer to 32 MB, or without privilege to as much as the host allows."""
    try:
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
    except PermissionError:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 20)


def _keep_only_private(tap: socket.socket) -> None:
    """Filters for IPv4 packets from or to 10.0.0.0/8. The kernel does it, since Python cannot keep up with
    iperf3."""
    instructions = (
        (BPF_LOAD_HALF, 0, 0, 12),  # EtherType
        (BPF_JUMP_EQUAL, 0, 5, 0x0800),
        (BPF_LOAD_BYTE, 0, 0, 26),  # source
        (BPF_JUMP_EQUAL, 2, 0, 10),
        (BPF_LOAD_BYTE, 0, 0, 30),  # destination
        (BPF_JUMP_EQUAL, 0, 1, 10),
        (BPF_RETURN, 0, 0, 65536),
        (BPF_RETURN, 0, 0, 0),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in instructions))
    tap.setsockopt(
        socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", len(instructions), ctypes.addressof(code))
    )


class Capture:
    """Looks for the marker in every frame on some links, either way, for as long as the `with` lasts. With no
    marker it finds every packet from or to 10.0.0.0/8, and counts no other frames."""

    def __init__(
        self,
        links: Sequence[tuple[Namespace, str]],
        marker: bytes = b"",
        on_frame: Callable[[bytes], object] = lambda _: None,
    ) -> None:
        self.frames = self.matches = 0
        self.last_match = b""
        self._marker, self._on_frame, self._done = marker, on_frame, False
        self._taps = [namespace.open_socket(socket.AF_PACKET, socket.SOCK_RAW) for namespace, _ in links]
        for tap, (_, interface) in zip(self._taps, links, strict=True):
            enlarge_receive_buffer(tap)
            if not marker:
                _keep_only_private(tap)
            tap.bind((interface, ALL_PROTOCOLS))
        self._thread = threading.Thread(target=self._read)

    def _read(self) -> None:
        while (ready := select.select(self._taps, [], [], 0 if self._done else 0.05)[0]) or not self._done:
            for tap in ready:
                self.frames += 1
                if self._marker in (frame := tap.recv(65536)):
                    self.matches, self.last_match = self.matches + 1, frame
                self._on_frame(frame)

    def __enter__(self) -> "Capture":
        self._thread.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._done = True
        self._thread.join()
        missed = sum(struct.unpack("II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))[1] for tap in self._taps)
        for tap in self._taps:
            tap.close()
        if missed and kind is None:
            raise Failure(f"the capture missed {missed} frames, so it proves nothing")
