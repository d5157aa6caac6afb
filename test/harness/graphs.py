"""Running a graph from start to end, with capture files in and out."""

import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from enclavegw.installation import Driver
from enclavegw.processes import TIED_TO_PARENT
from enclavegw.router import router_environment

ETHERNET, RAW_IP = 1, 101
PACKAGE = 'require(package "enclavegw");\n'


def write_pcap(path, packets, link_type=RAW_IP, time=None):
    """They are a microsecond apart, unless all are at one `time`, in seconds."""
    with open(path, "wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, link_type))
        for number, packet in enumerate(map(bytes, packets)):
            stamp = (1, number) if time is None else divmod(round(time * 10**6), 10**6)
            file.write(struct.pack("<IIII", *stamp, len(packet), len(packet)) + packet)


def read_pcap(path):
    """The bytes of each packet."""
    data, packets, offset = Path(path).read_bytes(), [], 24
    while offset < len(data):
        (size,) = struct.unpack_from("<I", data, offset + 8)
        packets.append(data[offset + 16 : offset + 16 + size])
        offset += 16 + size
    return packets


@dataclass
class Click:
    """A driver and a backend, working in one folder."""

    driver: Driver
    backend: str | None
    folder: Path
    esp_arguments: str = ""
    caps: tuple[str, ...] = ()

    def run(self, *arguments, stdin="", env=None):
        return subprocess.run(
            [*TIED_TO_PARENT, *self.caps, self.driver.program, *map(str, arguments)],
            cwd=self.folder,
            env=router_environment(self.driver, self.backend, self.folder) | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )

    def read(self, graph, handlers, *options):
        """Runs a graph that stops by itself, and returns the handlers' last values by name."""
        flags = [word for handler in ["list", *handlers] for word in ("-h", handler)]
        result = self.run(*options, *flags, stdin=graph)
        assert result.returncode == 0, result.stderr
        values, rest = {}, result.stdout
        for handler in reversed(handlers):
            rest, _, value = rest.rpartition(f"\n{handler}:\n")
            values[handler] = value.strip()
        return values

    def refusal(self, graph, *options, env=None):
        """What the driver says of a graph that it must refuse."""
        result = self.run(*options, "-q", stdin=graph, env=env)
        assert result.returncode == 1, result.stderr
        return result.stderr
