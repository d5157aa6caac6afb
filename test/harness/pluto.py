"""An unmodified libreswan in a namespace. Where the kernel has no ESP, it gets no further than the IKE SA."""

import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from enclavegw.processes import Launch, program, stop, wait_until
from enclavegw_lab.processes import start_logged
from harness.openssl import openssl

MAIN_FILE = "conn %default\n\tleftupdown=%disabled\n\ninclude {}/*.conf\n"  # the script `ipsec` is not installed
MOUNTS = 'mount --bind "$0" /usr/libexec && mount -t tmpfs tmpfs /run && exec "$@"'  # where pluto finds addconn


def find_programs(installation):
    programs = installation.prefix / "guest/libreswan/usr/libexec/ipsec"
    if not programs.exists():
        pytest.skip("libreswan is not unpacked; `make interop-kernel` unpacks it")
    return programs


class Pluto(ExitStack):
    """Put NAME.conf and NAME.secrets into `folder`, which stands for /etc/ipsec.d, and then start it."""

    def __init__(self, programs, namespace):
        super().__init__()
        self._programs, self._namespace = programs, namespace
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pluto-")))
        self._nss("certutil", "-N", "--empty-password")

    def _nss(self, name, *arguments):
        command = [program(name), "-d", f"sql:{self.folder}", *arguments]
        subprocess.run(command, check=True, capture_output=True, timeout=60)

    def trust(self, certificate):
        self._nss("certutil", "-A", "-n", certificate.stem, "-t", "CT,,", "-a", "-i", certificate)

    def add_key(self, nickname, certificate):
        bundle, key = self.folder / "own.p12", certificate.with_suffix(".key")
        openssl(
            "pkcs12",
            "-export",
            "-in",
            certificate,
            "-inkey",
            key,
            "-name",
            nickname,
            "-passout",
            "pass:",
            "-out",
            bundle,
        )
        self._nss("pk12util", "-i", bundle, "-W", "")

    def start(self):
        """Loads the connections, and initiates those that have auto=start."""
        main, secrets = self.folder / "main", self.folder / "secrets"
        main.write_text(MAIN_FILE.format(self.folder))
        secrets.write_text(f"include {self.folder}/*.secrets\n")
        command = [self._programs / "pluto", "--nofork", "--stderrlog", "--config", main, "--secretsfile", secrets]
        command += [word for name in ("--rundir", "--nssdir", "--ipsecdir") for word in (name, self.folder)]
        private = [program("unshare"), "--mount", "sh", "-c", MOUNTS, self._programs.parent]
        launch = Launch([*command, "--no-dnssec"], os.environ)
        process = start_logged(launch, self.folder, [*self._namespace.wrapper, *private])
        self.callback(stop, process)
        self.callback(process.kill)
        wait_until(lambda: "loading secrets" in self.log or process.poll() is not None, "libreswan to start")
        assert process.returncode is None, self.log[-2000:]

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")
