"""Where the built parts are, and which drivers and backends they offer."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from enclavegw import Failure

DRIVERS = ("fastclick", "miniclick")  # the preferred one first
BACKENDS = ("soft", "sgx-sim", "sgx")


def _has_sgx_device() -> bool:
    return any(map(os.path.exists, ("/dev/sgx_enclave", "/dev/sgx/enclave")))


@dataclass(frozen=True)
class Driver:
    name: str
    program: Path
    package_folder: Path


@dataclass(frozen=True)
class Installation:
    """A tree with bin/, lib/ and share/: the checkout's build/, or an install prefix."""

    prefix: Path

    @classmethod
    def find(cls) -> "Installation":
        for folder in Path(__file__).resolve().parents:
            for prefix in (folder, folder / "build"):
                if (prefix / "lib/enclavegw/click-path").exists():
                    return cls(prefix)
        raise Failure("only the tenant's commands are here; for a gateway, install the Debian package or run make")

    @property
    def images(self) -> Path:
        return self.prefix / "lib/enclavegw"

    @property
    def configs(self) -> Path:
        return self.prefix / "share/enclavegw/configs"

    @property
    def agent(self) -> Path:
        return self.prefix / "bin/ikeagent"

    def stamp(self) -> object:
        """It changes when another build is installed over this one."""
        with suppress(OSError):
            return [
                (one.st_ino, one.st_mtime_ns)
                for one in map(os.stat, (self.agent, *sorted(self.images.glob("*.so"))))
            ]
        return None

    def driver(self, name: str | None = None) -> Driver:
        """Returns the named driver. The default is FastClick if the package was built for it."""
        click_path = (self.images / "click-path").read_text()
        if name == "miniclick" or (name is None and not os.path.exists(click_path)):
            return Driver("miniclick", self.prefix / "bin/miniclick", self.prefix / "lib")
        if not click_path:
            raise Failure("this build is without FastClick; see ./configure --help")
        if not os.path.exists(click_path):
            raise Failure(f"this build is for the FastClick at {click_path}, which is not there")
        return Driver("fastclick", Path(click_path), self.prefix / "lib")

    def backend(self, name: str | None = None) -> str:
        """Returns the named backend or the default. Raises Failure if it cannot run here."""
        chosen = name or os.environ.get("ENCLAVEGW_BACKEND", "").lower() or ("sgx" if _has_sgx_device() else "soft")
        if chosen not in BACKENDS:
            raise Failure(f"ENCLAVEGW_BACKEND: expected {' or '.join(BACKENDS)}")
        if reason := self.why_not(chosen):
            raise Failure(f"backend {chosen}: {reason}")
        return chosen

    def why_not(self, backend: str) -> str | None:
        """Returns why a backend cannot run here, or None if it can."""
        if backend != "soft" and not (self.images / f"esp.{backend}.signed.so").exists():
            return "this build is without the SGX SDK and SGX SSL"
        if backend == "sgx" and not _has_sgx_device():
            return "this machine has no SGX hardware"
        return None
