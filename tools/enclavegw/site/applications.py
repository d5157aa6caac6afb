"""Reads the [application.NAME] and [clients] tables."""

import re
from collections.abc import Collection
from functools import partial
from ipaddress import IPv4Interface
from pathlib import Path

from enclavegw import values
from enclavegw.site import credentials, functions, schema
from enclavegw.site.model import Application, Clients
from enclavegw.site.network import Network, called_address
from enclavegw.site.table import Table
from enclavegw.wire import limits

MAX_APPLICATION_MEASUREMENTS = 64


def set_name(application: str) -> str:
    return "app_" + re.sub(r"\W", "_", application)


def _tokens(folder: Path, file_names: list[str]) -> dict[str, bytes]:
    """Returns the tokens by their files' names. A folder stands for the *.token files in it."""
    tokens: dict[str, bytes] = {}
    names: dict[bytes, str] = {}
    for given in (folder / name for name in file_names):
        within = (one for one in given.glob("[!.]*") if one.suffix.lower() == ".token")
        for path in sorted(within) if given.is_dir() else [given]:
            if path.stem in tokens:
                raise ValueError(f"two files are named {path.stem}")
            if len(tokens) == limits.CLIENTS:
                raise ValueError(f"expected at most {limits.CLIENTS} tokens")
            if not path.exists():
                raise ValueError(f"there is no {path.name!r}; to admit nobody, write token_file = []")
            tokens[path.stem] = credentials.read_shared_key(path)
            if (first := names.setdefault(tokens[path.stem], path.name)) != path.name:
                raise ValueError(
                    f"{first!r} and {path.name!r} have the same token, so withdrawing one ends nothing"
                )
            if credentials.guessable(tokens[path.stem]):
                raise ValueError(f"{path.name} could be guessed; `enclavegw keygen --psk FILE` makes a good one")
    return tokens


def _read_tokens(table: Table) -> dict[str, bytes] | None:
    return table.load("token_file", partial(_tokens, table.path.parent)) if "token_file" in table else None


def _application(
    name: str, table: Table, inside: IPv4Interface | None, known: Collection[str], tokens: bool
) -> Application:
    if "program" not in table and "measurements" not in table:
        table.fail(None, 'expected a program, such as "httpd", or "tun" for unmodified ones; or measurements')
    has_link = inside is not None and inside.network.num_addresses > 1
    if not has_link and "reaches" not in table:
        table.fail("reaches", "it is needed, since the tenant's inside has no address with a prefix length")
    if "arguments" in table and "tun" in table["program"]:
        table.fail("arguments", "tun takes none")
    one = table.build(
        Application,
        name=name,
        programs=table["program"],
        reaches=table.get("reaches", inside and (values.Subnet(inside.network),)),
        tokens=_read_tokens(table) if tokens else {},
        lease=round(table["lease"]),
        chain=functions.read_chain(table, "relay", known),
    )
    if one.admit_anyone and "token_file" in table:
        table.fail("admit_anyone", "expected this or token_file, and not both")
    if len(one.measurements) > MAX_APPLICATION_MEASUREMENTS:
        table.fail("measurements", f"expected at most {MAX_APPLICATION_MEASUREMENTS}")
    if inside and one.subnet.overlaps(inside.network):
        table.fail("subnet", f"it overlaps the inside's {inside.network}; expected one of its own")
    return one


def _compare(table: Table, one: Application, other: Application) -> None:
    if one.subnet.overlaps(other.subnet):
        table.fail("subnet", f"it overlaps that of application {other.name}, so an address would name neither")
    if set_name(one.name).lower() == set_name(other.name).lower():
        table.fail(None, f"its name is too like that of application {other.name}")
    if not {*one.programs, *one.measurements}.isdisjoint({*other.programs, *other.measurements}):
        if one.tokens is None or other.tokens is None:
            table.fail(None, f"application {other.name} has the same program, so each needs a token_file")
        if not set(one.tokens.values()).isdisjoint(other.tokens.values()):
            table.fail("token_file", f"application {other.name} has the same program and one of these tokens")


def read_clients(root: Table, network: Network, tokens: bool = True) -> Clients:
    """Reads no function's rules. Without `tokens`, it reads no token file either, and each application gets no
    tokens."""
    known = functions.read_stages(root)
    found: list[Application] = []
    for name, table in root.named(schema.APPLICATION):
        one = _application(name, table, network.inside_address, known, tokens)
        if any(address in one.subnet for address in network.listen):
            table.fail("subnet", "it has the gateway's outside address")
        for other in found:
            _compare(table, one, other)
        found.append(one)

    table = root.table("clients", required=False).declared(schema.CLIENTS)
    gateway = table.get("gateway", called_address(network, version=4))
    if found and gateway is None:
        table.fail("gateway", "it is needed, since clients need IPv4 and the tenant has no such outside address")
    return table.build(Clients, applications=tuple(found), gateway=gateway, folder=root.path.parent / "published")
