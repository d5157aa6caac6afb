#include "function/inspection/candidates.hh"

namespace egw::function {

void Candidates::search_raw(Input input, Bytes text) {
    using IndexedBy = RuleGroup::IndexedBy;
    const uint16_t protocol = is_icmp(facts_.key.protocol) ? RuleScope::any_icmp : facts_.key.protocol;
    GroupKeys keys{RuleGroup::key(input, Area::raw, RuleScope::any_protocol, IndexedBy::nothing, 0)};
    size_t count = 1;
    const auto search_by = [&](IndexedBy by, uint16_t value) {
        keys.at(count++) = RuleGroup::key(input, Area::raw, protocol, by, value);
    };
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
    rules_.search(keys, facts_.key, text, *this, budget_);
}

bool Candidates::applied_with(const IdsRule& rule, uint8_t applications) const {
    FlowFacts earlier = facts_;
    earlier.applications = applications;
    return applies(rule, earlier) && std::all_of(rule.checks.begin(), rule.checks.end(), [&](const Check& one) {
               return one.field != Check::Field::applications || ((applications & one.mask) != 0) != one.negated;
           });
}

bool Candidates::applies(const IdsRule& rule, const FlowFacts& facts) const {
    const auto allows = [](IdsRule::Choice choice, bool fact) {
        return choice == IdsRule::Choice::either || (choice == IdsRule::Choice::yes) == fact;
    };
    const bool any_port = rule.any_http_port && (facts.applications & application::http) != 0;
    const auto covers = [&](const FlowKey& key) {
        return (any_port || rules_.sets.has_ports(rule.scope, key)) && rules_.sets.has_hosts(rule.scope, key);
    };
    const auto covers_a_way = [&](const FlowKey& key) {
        return covers(key) || (rule.both_ways && covers(key.reversed()));
    };
    if (!allows(rule.from_server, facts.from_server) || !allows(rule.established, facts.established)) return false;
    if (covers_a_way(facts.key)) return true;
    const std::optional<FlowKey> plain = facts.as_plain_http();
    return plain && covers_a_way(*plain);
}

}  // namespace egw::function
