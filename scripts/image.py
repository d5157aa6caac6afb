"""Makes an OCI image of a gateway for kernel mode, as an archive. It needs neither Docker nor root.

The image has the build, and only those files of this machine's Debian packages that the build needs. Run this with
the system's Python, which is the one that goes into the image."""

import argparse
import compileall
import io
import os
import py_compile
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
USER = 65532
PROGRAMS = (
    "sh",
    "dirname",
    "readlink",
    "setpriv",
    "ip",
    "ss",
    "nft",
    "python3",
)  # the launcher uses the first three
DATA = ("/etc/protocols", "/etc/iproute2", "/usr/share/iproute2", "/usr/lib/os-release")
ENCLAVES = ("esp", "ike", "function")
PYTHON_PACKAGES = ("argcomplete*", "cryptography*", "cffi-*", "_cffi_backend*", "graphviz*")
UNUSED_MODULES = (
    *("__pycache__", "config-3*", "site-packages", "sitecustomize.py", "test", "_test*", "_xx*", "xx*"),
    *("ensurepip", "venv", "distutils", "lib2to3", "idlelib", "tkinter", "_tkinter*", "turtle*", "pydoc_data"),
    *("curses", "_curses*", "readline*", "dbm", "_dbm*", "_gdbm*", "sqlite3", "_sqlite3*", "nis.*", "_codecs_*"),
)
INTEL_PACKAGES = (
    *("libsgx-urts", "libsgx-enclave-common", "libsgx-dcap-ql", "libsgx-dcap-default-qpl", "libsgx-qe3-logic"),
    *("libsgx-pce-logic", "libsgx-ae-qe3", "libsgx-ae-id-enclave", "libsgx-ae-pce"),
)

# Kubernetes gives no ambient capabilities to a user other than root. So the entry point is a copy of setpriv with
# file capabilities, which passes them on. A container still gets only those that its runtime has granted.
CAPABILITIES = {"net_admin": 12, "net_raw": 13}
WITH_CAPABILITIES = "usr/libexec/enclavegw/setpriv"
RAISED = ",".join(f"+{name}" for name in CAPABILITIES)
ENTRY_POINT = (f"/{WITH_CAPABILITIES}", f"--inh-caps={RAISED}", f"--ambient-caps={RAISED}", "--")
VFS_CAP_REVISION_2 = 0x02000000


def output_of(*command: str | Path, check: bool = True) -> str:
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})
    if check and result.returncode:
        sys.exit(f"image: {command[0]} failed:\n{result.stderr}")
    return result.stdout


def program(name: str) -> Path:
    return Path(shutil.which(name, path="/usr/bin:/usr/sbin") or sys.exit(f"image: {name} is not installed"))


class Root:
    """The image's files. Those from this machine keep their paths."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._taken: set[Path] = set()
        for name in ("bin", "sbin", "lib", "lib64"):
            (folder / "usr" / name).mkdir(parents=True)
            (folder / name).symlink_to(f"usr/{name}")

    def place(self, path: str | Path) -> Path:
        inside = self.folder / str(path).lstrip("/")
        inside.parent.mkdir(parents=True, exist_ok=True)
        return inside

    def take(self, path: Path) -> None:
        real = path.resolve()
        path = path.parent.resolve() / path.name
        if real not in self._taken:
            self._taken.add(real)
            if real.is_dir():
                shutil.copytree(real, self.place(real), ignore=shutil.ignore_patterns(*UNUSED_MODULES))
                self._taken.update(real.glob("*.py"))  # many packages own a folder
            else:
                shutil.copy(real, self.place(real))
        if path != real and not self.place(path).is_symlink():
            self.place(path).symlink_to(os.path.relpath(real, path.parent))

    def take_libraries(self) -> None:
        """Adds the shared libraries that the files so far need."""
        files = [one for one in self.folder.rglob("*") if one.is_file() and not one.is_symlink()]
        linked = [one for one in files if (".so" in one.name or os.access(one, os.X_OK))]
        listing = output_of("ldd", *(one for one in linked if ".signed." not in one.name), check=False)
        if missing := set(re.findall(r"(\S+) => not found", listing)):
            sys.exit(f"image: this machine lacks {', '.join(sorted(missing))}")
        for library in set(re.findall(r"(/\S+) \(0x", listing)):
            self.take(Path(library))

    def credit_packages(self) -> None:
        """Adds each package's licence, and its entry for vulnerability scanners."""
        paths = {form for one in map(str, self._taken) for form in (one, one.removeprefix("/usr"))}
        owners = re.findall(r"^(\S+): /", output_of("dpkg-query", "-S", *paths, check=False), re.M)
        for package in set(owners):
            name = package.partition(":")[0]
            self.place(f"var/lib/dpkg/status.d/{name}").write_text(output_of("dpkg-query", "-s", package))
            if (licence := Path("/usr/share/doc", name, "copyright")).exists():
                shutil.copy(licence, self.place(licence))
        self.take(Path("/usr/share/common-licenses"))


def intel_files() -> list[Path]:
    """Returns the files of Intel's runtime and quote library, or none unless all their packages are installed."""
    listings = [output_of("dpkg-query", "-L", package, check=False) for package in INTEL_PACKAGES]
    paths = [Path(line) for listing in listings for line in listing.splitlines() if line.startswith("/")]
    return [one for one in paths if one.is_file() and "/share/" not in str(one)] if all(listings) else []


