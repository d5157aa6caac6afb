"""Searching a process's memory, as the host's operator could."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from enclavegw import Failure
from enclavegw_lab.machines import Server

METADATA = (0x86A80294635D0E4C).to_bytes(8, "little")  # the SGX SDK's mark on an image's layout
ENCLAVE_SIZE, ELF_ENTRY = slice(40, 48), slice(24, 32)
CHUNK = 256 << 10
ZEROS = bytes(2 * CHUNK)


class ProcessMemory:
    """The readable memory of a running process."""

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
        """Returns all of DPDK's memory, when it runs without huge pages."""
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
        """Returns the readable memory outside those enclaves. A real enclave's pages cannot be read."""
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
        """Returns the names of the byte strings that were found, and how many bytes were read. None may be all
        zeros."""
        found, size = set(), 0
        for chunk in self._chunks(spans, max(map(len, wanted.values()))):
            size += len(chunk)
            if not ZEROS.startswith(chunk):  # as most of DPDK's memory and of an enclave's heap is
                found |= {name for name, needle in wanted.items() if needle in chunk}
        return found, size


def search_router(machine: Server, wanted: Mapping[str, bytes]) -> tuple[set[str], str]:
    """Returns the names of the byte strings that are in the router's memory, and where it looked."""
    memory = ProcessMemory(machine.pid("router"))
    if machine.backend != "soft":
        spans = memory.outside(memory.simulated_enclaves(machine.installation.images))
        what = "all its memory outside its enclaves"
    else:  # its enclaves' memory cannot be told from the rest of the heap
        spans, what = memory.packet_buffers(), "its packet buffers"
    found, size = memory.search(spans, wanted)
    if size == 0:
        raise Failure("cannot read the router's memory")
    return found, f"{what} ({size >> 20} MB)"
