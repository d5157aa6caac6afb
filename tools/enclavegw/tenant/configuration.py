"""The file that an administrator publishes for an application's clients.

After its label and its 16-bit format come the tenant's key, the Configuration of enclaves/wire/client_ecalls.hh,
and a signed rule set for each stage. In the plan, the Plan is followed by the deadlines, a digest by which to tell
whether anything has changed, and the SHA-256 of each rule set."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from enclavegw import Failure, one_line, rules
from enclavegw.site.model import Stage
from enclavegw.tenant import manifest
from enclavegw.tenant.record import Reader, counted, integer, listed

LABEL, FORMAT = b"enclavegw client configuration\n", 1
MOST_BYTES = 49 << 20

Deadline = tuple[int, int]  # a version, and the time from which any older one is blocked


def title_of(application: str, gateway: object) -> str:
    return f"{application}@{gateway}"


def encode_deadlines(deadlines: Sequence[Deadline]) -> bytes:
    return listed([integer(version, 8) + integer(time, 8) for version, time in deadlines])


@dataclass(frozen=True)
class Configuration:
    title: str
    version: int
    deadlines: tuple[Deadline, ...]
    essence: bytes
    rule_sets: dict[Stage, bytes]  # in the chain's order
    for_enclave: bytes


def _verified(content: bytes, tenant: bytes) -> tuple[Reader, bytes, bytes, bytes]:
    """The rest of the file, the manifest, the plan, and those two as the enclave takes them."""
    reader = Reader(content.removeprefix(LABEL))
    if not content.startswith(LABEL):
        raise ValueError("it is not a signed configuration")
    if reader.integer(2) != FORMAT:
        raise ValueError(f"expected format {FORMAT}; it is from a later release")
    if reader.take(32) != tenant:
        raise ValueError("it is signed by another key than the tenant's")
    signed, signature, plan = reader.counted(), reader.take(64), reader.counted()
    try:
        Ed25519PublicKey.from_public_bytes(tenant).verify(signature, manifest.LABEL + signed)
    except InvalidSignature:
        raise ValueError("the tenant's signature does not cover it") from None
    return reader, signed, plan, counted(signed) + signature + counted(plan)


def _read_stage(plan: Reader) -> Stage:
    name, title, capacity = plan.counted().decode(), plan.counted().decode(), plan.integer(4)
    plan.take(24)  # its address, which follows from those
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII) or title.partition(" ")[0] not in rules.CHAINED:
        raise ValueError(f"it has a stage that this release cannot run: {one_line(title)}")
    return Stage(name, title.partition(" ")[0], 1, capacity)


def read(content: bytes, tenant: bytes, title: str) -> Configuration:
    """Raises ValueError. The enclaves check it again, since this machine is not trusted."""
    try:
        rest, signed, plan_bytes, for_enclave = _verified(content, tenant)
        version, name, digest = manifest.read_heading(signed)
        if name != title:
            raise ValueError(f"it is for {one_line(name)}, not for {title}")
        if hashlib.sha256(plan_bytes).digest() != digest:
            raise ValueError("the tenant's signature does not cover it")
        plan = Reader(plan_bytes)
        stages = [_read_stage(plan) for _ in range(plan.integer(4))]
        plan.take(1)
        deadlines = tuple((plan.integer(8), plan.integer(8)) for _ in range(plan.integer(4)))
        essence, rule_sets = plan.take(32), {stage: rest.counted() for stage in stages}
        if rest.rest or any(hashlib.sha256(one).digest() != plan.take(32) for one in rule_sets.values()):
            raise ValueError("the tenant's signature does not cover its rules")
    except Failure:
        raise ValueError("it is cut short") from None
    return Configuration(title, version, deadlines, essence, rule_sets, for_enclave)
