"""The file that an administrator publishes for an application's clients.

After its label and its 16-bit format come the tenant's key, a wire.client.Configuration, and a signed rule set for
each stage. The configuration's plan is a PublishedPlan, and then the SHA-256 of each rule set."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from enclavegw import one_line, rules
from enclavegw.site.model import Stage
from enclavegw.wire import client as wire
from enclavegw.wire.channel import MANIFEST_LABEL, Digest, Manifest, PublicKey
from enclavegw.wire.codec import U16, Malformed, Reader, encode
from enclavegw.wire.policy import ConfigurationDeadline

LABEL, FORMAT = b"enclavegw client configuration\n", 1
MAX_BYTES = 49 << 20


class PublishedPlan(NamedTuple):
    """The enclave reads only `plan`. The rest is for the tools."""

    plan: wire.Plan
    deadlines: Sequence[ConfigurationDeadline]
    content_digest: Digest  # of all that a new version could change


def title_of(application: str, gateway: object) -> str:
    return f"{application}@{gateway}"


@dataclass(frozen=True)
class PublishedConfiguration:
    title: str
    version: int
    deadlines: Sequence[ConfigurationDeadline]
    content_digest: bytes
    rule_sets: dict[Stage, bytes]  # in the chain's order
    for_enclave: bytes


def _verified(reader: Reader, tenant: bytes) -> wire.Configuration:
    if reader.get(U16) != FORMAT:
        raise ValueError(f"expected format {FORMAT}; it is from a later release")
    if reader.get(PublicKey) != tenant:
        raise ValueError("it is signed by another key than the tenant's")
    signed = reader.get(wire.Configuration)
    content, signature = signed.manifest
    try:
        Ed25519PublicKey.from_public_bytes(tenant).verify(signature, MANIFEST_LABEL + content)
    except InvalidSignature:
        raise ValueError("the tenant's signature does not cover it") from None
    return signed


def _stage(planned: wire.PlannedStage) -> Stage:
    kind = planned.title.partition(" ")[0]
    if not re.fullmatch(r"\w[\w.-]{0,63}", planned.name, re.ASCII) or kind not in rules.CHAINED:
        raise ValueError(f"it has a stage that this release cannot run: {one_line(planned.title)}")
    return Stage(planned.name, kind, 1, planned.capacity)


def read(content: bytes, tenant: bytes, title: str) -> PublishedConfiguration:
    """Raises ValueError. The enclaves check the signature again, since this machine is not trusted."""
    if not content.startswith(LABEL):
        raise ValueError("it is not a signed configuration")
    try:
        signed = _verified(reader := Reader(content.removeprefix(LABEL)), tenant)
        manifest = Reader(signed.manifest.content).get(Manifest)
        if manifest.gateway != title:
            raise ValueError(f"it is for {one_line(manifest.gateway)}, not for {title}")
        if hashlib.sha256(signed.plan).digest() != manifest.rules:
            raise ValueError("the tenant's signature does not cover it")
        plan, deadlines, content_digest = (digests := Reader(signed.plan)).get(PublishedPlan)
        rule_sets = {_stage(planned): reader.get(bytes) for planned in plan.stages}
        if reader.rest or any(hashlib.sha256(one).digest() != digests.get(Digest) for one in rule_sets.values()):
            raise ValueError("the tenant's signature does not cover its rules")
    except Malformed:
        raise ValueError("it is cut short") from None
    return PublishedConfiguration(title, manifest.serial, deadlines, content_digest, rule_sets, encode(signed))