def add_build(root: Root, build: Path, backends: Iterable[str]) -> None:
    enclaves = [
        path.relative_to(build)
        for name in ENCLAVES
        for backend in backends
        for path in (build / "lib/enclavegw").glob(f"{name}.{backend}.*")
    ]
    for whole in (Path("bin/enclavegw"), *enclaves):  # stripping an enclave would change its measurement
        shutil.copy(build / whole, root.place(f"usr/{whole}"))
    for path in ("bin/miniclick", "bin/ikeagent", "lib/enclavegw.mo"):
        output_of("strip", "--strip-unneeded", "-o", root.place(f"usr/{path}"), build / path)
    root.place("usr/lib/enclavegw/click-path").touch()
    output_of(SOURCE / "scripts/copyright", root.folder)

    (packages,) = (build / "venv/lib").glob("python3*/site-packages")
    wanted = [one for pattern in PYTHON_PACKAGES for one in packages.glob(pattern)]
    for one in (build / "lib/enclavegw/python/enclavegw", *wanted):
        target = root.place(f"usr/lib/enclavegw/python/{one.name}")
        if one.is_dir():
            shutil.copytree(one, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(one, target)


def compile_python(root: Root, standard_library: Path) -> None:
    """The root is read-only, so Python could keep no bytecode. The standard library does without its source."""
    for folder, legacy in ((standard_library, True), (Path("/usr/lib/enclavegw/python"), False)):
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        if not compileall.compile_dir(
            root.place(folder), ddir=folder, quiet=1, legacy=legacy, invalidation_mode=unchecked
        ):
            sys.exit(f"image: cannot compile {folder}")
    for source in list(root.place(standard_library).rglob("*.py")):
        source.unlink()


def fill(root: Root, build: Path) -> list[str]:
    """Returns the backends that the image has."""
    intel = intel_files() if (build / "lib/enclavegw/esp.sgx.signed.so").exists() else []
    backends = ["sgx", "soft"] if intel else ["soft"]
    standard_library = Path(sysconfig.get_path("stdlib"))
    data = [*DATA, *["/etc/ssl/certs/ca-certificates.crt"] * bool(intel)]  # for the PCCS
    for path in (*map(program, PROGRAMS), *filter(Path.exists, map(Path, data)), standard_library, *intel):
        root.take(path)
    add_build(root, build, backends)
    shutil.copy(program("setpriv"), root.place(WITH_CAPABILITIES))
    root.take_libraries()
    root.credit_packages()
    compile_python(root, standard_library)
    root.place("etc/passwd").write_text(f"enclavegw:x:{USER}:{USER}::/run:/bin/sh\n")
    root.place("etc/group").write_text(f"enclavegw:x:{USER}:\n")
    for name in ("run", "tmp", "proc", "sys", "dev"):
        root.place(name).mkdir()
    return backends


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Leaves out the builder's user, umask and clock, so that the same files give the same digest."""
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    if entry.name == WITH_CAPABILITIES:
        permitted = sum(1 << number for number in CAPABILITIES.values())
        value = struct.pack("<5I", VFS_CAP_REVISION_2, permitted, 0, 0, 0)
        entry.pax_headers = {"SCHILY.xattr.security.capability": value.decode("utf-8", "surrogateescape")}
    return entry


def pack(folder: Path, file: io.BufferedIOBase) -> None:
    with tarfile.open(fileobj=file, mode="w") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=anonymous)


def write_image(root: Root, tag: str, settings: Iterable[str], out: Path) -> None:
    """`settings` are options for `umoci config`."""
    with tempfile.TemporaryDirectory() as work:
        layer, layout, epoch = Path(work, "layer.tar"), Path(work, "layout"), "1970-01-01T00:00:00Z"
        with layer.open("wb") as file:
            pack(root.folder, file)
        image = f"--image={layout}:{tag}"
        output_of("umoci", "init", f"--layout={layout}")
        output_of("umoci", "new", image)
        output_of("umoci", "raw", "add-layer", image, f"--history.created={epoch}", layer)
        output_of("umoci", "config", image, "--no-history", f"--created={epoch}", *settings)
        output_of("umoci", "gc", f"--layout={layout}")
        with out.open("wb") as file:
            pack(layout, file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with bin/, lib/ and venv/")
    parser.add_argument("out", type=Path, help="the archive to write")
    parser.add_argument("--tag", help="default: the version")
    arguments = parser.parse_args()
    version = output_of(arguments.build / "bin/enclavegw", "--version").split()[1]
    tag = arguments.tag or version
    settings = [
        f"--config.user={USER}:{USER}",
        "--config.env=PATH=/usr/bin:/usr/sbin",
        *(f"--config.entrypoint={word}" for word in ENTRY_POINT),
        *(f"--config.cmd={word}" for word in ("enclavegw", "--help")),
        "--config.label=org.opencontainers.image.title=enclavegw",
        f"--config.label=org.opencontainers.image.version={version}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        backends = fill(root := Root(Path(folder)), arguments.build)
        write_image(root, tag, settings, arguments.out)
    print(
        f"{arguments.out}: tag {tag}, {arguments.out.stat().st_size / 1e6:.0f} MB, backends: {' '.join(backends)}"
    )
    if "sgx" not in backends:
        print("The backend sgx needs a build with the SGX SDK, and Intel's packages: see docs/kubernetes.md")


if __name__ == "__main__":
    main()
