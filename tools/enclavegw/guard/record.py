"""What one guard covers, and the file in the state folder from which it can be raised again."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, ip_address, ip_interface, ip_network
from pathlib import Path
from typing import Any, NamedTuple

from enclavegw import Failure
from enclavegw.guard.interfaces import checked_name
from enclavegw.guard.subnets import Pair
from enclavegw.values import IPAddress, IPInterface, IPNetwork

VERSION = 1
SYSTEM_FOLDER = Path("/var/lib/enclavegw")
NO_NETWORK = IPv4Network("0.0.0.0/32")


class Flow(NamedTuple):
    """Packets between this machine and one port of another, which stay outside the tunnel."""

    protocol: str
    peer: IPAddress
    peer_port: int
    own_port: int = 0  # any


@dataclass(frozen=True)
class GatewayRecord:
    """The record of a gateway in port mode, or of one of its tenants."""

    pairs: frozenset[Pair] = frozenset()
    local: frozenset[IPNetwork] = frozenset()  # what the graph sends to the inside, even within a remote subnet
    inside: IPv4Network = NO_NETWORK
    inside_address: IPv4Address = NO_NETWORK.network_address
    tenant: bool = False  # if so, only traffic on `links` is affected
    links: frozenset[str] = frozenset()  # the kernel's interfaces that get the inside's frames
    carriers: frozenset[str] = frozenset()  # interfaces on which kernel and gateway exchange plaintext
    outside_links: frozenset[str] = frozenset()
    outside_addresses: frozenset[IPv4Address] = frozenset()
    ports: frozenset[int] = frozenset()  # for logins and provisioning
    bridges: frozenset[str] = frozenset()
    route: str = ""  # from the kernel to the gateway, as `ip route` takes it

    def __bool__(self) -> bool:
        return bool(self.pairs)


@dataclass(frozen=True)
class EndpointRecord:
    """The record of an endpoint or of a TUN client."""

    remote: frozenset[IPv4Network] = frozenset()
    local: frozenset[IPv4Network] = frozenset()  # the networks that this machine is on
    ssh_ports: frozenset[int] = frozenset()
    provisioning_ports: frozenset[int] = frozenset()
    admission: str = ""  # the name that a client looked up
    servers: frozenset[Flow] = frozenset()  # its admission service and its gateway
    bridges: frozenset[str] = frozenset()
    logins: frozenset[Flow] = frozenset()  # connections that were open before the guard
    route: str = ""  # into the TUN device

    def __bool__(self) -> bool:
        return bool(self.remote)


@dataclass(frozen=True)
class KernelRecord:
    """The record of a gateway in kernel mode, or of one of its tenants."""

    device: str = ""
    link: str = ""  # a tenant's own interface, which is then all that the guard affects
    pairs: frozenset[Pair] = frozenset()
    route_based_pairs: frozenset[Pair] = frozenset()  # these are only kept from other interfaces, and not routed
    local: frozenset[IPNetwork] = frozenset()  # what is on this side, even within a remote subnet
    attached: frozenset[IPNetwork] = frozenset()  # the networks that this machine is on
    inside_networks: frozenset[IPNetwork] = frozenset()  # local, and last seen behind an interface of their own
    outside_links: frozenset[str] = frozenset()  # the interfaces of the default routes
    links: frozenset[str] = frozenset()  # those of the tenants that have their own
    ssh_ports: frozenset[int] = frozenset()
    open_ports: frozenset[int] = frozenset()  # that any address may reach from outside the tunnels
    logins: frozenset[Flow] = frozenset()
    bridges: frozenset[str] = frozenset()
    usable_versions: frozenset[int] = frozenset()  # the IP versions that can be routed into the device now
    addresses: tuple[tuple[IPAddress, bool], ...] = ()  # ours; True if its interface has the default route
    link_routes: tuple[tuple[int, str], ...] = ()  # each with its IP version, as `ip route` takes it
    zone: int = 0  # of the connection tracker

    def __bool__(self) -> bool:
        return bool(self.pairs or self.route_based_pairs or self.link)


@dataclass(frozen=True)
class MachineRecord:
    """What a gateway in kernel mode has changed on its machine, so that `release` can undo it."""

    devices: frozenset[str] = frozenset()
    route_based: frozenset[str] = frozenset()  # those of the devices into which others route
    device_addresses: frozenset[tuple[str, IPInterface]] = frozenset()
    links: frozenset[str] = frozenset()  # the tenants' own interfaces
    forwarding: frozenset[str] = frozenset()  # the interfaces on which it has turned on IPv4's
    ipv6_forwarding: bool = False
    bridges: frozenset[str] = frozenset()
    default_routes: tuple[tuple[int, str], ...] = ()  # outside the tunnels; as `link_routes`

    def __bool__(self) -> bool:
        return bool(self.devices or self.forwarding or self.ipv6_forwarding)


Record = GatewayRecord | EndpointRecord | KernelRecord | MachineRecord
KINDS: dict[str, type[Record]] = {
    "gateway": GatewayRecord,
    "endpoint": EndpointRecord,
    "kernel": KernelRecord,
    "machine": MachineRecord,
}

# These hold only while the process runs.
NOT_STORED = ("route", "usable_versions", "addresses", "link_routes", "zone", "default_routes")


@lru_cache(maxsize=256)
def _network(text: str) -> IPNetwork:
    return ip_network(text)


def _device_address(text: str) -> tuple[str, IPInterface]:
    name, address = text.split()
    return checked_name(name), ip_interface(address)


def _pair(text: str) -> Pair:
    local, remote = text.split()
    return _network(local), _network(remote)


def _port(text: str) -> int:
    if not 0 <= int(text) < 65536:
        raise ValueError(text)
    return int(text)


def _flow(text: str) -> Flow:
    protocol, peer, peer_port, own_port = text.split()
    if protocol not in ("tcp", "udp"):
        raise ValueError(text)
    return Flow(protocol, ip_address(peer), _port(peer_port), _port(own_port))


# Whatever reaches nft or ip from a file has been through one of these.
PARSERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("pairs", "route_based_pairs"), _pair),
    **dict.fromkeys(("device", "link"), lambda text: text and checked_name(text)),
    "device_addresses": _device_address,
    **dict.fromkeys(("outside_addresses", "inside_address"), IPv4Address),
    **dict.fromkeys(("tenant", "ipv6_forwarding"), {"True": True, "False": False}.__getitem__),
    "admission": str,
    **dict.fromkeys(("servers", "logins"), _flow),
    **dict.fromkeys(("local", "remote", "inside", "attached", "inside_networks"), _network),
    **dict.fromkeys(
        ("links", "carriers", "outside_links", "bridges", "devices", "route_based", "forwarding"), checked_name
    ),
    **dict.fromkeys(("ports", "ssh_ports", "provisioning_ports", "open_ports"), _port),
}


def _to_json_value(value: object) -> str | list[str]:
    if isinstance(value, frozenset):
        return sorted(str(_to_json_value(one)) for one in value)
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def to_bytes(record: Record) -> bytes:
    kind = next(name for name, one in KINDS.items() if isinstance(record, one))
    values = {
        one.name: _to_json_value(getattr(record, one.name)) for one in fields(record) if one.name not in NOT_STORED
    }
    return json.dumps({"version": VERSION, "kind": kind} | values, indent=1).encode() + b"\n"


def read(path: Path) -> Record | None:
    try:
        content = json.loads(path.read_bytes())
        if content["version"] != VERSION:
            raise Failure(f"{path}: expected a guard's record of format {VERSION}; it is from a later release")
        kind, values = KINDS[content["kind"]], dict[str, Any]()
        for one in fields(kind):
            if one.name not in NOT_STORED:
                parse, value = PARSERS[one.name], content[one.name]
                values[one.name] = (
                    frozenset(map(parse, value)) if isinstance(one.default, frozenset) else parse(value)
                )
        return kind(**values)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Failure(f"cannot read the guard's record {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Failure(
            f"the guard's record {path} is damaged; `{release_command(path.parent)}` removes it"
        ) from None


def _digest(*words: object) -> str:
    return hashlib.sha256(ascii(words).encode()).hexdigest()[:8]


def path_of(folder: Path, process: str, part: str = "") -> Path:
    """`process` distinguishes processes that share a folder, and `part` distinguishes a gateway's tenants."""
    return folder / f"guard-{_digest(process)}-{_digest(str(folder.resolve()), process, part)}.json"


def paths_in(folder: Path, process: str | None = None) -> list[Path]:
    pattern = rf"guard-{'[0-9a-f]{8}' if process is None else _digest(process)}-[0-9a-f]{{8}}\.json"
    return sorted(path for path in folder.glob("guard-*") if re.fullmatch(pattern, path.name))


def number_of(path: Path) -> int:
    return int(path.stem[-8:], 16)


def client_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "enclavegw").absolute()


def release_command(folder: Path) -> str:
    usual = folder in (SYSTEM_FOLDER, client_folder())
    return "enclavegw release" + ("" if usual else f" --state-dir {shlex.quote(str(folder))}")
