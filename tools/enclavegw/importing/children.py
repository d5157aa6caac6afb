"""Converts children to a tunnel's subnets. No tunnel allows more traffic than its children did."""

import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product, starmap
from typing import NamedTuple

from enclavegw import Failure, values
from enclavegw.importing import algorithms
from enclavegw.importing.settings import MAX_VALUE, Settings, is_yes
from enclavegw.site import overlaps, schema
from enclavegw.swanctl.syntax import Section
from enclavegw.values import IPNetwork, Subnet
from enclavegw.wire import limits

MAX_SHUNTS = 1000  # pairs of subnets
SIDES = ("local_subnets", "remote_subnets")
INTERFACE_IDS, MARKS = ("if_id_out", "if_id_in"), ("mark_out", "mark_in")
NEEDS_KERNEL_MODE = "without --outside, --inside and --gateway it is imported, since it needs kernel mode"

Keys = dict[str, object]  # of a tunnel


class Shunt(NamedTuple):
    """A policy that takes traffic away from tunnels."""

    name: str
    passes: bool  # or else it drops
    local: IPNetwork
    remote: IPNetwork
    comes_first: bool  # it may come before a narrower child


@dataclass(frozen=True)
class Ends:
    """What a child takes from its connection."""

    connection: Settings
    own: str | None
    peer: str | None
    route_selector: str
    ports: bool


@dataclass
class Child:
    name: str
    keys: Keys  # its `device` is what `route_selector` returns
    notes: list[str]

    def pairs(self) -> set[tuple[Subnet, ...]]:
        return _pairs(self.keys)


def _pairs(keys: Keys) -> set[tuple[Subnet, ...]]:
    return {pair for pair in product(*(values.subnets(keys[key]) for key in SIDES)) if overlaps.compatible(*pair)}


def of(connection: Section) -> dict[str, Section]:
    return connection.sections.get("children", Section()).sections


def route_selector(settings: Settings, keys: tuple[str, ...]) -> str:
    """Returns the interface ID or the mark by which the kernel chooses the traffic, if there is one."""
    given = [key for key in keys if not re.fullmatch(r"(0x)?0*(/.*)?", settings.take(key))]
    return " = ".join(filter(None, settings.source(given[0])[:2])) if given else ""


def _port_number(found: re.Match[str]) -> str:
    try:
        return f"/{socket.getservbyname(found[1])}]"
    except OSError:
        return found[0]


def _subnets(settings: Settings, side: str, address: str | None, ends: Ends) -> list[str]:
    key, address_key = f"{side}_ts", ends.connection.term(f"{side}_addrs")
    words = settings.listed(key, "dynamic")
    if any(word.startswith("dynamic") for word in words) and (not address or isinstance(values.host(address), str)):
        settings.refuse(
            key,
            f"with no subnet in {settings.term(key)} it carries only the {side} gateway's own address, which "
            f"the file does not give; put the subnets in {settings.term(key)}, or the address in {address_key}",
        )

    if any(word.startswith("dynamic") for word in words) and f"{side}_addrs" not in ends.connection:
        settings.note(key, f"this gateway's own address is taken to be {address}")

    def checked(word: str) -> str:
        word = re.sub(r"/([a-z][a-z0-9-]{1,30})\]$", _port_number, word)
        (values.ipv4_subnets if ends.ports else values.subnets)(word)
        return word

    kept = settings.keep_supported(key, [re.sub(r"^dynamic", address or "", word) for word in words], checked)
    with settings.blaming(key, "join some into wider ones, here and on the peer"):
        values.subnets(kept)
    return kept


def _keys(settings: Settings, ends: Ends) -> Keys:
    if (mode := settings.take("mode", "tunnel").lower()) != "tunnel":
        advice = "the guard stops leaks by itself" if mode == "drop" else "enclavegw has only tunnel mode"
        settings.refuse("mode", f"its mode is {mode}; {advice}")
    selector = route_selector(settings, INTERFACE_IDS + MARKS) or ends.route_selector
    if not is_yes(settings.take("policies", "yes")):
        selector = selector or " = ".join(settings.source("policies")[:2])
    if selector and ends.ports:
        raise ValueError(f"it is route-based ({selector}); {NEEDS_KERNEL_MODE}")
    keys: Keys = {
        "local_subnets": _subnets(settings, "local", ends.own, ends),
        "remote_subnets": _subnets(settings, "remote", ends.peer, ends),
    }
    local, remote = ({one.network for one in values.subnets(side)} for side in keys.values())
    if not selector and local & remote:
        settings.refuse(
            "remote_ts",
            f"{min(local & remote, key=str)} is on both sides; give each side its own subnets, or add "
            f"{settings.term('mark_out')} to make it route-based",
        )
    if {one.version for one in local}.isdisjoint(one.version for one in remote):
        settings.refuse("remote_ts", "its two sides have no IP version in common; give both sides' subnets")
    if not any(starmap(overlaps.compatible, product(*map(values.subnets, keys.values())))):
        settings.refuse("remote_ts", "its two sides have no protocol in common; give both the same")
    start = settings.take("start_action", "none").lower()
    if not set(start.replace(" ", "").split("|")) <= {"none", "start", "trap", "route"}:
        settings.refuse("start_action", "expected none, start or trap")
    address = (
        settings.carry("device_address", schema.TUNNEL.keys["device_address"].type.parse) if selector else None
    )
    return keys | {
        "device": selector or None,
        "device_address": address,
        "esp": algorithms.carry(settings, "esp_proposals", "esp"),
        "pfs": is_yes(settings.take("pfs")) or None,
        "start": "respond" if not ends.peer or start == "none" else "always" if "start" in start else "traffic",
        **{
            key.name: settings.lowest(key.swanctl_limits, key.type.parse)
            for key in schema.TUNNEL
            if key.swanctl_limits
        },
    }


