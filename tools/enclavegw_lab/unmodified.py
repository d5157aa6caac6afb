"""Unmodified programs with the preloaded library, in a lab."""

import socket
import subprocess
from pathlib import Path

from enclavegw import Failure
from enclavegw.installation import Installation
from enclavegw.processes import program
from enclavegw_lab.machines import Machine
from enclavegw_lab.nginx import CONFIGURATION
from enclavegw_lab.processes import find_or_unpack

TABLES = ("tcp", "tcp6", "udp", "udp6", "raw", "raw6")  # of /proc/PID/net


class Manifests:
    """The tenant writes them, in its folder. Gramine has no `sgx-sim`, so they are then for `soft`."""

    def __init__(self, tenant: Machine, public_key: str, backend: str, *options: str) -> None:
        self.backend = "sgx" if backend == "sgx" else "soft"
        self._tenant, self._options = tenant, ["--tenant", public_key, "--backend", self.backend, *options]
        self._paths: list[str] = []

    def add(self, name: str, *arguments: str) -> str:
        """Returns the manifest's path. `arguments` are those of `enclavegw manifest`."""
        path = str(self._tenant.folder / f"{name}.manifest")
        self._tenant.enclavegw("manifest", path, *self._options, *arguments)
        if self.backend == "sgx":
            command = [program("gramine-sgx-sign"), "--manifest", path, "--output", f"{path}.sgx"]
            if (result := subprocess.run(command, capture_output=True, text=True)).returncode != 0:
                raise Failure(f"gramine-sgx-sign failed:\n{result.stderr.strip()}")
        self._paths.append(path)
        return path

    def add_nginx(self, installation: Installation, pages: dict[str, bytes]) -> str:
        """It has a master process and one worker, and listens on port 80."""
        site, scratch = self._tenant.folder / "www", self._tenant.folder / "nginx"
        for folder in (site, scratch):
            folder.mkdir()
        settings = CONFIGURATION.format(listen="listen 80; listen [::]:80;", master="on")
        for name, content in {**pages, "nginx.conf": settings.replace("root .;", f"root {site};").encode()}.items():
            (site / name).write_bytes(content)
        nginx = find_or_unpack(installation, "nginx", "/usr/sbin/nginx", self._tenant.folder)
        command = [str(nginx), "-p", str(scratch), "-c", str(site / "nginx.conf"), "-e", "stderr"]
        return self.add("nginx", "--read", "www", "--write", "nginx", "--", *command)

    def measure(self) -> list[str]:
        """Returns the options by which `provision` and `admit` trust these programs."""
        options = [word for path in self._paths for word in ("--manifest", path)]
        (self._tenant.folder / "measurements.toml").write_text(self._tenant.enclavegw("measure", *options))
        return ["--measurements", "measurements.toml"]


def kernel_sockets(pid: int) -> list[str]:
    """Lists the Internet sockets in a process's network namespace, each as its protocol and its two ends."""
    found = []
    for table in filter(Path.exists, (Path(f"/proc/{pid}/net/{name}") for name in TABLES)):
        for line in table.read_text().splitlines()[1:]:
            ends = [(bytes.fromhex(end[:-5])[::-1], int(end[-4:], 16)) for end in line.split()[1:3]]
            spelt = (f"{socket.inet_ntoa(address[:4])}:{port}" for address, port in ends)
            found.append(f"{table.name} {' '.join(spelt)}")
    return found
