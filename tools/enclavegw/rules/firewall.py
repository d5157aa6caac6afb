"""EnclaveFirewall's rules, for enclaves/function/kinds/firewall.cc."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from enclavegw import values
from enclavegw.rules import scopes
from enclavegw.rules.scopes import ANY_ADDRESS, PROTOCOLS, Scope, Spans
from enclavegw.rules.text import Compiled, Source, Words
from enclavegw.wire.codec import encode
from enclavegw.wire.rules import ANY_PROTOCOL, FirewallRule, FirewallRules

MAX_RULES = 10_000
ALLOW, DENY = ("allow", "accept", "permit"), ("deny", "drop")
WITH_PORTS = (6, 17, 132)
SERVICES = {
    "ftp": 21,
    "ssh": 22,
    "telnet": 23,
    "smtp": 25,
    "dns": 53,
    "domain": 53,
    "http": 80,
    "ntp": 123,
    "https": 443,
}
ICMP_TYPES = {
    1: {"echo-reply": 0, "unreachable": 3, "echo-request": 8, "time-exceeded": 11},
    58: {"unreachable": 1, "too-big": 2, "time-exceeded": 3, "echo-request": 128, "echo-reply": 129},
}


def _set(text: str, whole: Spans, read: Callable[[str], tuple[int, int]]) -> Spans:
    """Returns all that the list names, except the items that follow an exclamation mark."""
    items = [item for item in text.split(",") if item]
    wanted = [span for item in items if item[0] != "!" for span in (whole if item == "any" else [read(item)])]
    spans = scopes.without(
        scopes.union(wanted or whole), scopes.union(read(item[1:]) for item in items if item[0] == "!")
    )
    if not items or not spans:
        raise ValueError("expected a list that leaves something to match")
    return spans


def _numbers(names: dict[str, int], most: int, text: str) -> Spans:
    def read(item: str) -> tuple[int, int]:
        if item in names:
            return names[item], names[item]
        ends = list(map(values.whole_number(0, most), item.replace(":", "-").split("-", 1)))
        if ends[0] > ends[-1]:
            raise ValueError("expected a range from a lower number to a higher one")
        return ends[0], ends[-1]

    return _set(text, ((0, most),), read)


def _protocols(text: str) -> list[int]:
    return [
        ANY_PROTOCOL if name in ("any", "all", "ip") else PROTOCOLS.get(name) or values.whole_number(0, 255)(name)
        for name in text.replace("icmp6", "icmpv6").replace("ipv6-icmp", "icmpv6").split(",")
    ]


def _read_rule(words: Words) -> tuple[list[Scope], set[str]]:
    """Returns a scope for each of the rule's protocols, and the rule's flags."""
    first = words.peek().partition(",")[0]
    named = first in (*PROTOCOLS, "any", "all", "ip", "icmp6", "ipv6-icmp") or first.isdigit()
    protocols = words.take("protocol", _protocols) if words.accept("proto", "protocol") or named else [ANY_PROTOCOL]
    scope, flags = Scope(), set()

    def ports() -> Spans:
        if any(protocol not in WITH_PORTS for protocol in protocols):
            raise ValueError("port: expected tcp, udp or sctp before it")
        return words.take("port", partial(_numbers, SERVICES, 65535))

    def addresses(name: str) -> Spans:
        if words.peek() in ("port", "ports"):
            return ANY_ADDRESS
        return words.take(name, lambda text: _set(text, ANY_ADDRESS, scopes.network))

    for word in words.options("from", "to", "port", "ports", "type", "code", "log", "stateless"):
        if word == "from":
            scope = replace(scope, sources=addresses(word))
            scope = replace(scope, source_ports=ports() if words.accept("port", "ports") else scope.source_ports)
        elif word == "to":
            scope = replace(scope, destinations=addresses(word))
        elif word in ("port", "ports"):
            scope = replace(scope, destination_ports=ports())
        elif word in ("type", "code"):
            if len(protocols) != 1 or protocols[0] not in ICMP_TYPES:
                raise ValueError(f"{word}: expected icmp or icmpv6 before it")
            spans = words.take(word, partial(_numbers, ICMP_TYPES[protocols[0]] if word == "type" else {}, 255))
            scope = (
                replace(scope, source_ports=spans) if word == "type" else replace(scope, destination_ports=spans)
            )
        else:
            flags.add(word)
    versions = [
        {end >= scopes.IPV6 for span in side for end in span} for side in (scope.sources, scope.destinations)
    ]
    if versions[0].isdisjoint(versions[1]):
        raise ValueError("expected an IP version that both `from` and `to` have")
    return [replace(scope, protocol=protocol) for protocol in protocols], flags


def compile_rules(source: Source) -> Compiled:
    sets = scopes.SetTable()
    rules: list[FirewallRule] = []
    defaults: list[FirewallRule] = []

    def rule(line: int, allow: bool, flags: set[str], scope: Scope) -> FirewallRule:
        return FirewallRule(line, allow, "stateless" in flags, "log" in flags, sets.add(scope))

    def read(line: int, words: Words) -> None:
        verb = words.accept(*ALLOW, *DENY) or words.choose("allow", "deny", "default")
        if verb != "default":
            some, flags = _read_rule(words)
            rules.extend(rule(line, verb in ALLOW, flags, scope) for scope in some)
            return
        if defaults:
            raise ValueError("default: it is given twice")
        allow = (words.accept(*ALLOW, *DENY) or words.choose("allow", "deny")) in ALLOW
        defaults.append(rule(line, allow, set(words.options("log", "stateless")), Scope()))

    count = source.each(read, MAX_RULES)
    last = defaults or [rule(0, False, set(), Scope())]
    warnings = () if count else ("there are no rules, so all is denied",)
    return Compiled(encode(FirewallRules(sets.record(), rules + last)), count, warnings=warnings)
