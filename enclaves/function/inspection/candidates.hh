// The rules that the packet in hand could match: those for its flow whose fast pattern has been found.
#pragma once

#include "function/inspection/application.hh"
#include "function/inspection/ids_rules.hh"

namespace egw::function {

// What a rule's header, its `flow` and its application protocol are compared with.
struct FlowFacts {
    FlowKey key;
    bool from_server = false;
    bool established = false;
    uint8_t applications = 0;
    bool decrypted = false;

    // Rules for HTTP name its usual port, so HTTP inside TLS counts as on that port too.
    std::optional<FlowKey> as_plain_http() const {
        if (!decrypted || (applications & application::http) == 0) return std::nullopt;
        FlowKey plain = key;
        (from_server ? plain.source_port : plain.destination_port) = 80;
        return plain;
    }
};

class Candidates final : private Prefilter::Listener {
public:
    using Input = RuleGroup::Input;

    Candidates(IdsRules& rules, Budget& budget) : rules_(rules), budget_(budget) {}

    // For rules that are about to be loaded.
    void reserve(size_t count) { last_search_.resize(std::max(count, last_search_.size())); }

    void begin(const FlowFacts& facts) {
        facts_ = facts;
        clear();
    }
    void clear() { ++searches_, found.clear(); }

    void search_raw(Input input, Bytes text);
    void search_area(Input input, Area area, Bytes text) {
        rules_.search({area_key(input, area)}, facts_.key, text, *this, budget_);
    }
    bool has_rules_for(Input input, Area area) const { return rules_.has_group(area_key(input, area)); }
    void add(uint32_t index) {
        if (wants(index)) on_found(index);
    }

    bool applies(const IdsRule& rule) const { return applies(rule, facts_); }

    // Whether it was tried on this flow while that had only these application protocols.
    bool applied_with(const IdsRule& rule, uint8_t applications) const;

    std::vector<uint32_t> found;

private:
    bool applies(const IdsRule& rule, const FlowFacts& facts) const;
    uint64_t area_key(Input input, Area area) const {
        return RuleGroup::key(input, area, protocol::tcp, RuleGroup::IndexedBy::http, facts_.from_server);
    }
    bool wants(uint32_t index) const override { return last_search_[index] != searches_; }
    void on_found(uint32_t index) override {
        last_search_[index] = searches_;
        if (applies(rules_.rules[index])) found.push_back(index);
    }

    IdsRules& rules_;
    Budget& budget_;
    FlowFacts facts_;
    uint64_t searches_ = 0;
    std::vector<uint64_t> last_search_;  // that found each rule
};

}  // namespace egw::function
