"""What the cloud's operator could do: capture its links, and read its processes' memory."""

import ctypes
import re
import select
import socket
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from enclavegw import Failure
from enclavegw_lab.machines import Server
from enclavegw_lab.namespaces import Namespace

ALL_PROTOCOLS, SOL_PACKET, PACKET_STATISTICS, SO_RCVBUFFORCE = 3, 263, 6, 33
SO_ATTACH_FILTER = 26
BPF_LOAD_HALF, BPF_LOAD_BYTE, BPF_JUMP_EQUAL, BPF_RETURN = 0x28, 0x30, 0x15, 0x06
METADATA = (0x86A80294635D0E4C).to_bytes(8, "little")  # the SGX SDK's mark on an image's layout
ENCLAVE_SIZE, ELF_ENTRY = slice(40, 48), slice(24, 32)
CHUNK = 16 << 20


def widen(receiver: socket.socket) -> None:
    """Gives it room for a burst: 32 MB, or without privilege as much as the host allows."""
    try:
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
    except PermissionError:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 20)


def _keep_only_private(tap: socket.socket) -> None:
    """IPv4 packets from or to 10.0.0.0/8. The kernel picks them, since Python could not keep up with iperf3."""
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

    def __init__(self, links: Sequence[tuple[Namespace, str]], marker: bytes = b"") -> None:
        self.frames = self.findings = 0
        self.last_finding = b""
        self._marker, self._done = marker, False
        self._taps = [namespace.open_socket(socket.AF_PACKET, socket.SOCK_RAW) for namespace, _ in links]
        for tap, (_, interface) in zip(self._taps, links, strict=True):
            widen(tap)
            if not marker:
                _keep_only_private(tap)
            tap.bind((interface, ALL_PROTOCOLS))
        self._thread = threading.Thread(target=self._read)

    def _read(self) -> None:
        while (ready := select.select(self._taps, [], [], 0 if self._done else 0.05)[0]) or not self._done:
            for tap in ready:
                self.frames += 1
                if self._marker in (frame := tap.recv(65536)):
                    self.findings, self.last_finding = self.findings + 1, frame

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


class Memory:
    """Of a running process."""

    def __init__(self, pid: int) -> None:
        self._path = Path(f"/proc/{pid}/mem")
        lines = re.findall(
            r"^(\w+)-(\w+) (\S+) \S+ \S+ \S+ *(.*)$", Path(f"/proc/{pid}/maps").read_text(), re.MULTILINE
        )
        self._mappings = [
            (range(int(start, 16), int(end, 16)), name)
            for start, end, access, name in lines
            if access[0] == "r" and not name.startswith("[v")
        ]

    def packet_buffers(self) -> list[range]:
        """All that DPDK has, without huge pages."""
        return [span for span, name in self._mappings if "nohuge" in name]

    def simulated_enclaves(self, images: Path) -> list[range]:
        """The SDK's simulation puts an enclave in anonymous memory, which begins with the image's header."""
        sizes = {}
        for path in images.rglob("*.sgx-sim.signed.so"):
            image = path.read_bytes()
            sizes[image[ELF_ENTRY]] = int.from_bytes(image[image.rindex(METADATA) :][ENCLAVE_SIZE], "little")
        found = []
        with self._path.open("rb", buffering=0) as memory:
            for span, name in self._mappings:
                memory.seek(span.start)
                if not name and (header := memory.read(64)).startswith(b"\x7fELF") and header[ELF_ENTRY] in sizes:
                    found.append(range(span.start, span.start + sizes[header[ELF_ENTRY]]))
        return found

    def outside(self, enclaves: Sequence[range]) -> list[range]:
        """All the rest that can be read. A real enclave's pages cannot."""
        spans = [span for span, name in self._mappings if "sgx_enclave" not in name and "sgx/enclave" not in name]
        for enclave in enclaves:
            spans = [
                part
                for span in spans
                for part in (
                    range(span.start, min(span.stop, enclave.start)),
                    range(max(span.start, enclave.stop), span.stop),
                )
                if part
            ]
        return spans

    def within(self, enclaves: Sequence[range]) -> list[range]:
        parts = (
            range(max(span.start, one.start), min(span.stop, one.stop))
            for span, _ in self._mappings
            for one in enclaves
        )
        return [part for part in parts if part]

    def _chunks(self, spans: Sequence[range], overlap: int) -> Iterator[bytes]:
        with self._path.open("rb", buffering=0) as memory:
            for span in spans:
                for start in span[::CHUNK]:
                    memory.seek(start)
                    try:
                        yield memory.read(min(CHUNK + overlap, span.stop - start))
                    except OSError:  # a device's registers, or a mapping that has gone
                        continue

    def search(self, spans: Sequence[range], wanted: Mapping[str, bytes]) -> tuple[set[str], int]:
        """The names of those that are there, and how many bytes were read."""
        found, size = set(), 0
        for chunk in self._chunks(spans, max(map(len, wanted.values()))):
            size += len(chunk)
            found |= {name for name, needle in wanted.items() if needle in chunk}
        return found, size


def search_router(machine: Server, wanted: Mapping[str, bytes]) -> tuple[set[str], str]:
    """The names of those that are in its router's memory, and where it has looked."""
    memory = Memory(machine.pid("router"))
    if machine.backend != "soft":
        spans = memory.outside(memory.simulated_enclaves(machine.installation.images))
        what = "all its memory outside its enclaves"
    else:  # its enclaves' memory cannot be told from the rest of the heap
        spans, what = memory.packet_buffers(), "its packet buffers"
    found, size = memory.search(spans, wanted)
    if size == 0:
        raise Failure("cannot read the router's memory")
    return found, f"{what} ({size >> 20} MB)"
