"""The types that a site file's keys can have."""

import re
import shlex
from functools import partial
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from operator import attrgetter

from enclavegw import devices, rules, values
from enclavegw.site import identities
from enclavegw.site.declaration import ValueType
from enclavegw.wire import limits

DEFAULT_METRICS = values.Port("127.0.0.1", 9750)
MAX_ARGUMENTS, MAX_ARGUMENT_BYTES = 64, 8192
ADMISSION_PORT = 7600
MAX_ADDRESSES = 16


def number(least: int, most: int) -> ValueType:
    return ValueType(f"{least:,} to {most:,}", values.whole_number(least, most))


def choice(*choices: str) -> ValueType:
    return ValueType(", ".join(f"`{one}`" for one in choices), partial(values.choice, choices=choices))


def amount(least: int) -> ValueType:
    return ValueType(f"amount, at least {least:,}", partial(values.amount, least=least))


def duration(least: int = 1) -> ValueType:
    def show(count: float) -> str:
        size, unit = next((one for one in ((3600, "h"), (60, "m")) if count and count % one[0] == 0), (1, "s"))
        return f"{count / size:.10g}{unit}"

    name = {0: "duration, or 0", 1: "duration"}.get(least, f"duration, at least {least}s")
    return ValueType(name, partial(values.seconds, least=least), show)


def _words_or_none(value: object) -> tuple[str, ...]:
    return tuple(values.words(value) if value != [] else [])


def _metrics(value: object) -> values.Port | None:
    if str(value).strip().lower() in ("off", "false", "no"):
        return None
    spelling = str(value).strip().removeprefix(":")
    return values.port(
        f"{DEFAULT_METRICS.host}:{spelling}" if spelling.isdigit() else value, DEFAULT_METRICS.number
    )


def _addresses(value: object) -> tuple[values.IPAddress, ...]:
    """A prefix length after an address is ignored."""
    addresses = tuple(dict.fromkeys(values.any_address(word.partition("/")[0]) for word in values.words(value)))
    if len(addresses) > MAX_ADDRESSES:
        raise ValueError(f"expected at most {MAX_ADDRESSES} addresses")
    return addresses


def _listen(value: object) -> tuple[values.IPAddress, ...]:
    return (
        ()
        if value == [] or {word.lower() for word in values.words(value)} <= {"all", "any", "%any"}
        else _addresses(value)
    )


def _device_addresses(value: object) -> tuple[values.IPInterface, ...]:
    addresses = tuple(dict.fromkeys(map(values.any_interface_address, values.words(value))))
    if len(addresses) > MAX_ADDRESSES:
        raise ValueError(f"expected at most {MAX_ADDRESSES} addresses")
    return addresses


def _inside_address(value: object) -> IPv4Interface:
    given = values.text(value)
    return (
        IPv4Interface(values.address(given)) if re.fullmatch(r"[^/ ]+", given) else values.interface_address(given)
    )


def _device(value: object) -> str:
    name = values.matching(r"[a-zA-Z][\w-]{0,14}", "a name of up to 15 letters, digits and dashes, such as vpn0")(
        value
    )
    if name in ("lo", "all", "default"):
        raise ValueError("expected a name that Linux does not use itself")
    return name


def is_any_peer(spelling: str) -> bool:
    return spelling.strip().lower() in ("any", "%any")


@values.remembering
def _peer(value: object) -> values.IPAddress | str | None:
    if re.fullmatch(r"([^:]+|\[.*\]):\d+", values.text(value)):
        raise ValueError("expected an address or a host name alone; give the port as peer_port")
    return None if is_any_peer(values.text(value)) else values.host(value)


def _peer_endpoints(value: object) -> tuple[IPv4Address, ...]:
    addresses = tuple(dict.fromkeys(map(values.address, values.words(value))))
    if len(addresses) > limits.ENDPOINTS:
        raise ValueError(f"expected at most {limits.ENDPOINTS} addresses")
    return addresses


def _function_kind(value: object) -> str:
    if (kind := rules.parse_kind(values.text(value))) not in rules.CHAINED:
        raise ValueError(f"{kind} stands only alone in a graph; expected {' or '.join(rules.CHAINED)}")
    return kind


