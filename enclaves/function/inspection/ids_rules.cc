#include "function/inspection/ids_rules.hh"

#include "common/hashing.hh"

namespace egw::function {

bool Check::holds(const Datagram& datagram, uint8_t applications) const {
    if (field == Field::applications) return ((applications & mask) != 0) != negated;
    const IpPacket& ip = datagram.ip;
    const Bytes header = datagram.header;
    if (field >= Field::icmp_type ? !datagram.is_icmp() : field >= Field::tcp_flags && !datagram.is_tcp())
        return false;
    if (field == Field::identification && ip.version != 4) return false;
    const auto value = [&]() -> uint32_t {
        switch (field) {
            case Field::payload_size:
                return datagram.payload.size();
            case Field::hop_limit:
                return ip.hop_limit();
            case Field::traffic_class:
                return ip.traffic_class();
            case Field::identification:
                return ip.bytes.u16(4);
            case Field::protocol:
                return ip.protocol;
            case Field::tcp_flags:
                return datagram.tcp_flags();
            case Field::sequence:
                return header.u32(4);
            case Field::acknowledgement:
                return header.u32(8);
            case Field::window:
                return header.u16(14);
            case Field::icmp_type:
                return header[0];
            case Field::icmp_code:
                return header[1];
            case Field::icmp_id:
                return header.u16(4);
            default:
                return header.u16(6);
        }
    }() & mask;
    return (least <= value && value <= most) != negated;
}

// Rules that do not decrypt TLS end after their groups.
IdsRules::IdsRules(Bytes given) : digest(hash_bytes(given, 0) | 1) {
    Reader reader(given);
    checksums = reader.get<bool>();
    sets = reader.get<ScopeSets>();
    rules = reader.get<std::vector<IdsRule>>();
    for (IdsRule& rule : rules) prepare(rule);
    for (const RuleGroup& group : reader.get<std::vector<RuleGroup>>()) {
        for (const uint64_t key : group.keys) by_key_[key | uint64_t{1} << 63] = searchers_.size();
        searchers_.push_back(searcher_for(group));
    }
    if (!reader.done()) unreadable_tls = decode<UnreadableTls>(reader.rest());
    expect(unreadable_tls <= UnreadableTls::block);
}

void IdsRules::prepare(IdsRule& rule) {
    const uint32_t index = &rule - rules.data();
    sets.check(rule.scope);
    expect(is_json_string(rule.signature.message) && is_json_string(rule.signature.category));
    expect(rule.tests.size() <= limits::rule_tests);
    expect(!rule.fast_pattern || (*rule.fast_pattern < rule.tests.size() &&
                                  rule.tests[*rule.fast_pattern].pattern.size() >= Prefilter::shortest));
    bool needs_whole_body = false;
    for (Test& test : rule.tests) {
        test.prepare();
        reads_bodies |= is_body(test.area);
        needs_whole_body |= test.needs_whole_body;
    }
    for (const Threshold& threshold : rule.thresholds) expect(threshold.count != 0);
    if (rule.action == IdsRule::Action::drop) dropping.push_back(index);
    if (needs_whole_body) needing_whole_body.push_back(index);
}

IdsRules::Searcher IdsRules::searcher_for(const RuleGroup& group) const {
    std::vector<Prefilter::Literal> literals;
    std::vector<uint32_t> unfiltered;
    std::array<AddressIndex, 2> by_address;
    for (const uint32_t index : group.rules) {
        expect(index < rules.size());
        const IdsRule& rule = rules[index];
        if (const std::optional<uint8_t> fast = rule.fast_pattern) {
            const Test& content = rule.tests[*fast];
            literals.push_back({index,
                                Bytes(content.pattern).first(std::min(content.pattern.size(), Prefilter::longest)),
                                content.options != 0});
        } else if (rule.both_ways || !(by_address[0].add(index, sets.addresses[rule.scope.sources]) ||
                                       by_address[1].add(index, sets.addresses[rule.scope.destinations]))) {
            unfiltered.push_back(index);
        }
    }
    for (AddressIndex& one : by_address) one.finish();
    return {Prefilter(literals), std::move(unfiltered), std::move(by_address)};
}

void IdsRules::search(uint64_t key, const FlowKey& flow, Bytes text, Prefilter::Listener& listener,
                      Budget& budget) const {
    const uint32_t* index = by_key_.find(key);
    if (index == nullptr) return;
    const Searcher& searcher = searchers_[*index];
    const auto offer = [&](uint32_t rule) {
        --budget;
        if (listener.wants(rule)) listener.on_found(rule);
    };
    std::for_each(searcher.unfiltered.begin(), searcher.unfiltered.end(), offer);
    searcher.by_address[0].find(flow.source(), offer);
    searcher.by_address[1].find(flow.destination(), offer);
    searcher.prefilter.scan(text, listener, budget);
}

}  // namespace egw::function
