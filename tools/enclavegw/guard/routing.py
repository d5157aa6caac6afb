"""A guard's policy rules and routes, which `nft flush ruleset` leaves alone.

They are all `protocol kernel`, since systemd-networkd deletes any other that it did not make. So a tag says whose
they are: it is a route's metric, and a rule's fwmark, under a mask that lets every packet match. A tag is the
guard's number and a generation. A new generation is complete before the old one goes."""

import hashlib
import socket
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from enclavegw import Failure
from enclavegw.guard import sysctl
from enclavegw.guard.subnets import within
from enclavegw.iproute import BYPASS, ip, ip_batch
from enclavegw.values import IPNetwork

TAG_BITS, GENERATIONS = 0xC000_0000 | BYPASS, 8  # every tag and table has these bits
# Under this mask, a rule matches the packets that are marked with its guard's number.
NUMBER_MASK = 0xFFFF_FFFF & ~TAG_BITS & -GENERATIONS

# `ip` knows a protocol's name only from /etc/protocols, which a minimal system lacks.
IPPROTO = {"tcp": f"ipproto {socket.IPPROTO_TCP}", "udp": f"ipproto {socket.IPPROTO_UDP}"}

Routes = tuple[str, ...]
Command = tuple[int, str]


class Rule(NamedTuple):
    priority: int
    selector: str
    action: str | Routes  # a table to look up
    mask: int = 0  # of the packet's mark
    version: int = 4


@dataclass
class Installed:
    """One generation of rules and routes, as the commands that delete them, each with its IP version."""

    rules: list[Command] = field(default_factory=list)
    routes: list[Command] = field(default_factory=list)


def guard_number(number: int) -> int:
    """Returns a guard's first tag, given any of its tags or its record's number."""
    return (number | TAG_BITS) & -GENERATIONS


def last_rule(priority: int, ports: bool = True) -> Rule:
    """Returns the empty rule that the others `goto`. rp_filter looks at a packet's ports only if some rule without
    `iif lo` names a protocol or a port, so with `ports` this rule names one."""
    return Rule(priority, IPPROTO["tcp"] if ports else "", "nop")


def table(subnets: Iterable[IPNetwork], local: Iterable[IPNetwork], kind: str, route: str = "") -> Routes:
    """Returns routes for those subnets, with `throw` routes for their local parts."""
    subnets = set(subnets)
    thrown = within(local, subnets)
    # With a narrower scope, the kernel would take a route for the way to the next hop of a new one.
    routes = [f"{kind} {one} {route} scope global" for one in subnets - thrown]
    return tuple(sorted([*routes, *(f"throw {one}" for one in thrown)]))


def installed() -> dict[int, Installed]:
    """Returns what the kernel has of every guard, by tag."""
    found: dict[int, Installed] = defaultdict(Installed)
    for version in sysctl.versions():
        for rule in ip(f"-{version}", "-details", "rule", "show"):
            tag, mask = int(rule.get("fwmark", "0"), 16), int(rule.get("fwmask", "1"), 16)
            if tag & TAG_BITS == TAG_BITS and mask in (0, BYPASS, NUMBER_MASK) and rule.get("protocol") == "kernel":
                found[tag].rules.append((version, f"rule delete priority {rule['priority']:d} fwmark {tag}/{mask}"))
        for route in ip(f"-{version}", "-Numeric", "route", "show", "table", "all", "protocol", "kernel"):
            tag, number = route.get("metric", 0), int(route.get("table", 0))
            if tag & number & TAG_BITS == TAG_BITS:
                found[tag].routes.append((version, f"route delete {route['dst']} table {number} metric {tag}"))
    return found


def _run(commands: Sequence[Command], *options: str) -> None:
    for version in (4, 6):
        ip_batch([line for its, line in commands if its == version], f"-{version}", *options)


def _of(guard: int, present: dict[int, Installed]) -> dict[int, Installed]:
    return {tag: one for tag, one in present.items() if guard_number(tag) == guard}


def _tables(rules: Sequence[Rule]) -> list[tuple[int, Routes]]:
    return list(dict.fromkeys((rule.version, rule.action) for rule in rules if not isinstance(rule.action, str)))


def is_installed(guard: int, rules: Sequence[Rule], present: dict[int, Installed]) -> bool:
    counts = [(len(one.rules), len(one.routes)) for one in _of(guard, present).values()]
    return counts == ([(len(rules), sum(len(routes) for _, routes in _tables(rules)))] if rules else [])


def _delete(generations: Iterable[Installed]) -> None:
    for one in generations:
        _run(one.rules)
        with suppress(Failure):  # some may have just gone with their device, and no rule leads to the rest
            _run(one.routes, "-force")


def install(guard: int, rules: Sequence[Rule]) -> None:
    """Replaces the guard's rules with these, in their order. An empty list removes them."""
    old = _of(guard, installed())
    if len(old) == GENERATIONS:  # each was left by a process that was killed in here
        _delete([old.pop(min(old, key=lambda tag: len(old[tag].rules)))])
    tag = next(tag for tag in range(guard, guard + GENERATIONS) if tag not in old)
    numbers = {
        one: int.from_bytes(hashlib.sha256(f"{tag} {index}".encode()).digest()[:4]) | TAG_BITS
        for index, one in enumerate(_tables(rules))
    }
    lines = [
        (version, f"route add {route} table {number} metric {tag} protocol kernel")
        for (version, routes), number in numbers.items()
        for route in routes
    ]
    for priority, selector, action, mask, version in rules:
        words = action if isinstance(action, str) else f"lookup {numbers[version, action]}"
        lines.append(
            (version, f"rule add priority {priority} {selector} fwmark {tag}/{mask} protocol kernel {words}")
        )
    try:
        _run(lines)
    except Failure:
        _delete([installed()[tag]])
        raise
    _delete(old.values())