def shunts(connections: Section) -> list[Shunt]:
    """Returns the children whose mode is drop or pass. It skips the subnets that it cannot parse."""

    def networks(child: Section, key: str) -> Iterator[IPNetwork]:
        for word in child.values.get(key, "dynamic").split(","):
            with suppress(ValueError):
                found = values.subnets(word[:MAX_VALUE].partition("[")[0].replace("dynamic", "0.0.0.0/0, ::/0"))
                yield from (one.network for one in found)

    found: list[Shunt] = []
    for title, child in (one for connection in connections.sections.values() for one in of(connection).items()):
        if (mode := child.values.get("mode", "").lower()) in ("drop", "pass"):
            first = "[" in "".join(child.values.values()) or "priority" in child.values
            sides = [list(islice(networks(child, key), MAX_SHUNTS + 1)) for key in ("local_ts", "remote_ts")]
            if len(found) + len(sides[0]) * len(sides[1]) > MAX_SHUNTS:
                place = child.sources["mode"].place
                raise Failure(f"{place}: expected at most {MAX_SHUNTS} pairs of subnets in drop and pass policies")
            name = child.title or f"child {title}"
            found += [Shunt(name, mode == "pass", local, remote, first) for local, remote in product(*sides)]
    return found


def _check_shunts(keys: Keys, exceptions: list[Shunt]) -> None:
    """Refuses a child from which a shunt takes traffic. A wider shunt only gets what the child does not match, and
    traffic to the child's own local subnets never enters a tunnel."""
    ours, theirs = ([one.network for one in values.subnets(keys[key])] for key in SIDES)
    for shunt in exceptions:
        if shunt.passes and any(
            own.overlaps(shunt.remote) and 0 < own.prefixlen <= shunt.remote.prefixlen for own in ours
        ):
            continue
        for own, peers in product(filter(shunt.local.overlaps, ours), filter(shunt.remote.overlaps, theirs)):
            lengths = (own.prefixlen - shunt.local.prefixlen, peers.prefixlen - shunt.remote.prefixlen)
            if shunt.comes_first or min(lengths) < 0 or not any(lengths):
                raise ValueError(
                    f"{shunt.name} {'exempts' if shunt.passes else 'drops'} some of its traffic, and a tunnel "
                    "cannot have exceptions; list only the subnets that it should carry"
                )


def read(section: Section, ends: Ends, exceptions: list[Shunt]) -> list[Child]:
    """Returns at least one child, and notes those that it leaves out."""
    found, cause = [], "it has no children; add one with local_ts and remote_ts"
    for title, content in of(section).items():
        name, notes = content.title or f"{ends.connection.name}.children.{title}", list[str]()
        try:
            keys = _keys(settings := Settings(name, content, notes), ends)
            settings.finish()
            _check_shunts(keys, exceptions)
            found.append(Child(name, keys, notes))
        except ValueError as error:
            ends.connection.notes.append(f"{name} is left out: {(cause := str(error))}")
    if not found:
        raise ValueError(cause)
    return found


def _joined(children: list[Child]) -> Keys:
    """A tunnel joins each of its local subnets to each remote one, so the children must have all of those pairs."""
    keys: Keys = {
        key: list(dict.fromkeys(word for child in children for word in values.texts(child.keys[key])))
        for key in SIDES
    }
    try:
        pairs = _pairs(keys)
    except ValueError:
        raise ValueError(f"a tunnel has at most {limits.SELECTORS} subnets on a side; join some") from None
    if not pairs <= set().union(*map(Child.pairs, children)):
        raise ValueError(
            "in one tunnel with the others, it would join subnets that are now apart; if every local subnet may "
            "reach every remote one, add its subnets to the tunnel"
        )
    return keys


def merge(children: list[Child], notes: list[str]) -> Keys:
    """Makes one tunnel of the first child, and of as many others as fit."""
    first, alike = children[0], []
    for child in children:
        if differing := [key for key in ("esp", "pfs", "device") if child.keys[key] != first.keys[key]]:
            what = "its interface ID or mark" if differing[0] == "device" else "its list of ESP proposals"
            notes.append(f"{child.name} is left out: {what} is not that of {first.name}; give both the same")
        else:
            alike.append(child)
    try:
        keys, kept = first.keys | _joined(alike), alike
    except ValueError:
        keys, kept = dict(first.keys), [first]
        for child in alike[1:]:
            try:
                keys |= _joined([Child("", keys, []), child])
                kept.append(child)
            except ValueError as error:
                notes.append(f"{child.name} is left out: {error}")
    for child in kept:
        notes += child.notes
        if any(keys[key] != value for key, value in child.keys.items() if key not in SIDES):
            notes.append(f"{child.name}: it gets the lifetimes and start of {first.name}")
    return keys
