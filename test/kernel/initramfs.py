"""The guest's whole file system. Debian's cloud kernel has no 9P, with which to share the host's."""

import re
import shutil
import subprocess
from pathlib import Path

from enclavegw.processes import program
from enclavegw_lab.charon import find_program

PLUGINS = "random nonce openssl hmac kdf kernel-netlink socket-default vici"
DRIVERS = ("virtio_pci", "virtio_net", "virtio_console", "xfrm_user", "esp4", "xfrm_interface")


def _output(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120, **options).stdout


def _programs(installation):
    """By their paths in the guest."""
    libreswan = installation.prefix / "guest/libreswan"
    opened_at_run_time = [
        *(f"usr/lib/ipsec/plugins/libstrongswan-{name}.so" for name in PLUGINS.split()),
        *(f"usr/lib/x86_64-linux-gnu/{name}" for name in ("libsoftokn3.so", "libfreeblpriv3.so", "libgcc_s.so.1")),
    ]
    return {
        "bin/busybox": program("busybox"),
        "bin/ip": program("ip"),  # BusyBox's lacks xfrm
        "usr/bin/certutil": program("certutil"),
        "usr/sbin/charon": find_program(installation, "usr/lib/ipsec/charon"),
        **{path: find_program(installation, path) for path in ("usr/sbin/swanctl", *opened_at_run_time)},
        **{
            path: libreswan / path
            for path in (f"usr/libexec/ipsec/{name}" for name in ("pluto", "whack", "addconn"))
        },
    }


def _modules(linux):
    """The drivers and all the ciphers, which the kernel loads as SAs name them, and what those depend on."""
    (folder,) = linux.glob("lib/modules/*")
    paths = [folder / "modules.dep", folder / "modules.alias"]
    for line in paths[0].read_text().splitlines():
        module, *needed = line.replace(":", "").split()
        if module.startswith("kernel/crypto/") or Path(module).stem in DRIVERS:
            paths += [folder / path for path in (module, *needed)]
    return {path.relative_to(linux): path for path in paths}


def build(installation, folder):
    programs = _programs(installation)
    libraries = {path[1:]: path for path in re.findall(r"\s(/\S+) \(0x", _output("ldd", *programs.values()))}
    files = programs | libraries | _modules(installation.prefix / "guest/linux")
    root, archive = folder / "root", folder / "initramfs"
    for path, source in (files | {"init": Path(__file__).with_name("init")}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / path)
    names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    _output(program("cpio"), "--create", "--format=newc", "--owner=0:0", "-O", archive, input=names, cwd=root)
    shutil.rmtree(root)
    return archive
