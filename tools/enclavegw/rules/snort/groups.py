"""Groups rules by the traffic that they could match, so that a packet is tested against few of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from enclavegw.rules import scopes
from enclavegw.rules.snort.model import Rule
from enclavegw.wire.ids import Area, IdsRuleSubject, RuleGroup, RuleGroupIndexedBy, RuleGroupInput

FEW_PORTS = 128


def _keys(rule: Rule) -> Iterator[int]:
    directions = (0, 1) if rule.from_server is None else (int(rule.from_server),)
    if rule.subject == IdsRuleSubject.HTTP:
        fast = rule.fast_pattern()
        area = Area.RAW_HEADER if fast is None else rule.tests[fast].area  # every message has the first
        for direction in directions:
            yield RuleGroup.key(RuleGroupInput.HTTP, area, scopes.TCP, RuleGroupIndexedBy.HTTP, direction)
        return
    subject = RuleGroupInput.PACKETS if rule.subject == IdsRuleSubject.PACKETS else RuleGroupInput.DATA
    key = partial(RuleGroup.key, subject, Area.RAW, rule.scope.protocol)
    if rule.any_http_port:
        yield from (key(RuleGroupIndexedBy.HTTP, direction) for direction in directions)
    sides = RuleGroupIndexedBy.DESTINATION_PORT, RuleGroupIndexedBy.SOURCE_PORT
    for by, spans in zip(sides, (rule.scope.destination_ports, rule.scope.source_ports), strict=True):
        if sum(last - first + 1 for first, last in spans) <= FEW_PORTS:
            for side in sides if rule.both_ways else (by,):
                yield from (key(side, port) for first, last in spans for port in range(first, last + 1))
            return
    yield key(RuleGroupIndexedBy.NOTHING, 0)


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
