"""The element names, addresses and title of a chain's stage, which tenant and operator must derive alike."""

import hashlib
import re
from ipaddress import IPv4Address

from enclavegw.site.model import Stage
from enclavegw.wire import limits
from enclavegw.wire.policy import CHAIN_ENDS_ADDRESS

LARGE_WEIGHT = 8
ENDS_ADDRESS = IPv4Address(CHAIN_ENDS_ADDRESS.high >> 32)  # EnclaveESP's


def _stem(stage: Stage) -> str:
    """A new kind or capacity needs a new enclave, so both are part of the name."""
    size = "" if stage.capacity == limits.USUAL_ENTRIES else f"_of_{stage.capacity}"
    return stage.kind + "_" + re.sub(r"\W", "_", stage.name) + size


def elements(stage: Stage) -> list[str]:
    return [f"{_stem(stage)}_{number}" for number in range(1, stage.instances + 1)]


def address(stage: Stage) -> IPv4Address:
    """Returns the first instance's address. The other instances have the next addresses."""
    block = int.from_bytes(hashlib.sha256(_stem(stage).encode()).digest()[:4]) % (2**21 - 1) + 1
    return IPv4Address(127 << 24 | block << 3)


def title(stage: Stage, gateway: object) -> str:
    return f"{stage.kind} {stage.name}@{gateway}"


def weight(stage: Stage) -> int:
    """Returns how much the stage counts towards max_functions."""
    return stage.instances * (LARGE_WEIGHT if stage.capacity > limits.USUAL_ENTRIES else 1)
