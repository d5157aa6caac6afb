"""EnclaveMACsec's ports and SAs, for enclaves/function/kinds/macsec.cc. The words are those of `ip macsec`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from enclavegw.rules import bridge
from enclavegw.rules.text import Compiled, Source, Words, on_or_off, output
from enclavegw.wire import limits
from enclavegw.wire import rules as wire
from enclavegw.wire.codec import encode

MAX_RECEIVING = 64


def _octets(sizes: tuple[int, ...], text: str) -> bytes:
    digits = re.sub("[:.-]", "", text.removeprefix("0x"))
    if not re.fullmatch("[0-9a-f]*", digits) or len(digits) not in (2 * size for size in sizes):
        raise ValueError(f"expected {' or '.join(str(2 * size) for size in sizes)} hex digits")
    return bytes.fromhex(digits)


def _number(least: int, most: int, text: str) -> int:
    digits, base = re.fullmatch(r"[0-9]{1,20}|0x[0-9a-f]{1,16}", text), 16 if "x" in text else 10
    if not digits or not least <= int(text, base) <= most:
        raise ValueError(f"expected {least} to {most}")
    return int(text, base)


BOTH_WAYS: dict[str, Callable[[str], Any]] = {
    "sci": partial(_octets, (8,)),
    "an": partial(_number, 0, 3),
    "key": partial(_octets, (16, 32)),
    "pn": partial(_number, 1, 2**64 - 1),
    "ssci": partial(_number, 0, 2**32 - 1),
    "salt": partial(_octets, (12,)),
}
ONE_WAY: dict[str, dict[str, Callable[[str], Any]]] = {
    "transmit": dict.fromkeys(("encrypt", "send_sci", "end_station"), on_or_off),
    "receive": {"window": partial(_number, 0, limits.MAX_WINDOW - 1)},
}


@dataclass
class _Port:
    plain: bool = False
    transmit: wire.SaRules | None = None
    receive: dict[tuple[int, int], wire.SaRules] = field(default_factory=dict)


def _read_sa(way: str, words: Words) -> wire.SaRules:
    parsers = BOTH_WAYS | ONE_WAY[way]
    given = {word: words.take(word, parsers[word]) for word in words.options(*parsers)}
    extended = "salt" in given or "ssci" in given
    for word in ("sci", "key", *(("salt", "ssci") if extended else ())):
        if word not in given:
            raise ValueError(f"{word}: it is missing")
    if given.get("pn", 1) >= 2**32 and not extended:
        raise ValueError("pn: expected under 2^32, unless ssci and salt make the numbers extended")
    tci = given.get("an", 0)
    if way == "transmit":
        station = given.get("end_station", False)
        if station and (given.get("send_sci") or given["sci"][6:] != b"\0\1"):
            raise ValueError("end_station: expected no send_sci, and an sci that ends in 0001")
        tci |= (
            wire.END_STATION_BIT * station
            | wire.SCI_BIT * given.get("send_sci", not station)
            | (wire.ENCRYPTED_BIT | wire.CHANGED_BIT) * given.get("encrypt", True)
        )
    salt = int.from_bytes(given.get("salt", b"")) ^ given.get("ssci", 0) << 64
    return wire.SaRules(
        sci=int.from_bytes(given["sci"]),
        tci=tci,
        key=given["key"],
        extended=extended,
        salt=salt.to_bytes(12),
        first_number=given.get("pn", 1),
        window=given.get("window", 0),
    )


def compile_rules(source: Source) -> Compiled:
    switch = bridge.Bridge()
    ports: dict[int, _Port] = {}
    transmit_keys = []

    def read(_: int, words: Words) -> None:
        if (verb := words.choose("port", *bridge.VERBS)) != "port":
            switch.read(verb, words)
            return
        port = ports.setdefault(words.take("port", output), _Port())
        way = words.choose("plain", "transmit", "receive")
        if port.plain or (way == "plain" and port != _Port()):
            raise ValueError("a plain port has no other line")
        if way == "plain":
            words.end()
            port.plain = True
            return
        sa = _read_sa(way, words)
        if way == "transmit":
            if port.transmit:
                raise ValueError("transmit: the port has one already")
            port.transmit = sa
            transmit_keys.append(sa.key)
        elif (sa.sci, sa.tci) in port.receive or len(port.receive) == MAX_RECEIVING:
            raise ValueError(f"receive: expected another sci or an, and at most {MAX_RECEIVING} for a port")
        else:
            port.receive[sa.sci, sa.tci] = sa

    count = source.each(read, bridge.MAX_STATIONS)
    in_order = [ports.get(number, _Port()) for number in range(max(ports, default=-1) + 1)]
    records = [wire.PortRules(port.plain, port.transmit, list(port.receive.values())) for port in in_order]
    body = encode(wire.MacsecRules(switch.record(), records))
    return Compiled(body, count, transmit_keys=tuple(transmit_keys), has_keys=True)
