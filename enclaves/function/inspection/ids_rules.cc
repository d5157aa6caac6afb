#include "function/inspection/ids_rules.hh"

namespace egw::function {

bool Check::holds(const Datagram& datagram) const {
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

IdsRules::IdsRules(Bytes given) {
    Reader reader(given);
    checksums = reader.get<bool>();
    sets = reader.get<ScopeSets>();
    rules = reader.get<std::vector<IdsRule>>();

    for (IdsRule& rule : rules) {
        sets.check(rule.scope);
        expect(is_json_string(rule.signature.message) && is_json_string(rule.signature.category));
        expect(rule.tests.size() <= limits::rule_tests);
        expect(!rule.fast_pattern || (*rule.fast_pattern < rule.tests.size() &&
                                      rule.tests[*rule.fast_pattern].pattern.size() >= Prefilter::shortest));
        for (Test& test : rule.tests) {
            test.prepare();
            reads_forms |= test.area == Area::form;
        }
        for (const Threshold& threshold : rule.thresholds) expect(threshold.count != 0);
        if (rule.action == IdsRule::Action::drop) dropping.push_back(&rule - rules.data());
    }
    for (const RuleGroup& group : decode<std::vector<RuleGroup>>(reader.rest())) {
        std::vector<Prefilter::Literal> literals;
        std::vector<uint32_t> unfiltered;
        for (const uint32_t index : group.rules) {
            expect(index < rules.size());
            if (const std::optional<uint8_t> fast = rules[index].fast_pattern) {
                const Test& content = rules[index].tests[*fast];
                literals.push_back(
                    {index, Bytes(content.pattern).first(std::min(content.pattern.size(), Prefilter::longest)),
                     content.options != 0});
            } else {
                unfiltered.push_back(index);
            }
        }
        for (const uint64_t key : group.keys) by_key_[key | uint64_t{1} << 63] = searchers_.size();
        searchers_.push_back({Prefilter(literals), std::move(unfiltered)});
    }
}

void IdsRules::search(uint64_t key, Bytes text, Prefilter::Listener& listener, Budget& budget) const {
    const uint32_t* index = by_key_.find(key);
    if (index == nullptr) return;
    const Searcher& searcher = searchers_[*index];
    budget -= searcher.unfiltered.size();
    for (const uint32_t rule : searcher.unfiltered) {
        if (listener.wants(rule)) listener.found(rule);
    }
    searcher.prefilter.scan(text, listener, budget);
}

}  // namespace egw::function
