"""The measurements of a build's enclave images, and the file in which a tenant keeps them."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from enclavegw import Failure, values
from enclavegw.installation import BACKENDS, Installation
from enclavegw.preload.manifest import Manifest
from enclavegw.site.table import Table

FORMAT_VERSION = 1
ENCLAVES = ("ike", "esp", "function")  # a build or a file may lack the last
PROGRAMS = "programs/"  # starts the name of a client's image
MAX_MEASUREMENTS = 64  # of one enclave: the manifest must fit in a datagram
SIGSTRUCT = bytes.fromhex("06000000e10000000000010000000000")  # Intel SDM, volume 3: its header
SIGSTRUCT_HASH = 960
BUILD_ID_NOTE = bytes.fromhex("040000001400000003000000") + b"GNU\0"

Measurements = dict[tuple[str, str], list[bytes]]  # by backend and enclave


def _of_image(path: Path, soft: bool) -> bytes:
    """A watch asks at each provisioning, and an image is large. So it is read again only when it has changed."""
    status = path.stat()
    return _read_measurement(path, soft, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=256)
def _read_measurement(path: Path, soft: bool, _revision: tuple[int, int, int]) -> bytes:
    image = path.read_bytes()
    mark = image.find(BUILD_ID_NOTE) if soft else image.rfind(SIGSTRUCT)
    if mark < 0:
        raise Failure(f"{path} is not an enclave image")
    start = mark + (len(BUILD_ID_NOTE) if soft else SIGSTRUCT_HASH)
    return image[start : start + (20 if soft else 32)].ljust(32, b"\0")


def measure(images: Path, backends: Iterable[str] = BACKENDS) -> Measurements:
    """Returns the MRENCLAVE of the usual and the large image, for each backend that is built. On soft, it returns
    the build ID."""
    found = {}
    for backend in backends:
        soft = backend == "soft"
        endings = [".so"] if soft else [".signed.so", ".large.signed.so"]
        for path in sorted(images.glob(f"{PROGRAMS}*.{backend}{endings[0]}")):
            found[backend, PROGRAMS + path.name.partition(".")[0]] = [_of_image(path, soft)]
        for enclave in ENCLAVES:
            paths = [images / f"{enclave}.{backend}{ending}" for ending in endings]
            if paths[0].exists():
                found[backend, enclave] = [_of_image(path, soft) for path in paths]
    return found


def add_manifest(measurements: Measurements, manifest: Manifest) -> None:
    """On sgx, the MRENCLAVE is in the SIGSTRUCT that `gramine-sgx-sign` has written beside the manifest."""
    key, signature = (manifest.backend, PROGRAMS + manifest.name), manifest.path.with_suffix(".sig")
    if key in measurements:
        raise Failure(f"{manifest.path}: another program has the name {manifest.name}")
    if (manifest.backend, "ike") not in measurements:
        raise Failure(f"{manifest.path} is for backend {manifest.backend}, which this build is without")
    if manifest.backend == "sgx" and not signature.exists():
        raise Failure(f"there is no {signature}; gramine-sgx-sign writes it")
    if manifest.backend == "sgx" and signature.stat().st_mtime < manifest.path.stat().st_mtime:
        raise Failure(f"{signature} is older than the manifest; run gramine-sgx-sign again")
    measurements[key] = [_of_image(signature, soft=False) if manifest.backend == "sgx" else manifest.digest]


def to_text(measurements: Measurements) -> str:
    lines = [
        "# Measurements of enclavegw's enclaves: for SGX, of the usual and of the large image.",
        f"version = {FORMAT_VERSION}",
    ]
    for backend in reversed(BACKENDS):
        if (backend, "ike") in measurements:
            lines += ["", f"[{backend}]" + ("" if backend == "sgx" else "  # a simulation, which protects nothing")]
            for enclave in (one for one in ENCLAVES if (backend, one) in measurements):
                lines += [f"{enclave} = [", *(f'  "{one.hex()}",' for one in measurements[backend, enclave]), "]"]
            lines += [
                f'programs.{name.removeprefix(PROGRAMS)} = "{its[0].hex()}"'
                for (whose, name), its in measurements.items()
                if whose == backend and name.startswith(PROGRAMS)
            ]
    return "\n".join(lines) + "\n"


def read_measurements(paths: list[Path]) -> Measurements:
    """Merges the files' measurements. With no file, it measures this machine's build."""
    if not paths:
        try:
            return measure(Installation.find().images)
        except Failure:
            raise Failure(
                "this machine has no build to measure; give --measurements FILE, from `enclavegw measure`"
            ) from None
    found: Measurements = {}
    for path in paths:
        root = Table.read(path)
        root.check_version(FORMAT_VERSION)
        root.allow("version", *(backend.replace("-", "_") for backend in BACKENDS))
        if not any(backend.replace("-", "_") in root for backend in BACKENDS):
            raise Failure(f"{path} has no measurements; `enclavegw measure >FILE` writes them")
        for backend in BACKENDS:
            if (key := backend.replace("-", "_")) in root:
                table = root.table(key)
                table.allow(*ENCLAVES, "programs")
                for enclave in ENCLAVES if "function" in table else ENCLAVES[:-1]:
                    found.setdefault((backend, enclave), []).extend(table.need(enclave, values.digests))
                for name in table.table("programs") if "programs" in table else ():
                    digests = table.table("programs").need(name, values.digests)
                    found.setdefault((backend, PROGRAMS + name), []).extend(digests)
    if any(len(select(found, enclave, BACKENDS)) > MAX_MEASUREMENTS for enclave in ENCLAVES):
        raise Failure(f"expected at most {MAX_MEASUREMENTS} measurements of each enclave")
    return found


def select(measurements: Measurements, enclave: str, backends: Iterable[str]) -> list[bytes]:
    return sorted({one for backend in backends for one in measurements.get((backend, enclave), [])})
