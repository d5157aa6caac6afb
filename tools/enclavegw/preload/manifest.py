"""Reading the Gramine manifest of an unmodified program."""

import hashlib
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enclavegw import Failure, as_failure, one_line, values
from enclavegw.files import decode, read_bytes

SUFFIX = ".manifest"
LIBRARIES = {"soft": "preload.soft.so", "sgx": "preload.sgx.so"}  # by backend
TENANT, MEASUREMENT = "ENCLAVEGW_TENANT", "ENCLAVEGW_MEASUREMENT"


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def name_of(path: Path) -> str:
    """Returns the name by which a site file and the measurements know the program."""
    if path.suffix != SUFFIX:
        raise Failure(f"{path}: expected a name that ends in {SUFFIX}")
    try:
        name = values.program(path.stem)
    except ValueError:
        raise Failure(
            f"{path}: expected up to 64 letters, digits, dashes and underscores before {SUFFIX}"
        ) from None
    if name == "tun":
        raise Failure(f"{path}: the name tun belongs to the client with a TUN device")
    return name


@dataclass(frozen=True)
class Manifest:
    path: Path
    name: str
    digest: bytes  # of the file, which on `soft` is the measurement
    backend: str
    tenant: bytes
    for_gramine: bool  # or it names no library OS, and the program runs on the host's kernel
    program: str
    arguments: list[str] | None  # with the program's name first, or None if the host chooses them
    folder: str
    environment: dict[str, str]
    passed_through: list[str]  # the names of variables that come from the host
    hashes: dict[Path, str]

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        name = name_of(path)
        with as_failure(ValueError):
            content = read_bytes(path)
        try:
            return cls._parse(path.absolute(), name, content)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else one_line(error)
            raise Failure(f"{path} is not a manifest from `enclavegw manifest`: {cause}") from None

    @classmethod
    def _parse(cls, path: Path, name: str, content: bytes) -> "Manifest":
        root = tomllib.loads(decode(content))
        loader = root["loader"]
        variables: dict[str, Any] = loader["env"]
        fixed = {key: one if isinstance(one, str) else one.get("value") for key, one in variables.items()}
        library = Path(fixed["LD_PRELOAD"]).name
        return cls(
            path,
            name,
            hashlib.sha256(content).digest(),
            {file: backend for backend, file in LIBRARIES.items()}[library],
            bytes.fromhex(fixed[TENANT]),
            "entrypoint" in loader,
            str(root["libos"]["entrypoint"]),
            [str(one) for one in loader["argv"]] if "argv" in loader else None,
            str(root["fs"]["start_dir"]),
            {key: str(value) for key, value in fixed.items() if value is not None},
            [key for key, value in fixed.items() if value is None],
            {Path(one["uri"].removeprefix("file:")): one["sha256"] for one in root["sgx"]["trusted_files"]},
        )

    def check(self, backend: str, tenant: bytes, arguments: list[str]) -> None:
        """Raises Failure unless the program can run as the manifest says."""
        if backend != self.backend:
            raise Failure(f"{self.path} is for backend {self.backend}; give --backend {self.backend}")
        if tenant != self.tenant:
            raise Failure(f"{self.path} is for another tenant, with the key {values.spell_public_key(self.tenant)}")
        if arguments and self.arguments is not None:
            raise Failure(f"{self.path} fixes the program's arguments; one written with --any-arguments does not")
        for path, expected in self.hashes.items():
            if file_hash(path) != expected:
                raise Failure(
                    f"{one_line(path)} has changed since {self.path.name} was written; "
                    "write that again, and give the tenant the new measurement"
                )

    def host_environment(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.passed_through if name in os.environ}
