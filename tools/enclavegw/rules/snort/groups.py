"""Groups rules by the traffic that they could match, so that a packet is tested against few of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from enclavegw.rules import scopes
from enclavegw.rules.snort.model import NAMES, Rule
from enclavegw.wire.ids import APPLICATIONS, Area, IdsRuleSubject, RuleGroup, RuleGroupIndexedBy, RuleGroupInput
from enclavegw.wire.rules import ANY_PROTOCOL

FEW_PORTS = 128


def _indexes(rule: Rule, directions: Sequence[int]) -> list[tuple[RuleGroupIndexedBy, int]]:
    """By the most telling thing that a rule for raw data has."""
    by_http = [(RuleGroupIndexedBy.HTTP, direction) for direction in directions]
    sides = RuleGroupIndexedBy.DESTINATION_PORT, RuleGroupIndexedBy.SOURCE_PORT
    for by, spans in zip(sides, (rule.scope.destination_ports, rule.scope.source_ports), strict=True):
        if sum(last - first + 1 for first, last in spans) <= FEW_PORTS:
            ports = [port for first, last in spans for port in range(first, last + 1)]
            return [*product(sides if rule.both_ways else (by,), ports), *(by_http if rule.any_http_port else ())]
    if APPLICATIONS["http"] in rule.applications:
        return by_http
    if rule.applications:
        return [(RuleGroupIndexedBy.APPLICATION, rule.applications[0])]
    return [(RuleGroupIndexedBy.DIRECTION, direction) for direction in directions]


def _keys(rule: Rule) -> Iterator[int]:
    directions = (0, 1) if rule.from_server is None else (int(rule.from_server),)
    if rule.subject in (IdsRuleSubject.HTTP, IdsRuleSubject.NAME):
        name = next((test.area for test in rule.tests if test.area in NAMES), None)
        fast = rule.fast_pattern()
        area = name or (Area.RAW_HEADER if fast is None else rule.tests[fast].area)  # every message has a header
        subject = RuleGroupInput.NAME if name else RuleGroupInput.HTTP
        for direction in directions:
            yield RuleGroup.key(subject, area, scopes.TCP, RuleGroupIndexedBy.HTTP, direction)
        return
    subject = RuleGroupInput.PACKETS if rule.subject == IdsRuleSubject.PACKETS else RuleGroupInput.DATA
    if rule.scope.protocol == ANY_PROTOCOL and not rule.applications:
        yield RuleGroup.key(subject, Area.RAW, ANY_PROTOCOL, RuleGroupIndexedBy.NOTHING, 0)
        return
    for protocol in (scopes.TCP, scopes.UDP) if rule.scope.protocol == ANY_PROTOCOL else (rule.scope.protocol,):
        yield from (RuleGroup.key(subject, Area.RAW, protocol, *index) for index in _indexes(rule, directions))


def group_rules(rules: Sequence[Rule]) -> list[RuleGroup]:
    """Keys that have the same rules share a group."""
    by_key = defaultdict(list)
    for index, rule in enumerate(rules):
        for key in _keys(rule):
            by_key[key].append(index)
    by_rules = defaultdict(list)
    for key, indexes in by_key.items():
        by_rules[tuple(indexes)].append(key)
    return [RuleGroup(keys, indexes) for indexes, keys in by_rules.items()]
