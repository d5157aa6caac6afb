#include "function/inspection/candidates.hh"

namespace egw::function {

void Candidates::search_raw(Input input, Bytes text) {
    using IndexedBy = RuleGroup::IndexedBy;
    const uint16_t protocol = is_icmp(facts_.key.protocol) ? RuleScope::any_icmp : facts_.key.protocol;
    const auto search_by = [&](IndexedBy by, uint16_t value) {
        search(RuleGroup::key(input, Area::raw, protocol, by, value), text);
    };
    search(RuleGroup::key(input, Area::raw, RuleScope::any_protocol, IndexedBy::nothing, 0), text);
    search_by(IndexedBy::nothing, 0);
    search_by(IndexedBy::direction, facts_.from_server);
    for (const std::optional<FlowKey>& key : {std::optional(facts_.key), facts_.as_plain_http()}) {
        if (!key) continue;
        search_by(IndexedBy::destination_port, key->destination_port);
        search_by(IndexedBy::source_port, key->source_port);
    }
    if ((facts_.applications & application::http) != 0) search_by(IndexedBy::http, facts_.from_server);
    for (unsigned rest = facts_.applications & ~application::http; rest != 0; rest &= rest - 1)
        search_by(IndexedBy::application, rest & -rest);
}

bool Candidates::applies(const IdsRule& rule) const {
    const auto allows = [](IdsRule::Choice choice, bool fact) {
        return choice == IdsRule::Choice::either || (choice == IdsRule::Choice::yes) == fact;
    };
    const bool any_port = rule.any_http_port && (facts_.applications & application::http) != 0;
    const auto covers = [&](const FlowKey& key) {
        return (any_port || rules_.sets.has_ports(rule.scope, key)) && rules_.sets.has_hosts(rule.scope, key);
    };
    const auto covers_a_way = [&](const FlowKey& key) {
        return covers(key) || (rule.both_ways && covers(key.reversed()));
    };
    if (!allows(rule.from_server, facts_.from_server) || !allows(rule.established, facts_.established))
        return false;
    if (covers_a_way(facts_.key)) return true;
    const std::optional<FlowKey> plain = facts_.as_plain_http();
    return plain && covers_a_way(*plain);
}

}  // namespace egw::function