def _variables(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError('expected a table, such as { HOME_NET = "10.1.0.0/24" }')
    return {
        name.removeprefix("$"): ",".join(map(str, one)) if isinstance(one, list) else str(one)
        for name, one in value.items()
    }


def _client_subnet(value: object) -> IPv4Network:
    first, *others = values.subnets(value)
    network = first.network
    if not isinstance(network, IPv4Network):
        raise ValueError("expected IPv4 here")
    if others or first.protocol or not 8 <= network.prefixlen <= 30:
        raise ValueError("expected one subnet, from /8 to /30, such as 10.8.1.0/24")
    if network.is_loopback or network.is_multicast or network.is_reserved or not int(network[0]) >> 24:
        raise ValueError("expected addresses that hosts can have")
    return network


def _client_ids(value: object) -> tuple[bytes, ...]:
    words = [word.lower().removeprefix("0x") for word in _words_or_none(value)]
    if not all(re.fullmatch(r"[0-9a-f]{16}", word) for word in words):
        raise ValueError("expected 16 hex digits for each client, as `enclavegw status` shows it")
    return tuple(map(bytes.fromhex, words))


# A failsafe device's parts are named by dev() alone, since its exec() would run a command.
_interface = values.matching(
    rf"\w[\w.-]{{0,14}}|({devices.PCI_ADDRESS}|{devices.VMBUS_ID}|net_\w+)(,[\w=.:/,-]+)?"
    r"|net_failsafe\w*(,dev\([\w=.:/,-]+\)|,\w+=[\w:]+)+",
    "a name such as eth0, a PCI address, a VMBus UUID, or a DPDK device string",
)
_mac = values.matching(r"[\da-fA-F]{2}([:-][\da-fA-F]{2}){5}", "an Ethernet address such as 02:00:00:00:00:01")


def _arguments(value: object) -> tuple[str, ...]:
    """A string is split as a shell would split it."""
    items = shlex.split(value) if isinstance(value, str) else value if isinstance(value, list) else [value]
    if any(isinstance(one, bool) or not isinstance(one, str | int) for one in items):
        raise ValueError('expected a list of strings, such as ["8080"]')
    if len(items) > MAX_ARGUMENTS or sum(len(str(one).encode()) for one in items) > MAX_ARGUMENT_BYTES:
        raise ValueError(f"expected at most {MAX_ARGUMENTS} arguments, of {MAX_ARGUMENT_BYTES} bytes in all")
    return tuple(map(str, items))


ARGUMENTS = ValueType("strings", _arguments, shlex.quote)
FLAG = ValueType("`true`, `false`", values.flag, lambda flag: str(flag).lower())
TABLE = ValueType("table", dict)
NAME = ValueType("name", values.text)
NAMES = ValueType("names", lambda value: tuple(values.words(value)))
CHAIN = ValueType("names", _words_or_none)
FILE = ValueType("file", values.text)
FILES = ValueType("files", values.texts)
TOKEN_FILES = ValueType("files or folders", lambda value: values.texts(value) if value != [] else [])

INTERFACE = ValueType("interface", _interface)
MAC = ValueType("MAC address", lambda value: _mac(value).lower().replace("-", ":"))
ADDRESS = ValueType("address", values.address)
HOST_ADDRESS = ValueType("address", lambda value: values.address(values.text(value).partition("/")[0]))
INTERFACE_ADDRESS = ValueType("address/length", values.interface_address)
SUBNETS = ValueType("subnets", values.subnets)
IPV4_SUBNETS = ValueType("subnets", values.ipv4_subnets)
ANY_ADDRESS = ValueType("address", values.any_address)
ADDRESSES = ValueType("addresses", _addresses)
LISTEN = ValueType("addresses, `all`", _listen)
DEVICE = ValueType("name", _device)
DEVICE_ADDRESSES = ValueType("addresses/length", _device_addresses)
KERNEL_INTERFACE = ValueType("name", values.matching(r"\w[\w.-]{0,14}", "an interface's name, such as eth1.20"))
INSIDE_ADDRESS = ValueType("address, or address/length", _inside_address)
PORT = ValueType("host:port", values.port)
PORTS = ValueType("host:port", lambda value: tuple(map(values.port, value if isinstance(value, list) else [value])))
ADMISSION = ValueType("host:port", partial(values.port, default=ADMISSION_PORT))
METRICS = ValueType("host:port, `off`", _metrics)

PEER = ValueType("address, host name, `any`", _peer)
PEER_ENDPOINTS = ValueType("addresses", _peer_endpoints)
IDENTITY = ValueType("[identity](#identities)", identities.parse, attrgetter("spelling"))
PROPOSALS = ValueType("[proposals](#proposals)", lambda value: ", ".join(values.words(value)))
PUBLIC_KEY = ValueType("public key", values.public_key, values.spell_public_key)

FUNCTION_KIND = ValueType(choice(*rules.CHAINED).name, _function_kind)
VARIABLES = ValueType("table", _variables)
PROGRAM = ValueType("name", values.program)
PROGRAMS = ValueType("names", lambda value: tuple(map(values.program, values.words(value))))
MEASUREMENTS = ValueType("hex strings", lambda value: tuple(values.digests(value)), bytes.hex)
CLIENT_SUBNET = ValueType("subnet, /8 to /30", _client_subnet)
CLIENT_IDS = ValueType("client IDs", _client_ids, bytes.hex)
