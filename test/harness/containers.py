"""Debian machines with systemd as PID 1. Each is a systemd-nspawn container in a lab's network namespace."""

import os
import shlex
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from enclavegw.processes import TIED_TO_PARENT, wait_until

# systemd-nspawn gets a /run and a cgroup tree of its own, so that it leaves nothing in the host's.
# DPDK does not start without a folder /sys/module.
BOOT = """
mount -t tmpfs tmpfs /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work" root
exec systemd-nspawn --directory root --bind-ro "$2:/packages" --tmpfs /sys/module \
    --private-network --network-namespace-path /proc/self/ns/net --capability CAP_IPC_LOCK \
    --register no --keep-unit --link-journal no --console pipe --boot
"""


def bootstrap(root, packages):
    """Makes a minimal Debian 12. The packages, files or names, are only downloaded with what they depend on."""
    download = 'APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get install --yes --download-only'
    hooks = [f"--customize-hook={download} {shlex.quote(str(package))}" for package in packages]
    options = ["--variant=apt", "--include=systemd-sysv,dbus,python3", "--dpkgopt=force-unsafe-io"]
    command = ["unshare", "--mount", "mmdebstrap", *options, *hooks, "--skip=cleanup/apt", "bookworm", root]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1800)
    assert result.returncode == 0, result.stderr


def own_cgroup():
    mount = subprocess.check_output(["findmnt", "-fn", "--types", "cgroup2", "--output", "TARGET"], text=True)
    return Path(mount.strip() + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


class Container(ExitStack):
    """Its changes to `base` go to an overlay, which lasts until it is closed. It sees `packages` as /packages."""

    def __init__(self, base, packages):
        super().__init__()
        self._base, self._packages = base, packages
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="container-")))
        for name in ("upper", "work", "root"):
            (self._folder / name).mkdir()
        self._cgroup = own_cgroup() / f"enclavegw-{self._folder.name}"
        self._process = None
        self.callback(self._kill)

    def boot(self, namespace):
        self._cgroup.mkdir()
        join = ["sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', self._cgroup]
        private = ["unshare", "--mount", "--cgroup", "--pid", "--kill-child", "--mount-proc"]
        command = [*namespace.wrapper, *TIED_TO_PARENT, *join, *private, "sh", "-ec", BOOT, "sh"]
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [*command, self._base, self._packages],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(self._answers, "systemd to start", timeout=120)
        self.run("systemctl is-system-running --wait || { systemctl --failed; false; }")

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(FileNotFoundError, IndexError):
            self._init = (self._cgroup / "payload/init.scope/cgroup.procs").read_text().split()[0]
            return os.path.exists(f"/proc/{self._init}/root/run/dbus/system_bus_socket")
        return False

    def power_off(self):
        self.attempt("systemctl poweroff")
        self._process.wait(120)
        self._kill()

    def _kill(self):
        if self._process is not None:
            (self._cgroup / "cgroup.kill").write_text("1")
            self._process.wait()
            self._process = None
            wait_until(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text(), "the container's end")
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    def attempt(self, script):
        """Runs a shell script as root, in /root. The result's `stdout` has both of its outputs."""
        command = ["nsenter", f"--target={self._init}", "--all", "systemd-run", "--quiet", "--wait", "--pipe"]
        return subprocess.run(
            [*command, "--collect", "--working-directory=/root", "sh", "-e"],
            input=f"{{\n{script}\n}} </dev/null",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )

    def run(self, script):
        result = self.attempt(script)
        assert result.returncode == 0, f"{script}\n{result.stdout}"
        return result.stdout

    def write(self, path, text):
        self.run(f"printf %s {shlex.quote(text)} >{path}")

    def install(self, package):
        """Returns apt's output, once dpkg finds nothing amiss."""
        apt = "DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends -o Dpkg::Use-Pty=0"
        output = self.run(f"{apt} /packages/{package}.deb")
        assert self.run("dpkg --audit; dpkg --verify enclavegw") == ""
        return output

    def unit(self, name, key):
        return self.run(f"systemctl show --value --property {key} {name}").strip()
