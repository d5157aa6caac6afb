"""Parsers for the values in site files, rule files and arguments. Each raises a ValueError that says what it
expected."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, wraps
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv4Network,
    IPv6Address,
    IPv6Interface,
    IPv6Network,
    ip_address,
    ip_interface,
    summarize_address_range,
)
from typing import TypeVar

from enclavegw.wire import limits

Value = TypeVar("Value")
IPAddress = IPv4Address | IPv6Address
IPInterface = IPv4Interface | IPv6Interface
IPNetwork = IPv4Network | IPv6Network

PROVISIONING_PORT = 7500
PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17, "gre": 47, "icmpv6": 58, "ipv6-icmp": 58, "sctp": 132}
SECONDS: dict[str, float] = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
    **dict.fromkeys(("w", "week"), 604800),
}


def remembering(parse: Callable[[object], Value]) -> Callable[[object], Value]:
    """For a slow parser whose results never change. A large site has the same values many times over, and has
    nearly all of them again at each `apply`."""

    @lru_cache(maxsize=4 * limits.TUNNELS)
    def parse_once(given: str | tuple[str, ...]) -> Value:
        return parse(given if isinstance(given, str) else list(given))

    @wraps(parse)
    def parse_any(value: object) -> Value:
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return parse_once(tuple(value))
        return parse_once(value) if isinstance(value, str) else parse(value)

    return parse_any


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("expected text in quotes")
    if not value.strip().isprintable():
        raise ValueError("expected one line of text, with no control characters")
    return value.strip()


def texts(value: object) -> list[str]:
    """Parses a list of strings, or a single string."""
    items = [text(item) for item in (value if isinstance(value, list) else [value])]
    if not items:
        raise ValueError("expected at least one")
    return items


def words(value: object) -> list[str]:
    """Like `texts`, but each string may hold several words with commas between them."""
    found = [word.strip() for item in texts(value) for word in item.split(",") if word.strip()]
    return texts(found)


def respelled(names: Iterable[str], known: Collection[str]) -> list[str]:
    """Spells each name as `known` does. Case is ignored, unless there is an exact match."""
    spelled = {name.lower(): name for name in known} | {name: name for name in known}
    return [spelled.get(name) or spelled.get(name.lower(), name) for name in names]


def choice(value: object, choices: tuple[str, ...]) -> str:
    if text(value).lower() not in choices:
        raise ValueError(f"expected {' or '.join(choices)}")
    return text(value).lower()


def matching(pattern: str, expected: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, text(value), re.ASCII):
            raise ValueError(f"expected {expected}")
        return text(value)

    return parse


def whole_number(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if not re.fullmatch(r"[0-9]{1,20}", str(value).strip()) or not least <= int(str(value)) <= most:
            raise ValueError(f"expected {least} to {most}")
        return int(str(value))

    return parse


def flag(value: object) -> bool:
    spelling = str(value).strip().lower()
    if spelling not in ("true", "false", "yes", "no"):
        raise ValueError("expected true or false")
    return spelling in ("true", "yes")


@dataclass(frozen=True)
class Port:
    host: str
    number: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.number}" if ":" in self.host else f"{self.host}:{self.number}"


def port(value: object, default: int = PROVISIONING_PORT) -> Port:
    match = re.fullmatch(
        r"(?:\[([\da-f:.]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?)) *(?:: *(\d{1,5}))?", text(value).lower(), re.ASCII
    )
    if match is None or not 0 < int(match[3] or default) < 65536:
        raise ValueError(f"expected an address or a host name, and perhaps a port, such as 192.0.2.10:{default}")
    return Port(match[1] or match[2], int(match[3] or default))


def public_key(value: object) -> bytes:
    digits = "".join(text(value).lower().split()).removeprefix("ed25519:")
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("expected ed25519: and 64 hex digits, as `enclavegw keygen` prints them")
    if not digits.strip("0"):
        raise ValueError("this is the sample's; expected the key that `enclavegw keygen` prints")
    return bytes.fromhex(digits)


def spell_public_key(key: bytes) -> str:
    return f"ed25519:{key.hex()}"


program = matching(r"\w[\w-]{0,63}", "a program's name, as `enclavegw measure` lists it")


def digests(value: object) -> list[bytes]:
    spellings = [word.lower().removeprefix("0x") for word in words(value)]
    if not all(re.fullmatch(r"[0-9a-f]{64}", word) for word in spellings):
        raise ValueError("expected 64 hex digits for each, as `enclavegw measure` prints them")
    return list(map(bytes.fromhex, spellings))


def any_address(value: object) -> IPAddress:
    """Parses one host's IPv4 or IPv6 address."""
    spelling = text(value)
    try:
        parsed = ip_address(spelling.removeprefix("[").removesuffix("]"))
    except ValueError:
        raise ValueError(f"expected an address such as 198.51.100.7, not {spelling!r}") from None
    if parsed.is_unspecified or parsed.is_multicast or parsed.is_reserved:
        raise ValueError(f"expected one host's address, not {spelling!r}")
    if isinstance(parsed, IPv6Address) and (parsed.is_link_local or parsed.scope_id):
        raise ValueError(f"expected an address that is not link-local, not {spelling!r}")
    return parsed


def address(value: object) -> IPv4Address:
    if not isinstance(parsed := any_address(value), IPv4Address):
        raise ValueError("expected IPv4 here")
    return parsed


def host(value: object) -> IPAddress | str:
    """Parses an address or a host name."""
    named = re.fullmatch(r"([\w-]+\.)*[^\W\d][\w-]*\.?", text(value))
    return text(value).lower() if named else any_address(value)


