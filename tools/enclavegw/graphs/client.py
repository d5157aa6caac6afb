"""A client's graph, and the pieces that an endpoint's shares with it."""

import re
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address

from enclavegw import rules
from enclavegw.graphs import fill
from enclavegw.site import stages
from enclavegw.site.model import Stage

TUN = "tun"
HEADING = """\
// An attested client, written by `enclavegw client`. It holds no secret.
// Its stages are swapped in once it has its configuration.

require(package "enclavegw");

"""


def quoted(text: str) -> str:
    """Quotes any text as a single Click argument."""
    plain = re.fullmatch(r"[\w./:=?&@+ -]*", text, re.ASCII)
    return f'"{text}"' if plain else f'"\\<{text.encode(errors="surrogateescape").hex()}>"'


def program_arguments(arguments: Sequence[str], listener: int | None = None) -> str:
    """A program with the preloaded library has its arguments already, and calls at the listener."""
    if listener is not None:
        return f", LISTENER {listener}"
    return "".join(f", ARGUMENT {quoted(one)}" for one in arguments)


def element_of(stage: Stage) -> str:
    return stages.elements(stage)[0]


def rules_file(stage: Stage) -> str:
    return f"{element_of(stage)}.rules"


def body(
    gateway: IPv4Address,
    program: str,
    arguments: Sequence[str],
    chain: Iterable[Stage],
    listener: int | None = None,
) -> str:
    routes, lines = ["0.0.0.0/0 0", f"{stages.ENDS_ADDRESS}/32 1"], []
    for stage in chain:
        declaration = f"{rules.KINDS[stage.kind][0]}({rules_file(stage)}, CAPACITY {stage.capacity})"
        lines.append(f"hops[{len(routes)}] -> {element_of(stage)} :: {declaration} -> hops;")
        routes.append(f"{stages.address(stage)}/32 {len(routes)}")
    return fill(
        "client",
        gateway=gateway,
        program=quoted(program),
        arguments=program_arguments(arguments, listener),
        routes=", ".join(routes),
        stages="\n".join(lines),
    )


def graph(
    gateway: IPv4Address,
    program: str,
    arguments: Sequence[str],
    chain: Iterable[Stage],
    device: str,
    listener: int | None = None,
) -> str:
    tun = (
        f"\n// The plaintext side.\nclient[1] -> tun :: TUNDevice({device}) -> [1] client;\n"
        if program == TUN
        else ""
    )
    return HEADING + body(gateway, program, arguments, chain, listener) + tun
