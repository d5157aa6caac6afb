"""Writing the Gramine manifest of an unmodified program."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from enclavegw import Failure, one_line
from enclavegw.preload.manifest import MEASUREMENT, TENANT, file_hash
from enclavegw.processes import program

ALWAYS_READ = (Path("/etc/services"), Path("/etc/protocols"))  # by which programs name ports
PRIVATE_FOLDER = Path("/tmp")
MAX_FILES = 20_000
NOBODY = 65534


@dataclass(frozen=True)
class Request:
    command: Sequence[str]
    any_arguments: bool
    library: Path
    simulated: bool
    tenant: bytes
    readable: Sequence[Path]
    writable: Sequence[Path]
    environment: Mapping[str, str | None]  # None passes the host's value through
    name_servers: Sequence[IPv4Address]


def _quoted(text: object) -> str:
    """A TOML string with no brace, since `gramine-manifest` reads its input as a Jinja template."""
    try:
        quoted = json.dumps(str(text), ensure_ascii=False).encode().decode()
    except UnicodeError:
        raise Failure(f"expected UTF-8, as a manifest is, in {one_line(text)}") from None
    return quoted.replace("{", "\\u007b").replace("\x7f", "\\u007f")


def _list(items: Iterable[str]) -> str:
    return "[\n" + "".join(f"  {one},\n" for one in items) + "]"


def _absolute(path: Path | str) -> Path:
    """Gramine knows a file by the path that the program opens, so links stay as they are."""
    return Path(os.path.abspath(path))


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _files_in(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from (one for one in path.rglob("*") if one.is_file())
    elif path.is_file():
        yield path
    else:
        raise Failure(f"--read: expected a file or a folder at {one_line(path)}")


def _libraries_of(objects: Sequence[Path], search_path: str) -> list[Path]:
    environment = {"LD_LIBRARY_PATH": search_path, "LC_ALL": "C"}
    listing = subprocess.run([program("ldd"), *objects], env=environment, capture_output=True).stdout
    paths = re.findall(rb"^\t(?:.* => )?(/.*) \(0x[0-9a-f]+\)$", listing, re.MULTILINE)
    if len(objects) == 1 and (missing := re.search(rb"^\t(.*) => not found$", listing, re.MULTILINE)):
        raise Failure(f"{objects[0]} needs the library {one_line(os.fsdecode(missing[1]))}, which is not installed")
    return list(dict.fromkeys(_absolute(os.fsdecode(path)) for path in paths))


def _find_program(name: str, search_path: str) -> tuple[Path, list[Path]]:
    """Returns the program and its libraries."""
    path = _absolute(program(name))
    if not _is_elf(path):
        raise Failure(f"{path} is a script; name its interpreter as the program, and give the script with --read")
    libraries = _libraries_of([path], search_path)
    if not any(one.match("x86_64-linux-gnu/libc.so.6") or one.match("*64/libc.so.6") for one in libraries):
        raise Failure(f"{path} is not linked dynamically with glibc for x86-64, so no library can be preloaded")
    if path.stat().st_mode & 0o6000:
        raise Failure(f"{path} is set-user-ID or set-group-ID, so no library can be preloaded")
    return path, libraries


def _variables(request: Request, libraries: Sequence[Path]) -> dict[str, str | None]:
    if re.search(r"[\s:]", str(request.library)):
        raise Failure(f"LD_PRELOAD cannot name {request.library}; install enclavegw at a path without spaces")
    own: dict[str, str | None] = {
        "LD_PRELOAD": str(request.library),
        "LD_LIBRARY_PATH": ":".join(dict.fromkeys(str(one.parent) for one in libraries)),
        TENANT: request.tenant.hex(),
    }
    if request.name_servers:
        own["ENCLAVEGW_NAME_SERVERS"] = ",".join(map(str, request.name_servers))
    if request.simulated:
        own[MEASUREMENT] = None
    for name, value in request.environment.items():
        loads_code = name.startswith("LD_") and (name != "LD_LIBRARY_PATH" or value is None)
        if loads_code or name.startswith("ENCLAVEGW_"):
            raise Failure(f"--env: {name} cannot be given" + (" without a value" if value is None else ""))
    return {"PATH": "/usr/bin:/bin", **request.environment, **own}


def template(request: Request) -> str:
    """Returns a whole manifest but for Gramine's own library OS."""
    if request.any_arguments and request.command[1:]:
        raise Failure("expected arguments for the program, or --any-arguments, and not both")
    search_path = request.environment.get("LD_LIBRARY_PATH") or ""
    entrypoint, libraries = _find_program(request.command[0], search_path)
    readable, writable = ([_absolute(one) for one in paths] for paths in (request.readable, request.writable))
    files = [one for path in readable for one in _files_in(path)]
    if len(files) > MAX_FILES:
        raise Failure(f"--read: expected at most {MAX_FILES:,} files, and found {len(files):,}")
    others = (one for one in files if one != entrypoint and os.access(one, os.X_OK) and ".so" not in one.suffixes)
    if not request.simulated and (other := next(filter(_is_elf, others), None)):
        raise Failure(
            f"--read: {one_line(other)} is a second program, which its host could start without the library"
        )
    libraries += _libraries_of([request.library], "")
    libraries += _libraries_of([entrypoint, *filter(_is_elf, files)], search_path)
    # Gramine looks for the dynamic linker in every folder of libraries.
    folders = {one.parent for one in libraries}
    libraries += sorted({path for one in libraries for folder in folders if (path := folder / one.name).exists()})
    trusted = sorted({entrypoint, request.library, *libraries, *files, *filter(Path.exists, ALWAYS_READ)})
    for path in writable:
        if not path.is_dir():
            raise Failure(f"--write: expected a folder at {one_line(path)}")
    inside = [one for one in writable if any(map(one.is_relative_to, readable))]
    if both := next((one for one in trusted if any(map(one.is_relative_to, writable))), next(iter(inside), None)):
        raise Failure(f"--write would let the host change {one_line(both)}, which is to be measured")

    folder = Path.cwd()
    below = [
        one.relative_to(PRIVATE_FOLDER) for one in (folder, *trusted, *writable) if PRIVATE_FOLDER in one.parents
    ]
    shared = sorted({PRIVATE_FOLDER / one.parts[0] for one in below})
    mounts = [f'{{ type = "tmpfs", path = {_quoted(PRIVATE_FOLDER)} }}']
    mounts += [f"{{ path = {_quoted(one)}, uri = {_quoted(f'file:{one}')} }}" for one in shared]
    hashes = (f'{{ uri = {_quoted(f"file:{one}")}, sha256 = "{file_hash(one)}" }}' for one in trusted)
    lines = [
        "# Written by `enclavegw manifest`. The program's measurement covers this file.",
        f"libos.entrypoint = {_quoted(entrypoint)}",
        "loader.insecure__use_cmdline_argv = true"
        if request.any_arguments
        else f"loader.argv = {_list(map(_quoted, [entrypoint, *request.command[1:]]))}",
        f"loader.uid = {NOBODY}",
        f"loader.gid = {NOBODY}",
        *(
            f"loader.env.{name} = {'{ passthrough = true }' if value is None else _quoted(value)}"
            for name, value in _variables(request, libraries).items()
        ),
        'fs.root.uri = "file:/"',
        f"fs.start_dir = {_quoted(folder)}",
        f"fs.mounts = {_list(mounts)}",
        "sys.enable_sigterm_injection = true",
        'sys.stack.size = "2M"',
        "sys.fds.limit = 4096",
        'sgx.enclave_size = "1G"',
        "sgx.max_threads = 32",
        f"sgx.allowed_files = {_list(_quoted(f'file:{one}/') for one in writable)}",
        f"sgx.trusted_files = {_list(hashes)}",
    ]
    return "\n".join(lines) + "\n"


def has_gramine() -> bool:
    return shutil.which("gramine-manifest") is not None


def with_gramine(text: str) -> bytes:
    """Gramine's tool adds its library OS, and checks the whole."""
    command = [program("gramine-manifest"), "-"]
    result = subprocess.run(command, input=text.encode(), capture_output=True)
    if result.returncode != 0:
        raise Failure(f"gramine-manifest failed: {one_line(result.stderr.decode(errors='replace')[-300:])}")
    return result.stdout
