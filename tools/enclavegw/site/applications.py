"""Reads a site file's applications, and what it says of their clients."""

import re
from collections.abc import Collection
from functools import partial
from ipaddress import IPv4Network
from pathlib import Path

from enclavegw.devices import Side
from enclavegw.site import credentials, functions, values
from enclavegw.site.host import MOST_CLIENTS
from enclavegw.site.model import Application, Clients
from enclavegw.site.table import Table

MOST_APPLICATIONS, MOST_MEASUREMENTS = 32, 64
ADMISSION_PORT = 7600
KEYS = (
    *("program", "measurements", "subnet", "reaches", "token_file", "admit_anyone", "lease"),
    *("integrity_only", "chain", "grace", "encrypt_rules", "inspect_once"),
)


def set_name(application: str) -> str:
    return "app_" + re.sub(r"\W", "_", application)


def _subnet(value: object) -> IPv4Network:
    first, *others = values.subnets(value)
    network = first.network
    if others or first.protocol or not 8 <= network.prefixlen <= 30:
        raise ValueError("expected one subnet, from /8 to /30, such as 10.8.1.0/24")
    if network.is_loopback or network.is_multicast or network.is_reserved or not int(network[0]) >> 24:
        raise ValueError("expected addresses that hosts can have")
    return network


def _client_ids(value: object) -> tuple[bytes, ...]:
    words = [word.lower().removeprefix("0x") for word in (values.words(value) if value != [] else [])]
    if not all(re.fullmatch(r"[0-9a-f]{16}", word) for word in words):
        raise ValueError("expected 16 hex digits for each client, as `enclavegw status` shows it")
    return tuple(map(bytes.fromhex, words))


def _tokens(folder: Path, value: object) -> dict[str, bytes]:
    """By their files' names. A folder stands for the *.token in it."""
    tokens: dict[str, bytes] = {}
    names: dict[bytes, str] = {}
    for given in (folder / name for name in (values.texts(value) if value != [] else [])):
        within = (one for one in given.glob("[!.]*") if one.suffix.lower() == ".token")
        for path in sorted(within) if given.is_dir() else [given]:
            if path.stem in tokens:
                raise ValueError(f"two files are named {path.stem}")
            if len(tokens) == MOST_CLIENTS:
                raise ValueError(f"expected at most {MOST_CLIENTS} tokens")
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


def _application(name: str, table: Table, inside: Side, known: Collection[str], tokens: bool) -> Application:
    table.allow(*KEYS)
    if "program" not in table and "measurements" not in table:
        table.fail(None, 'expected a program, such as "httpd", or "tun" for unmodified ones; or measurements')
    one = Application(
        name=name,
        programs=table.get("program", lambda value: tuple(map(values.program, values.words(value))), ()),
        measurements=tuple(table.get("measurements", values.digests, [])),
        subnet=table.need("subnet", _subnet),
        reaches=table.get("reaches", values.subnets, (values.Subnet(inside.address.network),)),
        tokens=table.get("token_file", partial(_tokens, table.path.parent), None) if tokens else {},
        admit_anyone=table.get("admit_anyone", values.flag, False),
        lease=round(table.get("lease", partial(values.seconds, least=2), 600)),
        integrity_only=table.get("integrity_only", values.flag, False),
        chain=functions.read_chain(table, "relay", known),
        grace=table.get("grace", partial(values.seconds, least=0), 300),
        encrypt_rules=table.get("encrypt_rules", values.flag, True),
        inspect_once=table.get("inspect_once", values.flag, False),
    )
    if one.admit_anyone and "token_file" in table:
        table.fail("admit_anyone", "expected this or token_file, and not both")
    if len(one.measurements) > MOST_MEASUREMENTS:
        table.fail("measurements", f"expected at most {MOST_MEASUREMENTS}")
    if one.subnet.overlaps(inside.address.network):
        table.fail("subnet", f"it overlaps the inside's {inside.address.network}; expected one of its own")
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


def read_clients(root: Table, outside: Side, inside: Side, tokens: bool = True) -> Clients:
    """Without their functions' rules; and perhaps without any token, as if all had been withdrawn."""
    known = functions.read_stages(root)
    found: list[Application] = []
    for name, table in root.named("application", MOST_APPLICATIONS):
        one = _application(name, table, inside, known, tokens)
        if outside.address.ip in one.subnet:
            table.fail("subnet", "it has the gateway's outside address")
        for other in found:
            _compare(table, one, other)
        found.append(one)

    table = root.table("clients") if "clients" in root else Table(root.path, "", ("clients",), {})
    table.allow("admission", "gateway", "revoked")
    return Clients(
        tuple(found),
        table.get("admission", partial(values.port, usual=ADMISSION_PORT), None),
        table.get("gateway", values.address, outside.address.ip),
        table.get("revoked", _client_ids, ()),
        root.path.parent / "published",
    )