def _with_slash(spelling: str) -> str:
    """Rewrites "ADDRESS MASK" as "ADDRESS/MASK"."""
    return re.sub(r"(?<=\d) +(?:(?:net)?mask +)?(?=255\.)", "/", spelling.lower()).replace(" ", "")


def any_interface_address(value: object) -> IPInterface:
    host, _, length = _with_slash(text(value)).partition("/")
    own = IPv6Address(host) if re.fullmatch(r"fe80::[\da-f]{1,4}", host) else any_address(host)
    try:
        return ip_interface(f"{own}/{length}")
    except ValueError:
        example = 24 if own.version == 4 else 64
        raise ValueError(f"expected an address with its prefix length, such as {own}/{example}") from None


def interface_address(value: object) -> IPv4Interface:
    if not isinstance(parsed := any_interface_address(value), IPv4Interface):
        raise ValueError("expected IPv4; only kernel mode has IPv6")
    return parsed


@dataclass(frozen=True)
class Subnet:
    network: IPNetwork
    protocol: int = 0
    first_port: int = 0
    last_port: int = 65535

    @property
    def has_ports(self) -> bool:
        return (self.first_port, self.last_port) != (0, 65535)

    def __str__(self) -> str:
        return self._spelling

    @cached_property
    def _spelling(self) -> str:
        ports = f"/{self.first_port}-{self.last_port}" if self.has_ports else ""
        return f"{self.network}[{self.protocol}{ports}]" if self.protocol else str(self.network)


def _networks(spelling: str) -> Sequence[IPNetwork]:
    """Parses a prefix or a range. 10.1/16 and 10.1.*.* both mean 10.1.0.0/16."""
    if "-" in spelling:
        first, last = spelling.split("-")
        if ":" in spelling:
            return list(summarize_address_range(IPv6Address(first), IPv6Address(last)))
        return list(summarize_address_range(IPv4Address(first), IPv4Address(last)))
    if ":" in spelling:
        return [IPv6Network(spelling, strict=False)]
    start, slash, length = spelling.partition("/")
    parts = start.split(".")
    if "*" in parts and not slash and set(parts[parts.index("*") :]) == {"*"} and len(parts) <= 4:
        parts, slash, length = parts[: parts.index("*")], "/", str(8 * parts.index("*"))
    if length.isdigit() and int(length) <= 8 * len(parts):
        parts += ["0"] * (4 - len(parts))
    return [IPv4Network(".".join(parts) + slash + length, strict=False)]


def _subnets(spelling: str) -> list[Subnet]:
    match = re.fullmatch(r"([\da-f:./*-]+)(?:\[([\w-]+)(?:/(\d{1,5})(?:-(\d{1,5}))?)?\])?", _with_slash(spelling))
    try:
        if match is None:
            raise ValueError
        networks = _networks(match[1])
        protocol = PROTOCOLS.get(match[2]) or int(match[2] or 0)
        first, last = int(match[3] or 0), int(match[4] or match[3] or 65535)
        if protocol > 255 or not first <= last <= 65535 or (match[3] and protocol not in (6, 17, 132)):
            raise ValueError
    except ValueError:
        raise ValueError(f"expected a subnet such as 10.1.0.0/16 or 10.1.0.7[tcp/443], not {spelling!r}") from None
    return [Subnet(network, protocol, first, last) for network in networks]


@remembering
def subnets(value: object) -> tuple[Subnet, ...]:
    between = r";|(?<=[\da-fA-F:\]]) +(?:(?!255\.|0\.)(?=\d+\.)|(?=[\da-fA-F]*:))"
    spellings = [part for word in words(value) for part in re.split(between, word) if part.strip()]
    parsed = tuple(dict.fromkeys(one for spelling in texts(spellings) for one in _subnets(spelling)))
    if len(parsed) > limits.SELECTORS:
        raise ValueError(f"expected at most {limits.SELECTORS} subnets")
    return parsed


def ipv4_networks(some: Iterable[IPNetwork]) -> frozenset[IPv4Network]:
    """Leaves out the IPv6 ones."""
    return frozenset(one for one in some if isinstance(one, IPv4Network))


def ipv4_subnets(value: object) -> tuple[Subnet, ...]:
    parsed = subnets(value)
    if any(one.network.version != 4 for one in parsed):
        raise ValueError("expected IPv4 here")
    return parsed


def _number_and_unit(value: object) -> tuple[float, str] | None:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *([a-z]*)", str(value).strip().lower())
    return (float(match[1]), match[2]) if match else None


def seconds(value: object, least: float = 1) -> float:
    """Parses a duration. It may have several units, as in 1h30m, or be written as 1:30:00."""
    spelling = re.sub(r"^(\d+):(\d\d):(\d\d)$", r"\1h\2m\3s", str(value).strip().lower())
    parts, total = re.split(r"(?<=[a-z]) *(?=\d)", spelling), 0.0
    for part in parts:
        number, unit = _number_and_unit(part) or (0, "?")
        unit = unit or ("s" if len(parts) == 1 else "?")
        total += number * (
            SECONDS.get(unit) or SECONDS.get(unit.removesuffix("s") if len(unit) > 2 else "", math.nan)
        )
    if not least <= total <= 365 * 86400:
        raise ValueError(f'expected a duration such as "30s", "20m" or "8h", from {least:g}s to 365d')
    return total


def amount(value: object, least: int) -> int:
    number, unit = _number_and_unit(value) or (-1, "")
    match = re.fullmatch(r"(?:([kmgt])(i?))?b?", unit)
    scale = (1024 if match[2] else 1000) ** " kmgt".index(match[1] or " ") if match else 0
    if not least <= number * scale <= 2**62:
        raise ValueError(f'expected a number such as 5000000 or "5M", at least {least}')
    return int(number * scale)
