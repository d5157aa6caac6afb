"""An unmodified strongSwan in a namespace, with ESP in user space."""

import atexit
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from enclavegw import Failure
from enclavegw.installation import Installation
from enclavegw.processes import Launch, program, stop, wait_until
from enclavegw_lab.namespaces import Namespace
from enclavegw_lab.processes import start_logged

# kernel-libipsec must come before kernel-netlink.
PLUGINS = (
    "random nonce openssl pem pkcs1 pkcs8 x509 pubkey constraints hmac kdf gcm "
    "kernel-libipsec kernel-netlink socket-default vici"
)


@cache
def _unpacked(installation: Installation, name: str = "strongswan") -> Path:
    """Unpacks strongSwan into a folder that is removed when this process exits."""
    folder = Path(tempfile.mkdtemp(prefix="strongswan-"))
    atexit.register(shutil.rmtree, folder)
    subprocess.run([installation.images / f"unpack-{name}", folder / "root"], stdin=subprocess.DEVNULL, timeout=300)
    return folder / "root"


def find_program(installation: Installation, path: str, fetch: bool = True) -> Path:
    """charon is unpacked and not installed, since its package would start a daemon on the host."""
    for root in (installation.prefix / "strongswan", Path("/")):
        if (root / path).exists():
            return root / path
    if fetch and (_unpacked(installation) / path).exists():
        return _unpacked(installation) / path
    raise Failure(
        "strongSwan is not installed; it needs strongswan-charon, strongswan-swanctl, "
        "libcharon-extra-plugins and libstrongswan-standard-plugins. `enclavegw demo manual` needs none of them"
    )


def find_strongswan6(installation: Installation, fetch: bool = True) -> Path | None:
    """Returns the folder into which strongSwan 6 is unpacked, with its libraries."""
    root = installation.prefix / "strongswan6"
    if fetch and not (root / "version").exists():
        root = _unpacked(installation, "strongswan6")
    return root if (root / "version").exists() else None


def _command_in(root: Path) -> list[str | Path]:
    """charon looks for its plugins in /usr/lib/ipsec, and needs a newer C library than this system may have."""
    own, mounted = root / "usr/lib/ipsec", 'mount --bind "$0" /usr/lib/ipsec && exec "$@"'
    loader: list[str | Path] = [root / "usr/lib64/ld-linux-x86-64.so.2", "--library-path"]
    return ["sh", "-c", mounted, own, *loader, f"{root}/usr/lib/x86_64-linux-gnu:{own}", own / "charon"]


class Charon(ExitStack):
    """`options` are lines for the charon section of strongswan.conf. `root` is from find_strongswan6."""

    def __init__(
        self,
        installation: Installation,
        namespace: Namespace,
        options: str = "",
        log_level: int = 1,
        root: Path | None = None,
    ) -> None:
        super().__init__()
        self._charon = _command_in(root) if root else [find_program(installation, "usr/lib/ipsec/charon")]
        self._swanctl = find_program(installation, "usr/sbin/swanctl")
        self._namespace = namespace
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="charon-")))
        self._environment = {
            **os.environ,
            "STRONGSWAN_CONF": str(self.folder / "strongswan.conf"),
            "SWANCTL_DIR": str(self.folder),
            "LC_ALL": "C",
        }
        (self.folder / "strongswan.conf").write_text(
            f"charon {{\n load = {PLUGINS}\n plugins {{\n vici {{\n socket = unix://vici\n }}\n }}\n"
            f" filelog {{\n stderr {{\n default = {log_level}\n time_format = %T\n time_add_ms = yes\n }}\n }}\n"
            f"{options}\n}}\n"
            "swanctl {\n load = openssl pem pkcs1 pkcs8 x509 pubkey\n socket = unix://vici\n}\n"
        )
        self.process: subprocess.Popen[str] | None = None
        self.callback(self.kill)

    def start(self) -> None:
        """Each charon gets a /run of its own, for its PID file."""
        private = [program("unshare"), "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /run && exec "$@"', "sh"]
        launch = Launch(self._charon, self._environment)
        process = self.process = start_logged(launch, self.folder, [*self._namespace.wrapper, *private])
        wait_until(lambda: self._listens() or process.poll() is not None, "strongSwan to start")
        if process.returncode is not None:
            raise Failure(f"strongSwan did not start:\n{self.log}")
        self.swanctl("--load-all")

    def _listens(self) -> bool:
        """The socket's file exists a moment before charon listens on it."""
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.folder / "vici")) == 0

    def configure(self, swanctl_conf: str) -> None:
        (self.folder / "swanctl.conf").write_text(swanctl_conf)

    def swanctl(self, *arguments: str) -> str:
        result = subprocess.run(
            [self._swanctl, *arguments],
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        if result.returncode != 0:
            raise Failure(f"swanctl {' '.join(arguments)} failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            stop(self.process)
        self.process = None

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")
