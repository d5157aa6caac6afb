"""EnclaveEtherSwitch's rules, which EnclaveMACsec's include, for enclaves/function/kinds/bridge.hh."""

import re

from enclavegw import values
from enclavegw.rules.text import Compiled, Source, Words, nanoseconds, on_or_off, output
from enclavegw.wire.codec import encode
from enclavegw.wire.rules import BridgeRules, Station

MAX_STATIONS = 1 << 20
VERBS = ("static", "age", "learning", "unknown")
GROUP_BIT = 1 << 40


def mac(text: str) -> int:
    digits = re.sub("[:.-]", "", text)
    if not re.fullmatch("[0-9a-f]{12}", digits) or not int(digits, 16):
        raise ValueError("expected an Ethernet address such as 02:00:00:00:00:01")
    return int(digits, 16)


class Bridge:
    def __init__(self) -> None:
        self._age, self._learning, self._flooding = 300 * 10**9, True, True
        self._stations: dict[int, Station] = {}
        self._given: set[str] = set()

    def read(self, verb: str, words: Words) -> None:
        if verb == "static":
            self._read_station(words)
            return
        if verb in self._given:
            raise ValueError(f"{verb}: it is given twice")
        self._given.add(verb)
        if verb == "age":
            self._age = words.take(verb, nanoseconds)
        elif verb == "learning":
            self._learning = words.take(verb, on_or_off)
        else:
            self._flooding = words.choose("flood", "drop") == "flood"
        words.end()

    def _read_station(self, words: Words) -> None:
        address, given = words.take("static", mac), {}
        parsers = {"port": output, "vlan": values.whole_number(0, 4094), "destination": mac, "source": mac}
        for word in words.options(*parsers):
            given[word] = words.take(word, parsers[word])
        if "port" not in given:
            raise ValueError("port: it is missing")
        if given.get("source", 0) & GROUP_BIT:
            raise ValueError("source: expected one station's address, not a multicast one")
        key = given.get("vlan", 0) << 48 | address
        station = Station(key, given["port"], given.get("destination", 0), given.get("source", 0))
        if self._stations.setdefault(key, station) != station:
            raise ValueError("an earlier line has this address too")

    def record(self) -> BridgeRules:
        return BridgeRules(self._age, self._learning, self._flooding, list(self._stations.values()))


def compile_rules(source: Source) -> Compiled:
    bridge = Bridge()
    count = source.each(lambda _, words: bridge.read(words.choose(*VERBS), words), MAX_STATIONS)
    return Compiled(encode(bridge.record()), count)
