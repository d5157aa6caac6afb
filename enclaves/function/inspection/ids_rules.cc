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
        if (rule.subject == IdsRule::Subject::http && test.kind == Test::Kind::content && test.area == Area::raw &&
            !test.negated &&
            (!rule.raw_content || test.pattern.size() > rule.tests[*rule.raw_content].pattern.size()))
            rule.raw_content = &test - rule.tests.data();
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
            continue;
        }
        const std::array<uint32_t, 2> ends{rule.scope.sources, rule.scope.destinations};
        const auto size_at = [&](size_t end) {
            return ends[end] == 0 ? UINT64_MAX
                                  : AddressIndex::size_of(sets.addresses[ends[end]]).value_or(UINT64_MAX);
        };
        const size_t narrower = size_at(0) <= size_at(1) ? 0 : 1;
        if (size_at(narrower) == UINT64_MAX) {
            unfiltered.push_back(index);
            continue;
        }
        by_address[narrower].add(index, sets.addresses[ends[narrower]]);
        if (rule.both_ways) by_address[1 - narrower].add(index, sets.addresses[ends[narrower]]);
    }
    for (AddressIndex& one : by_address) one.finish();
    Prefilter prefilter(literals);
    return {std::move(literals), std::move(prefilter), std::move(unfiltered), std::move(by_address)};
}

// Nothing is ever evicted, so no traffic can make it build prefilters without end.
const Prefilter* IdsRules::joined(const uint32_t* searchers, size_t count, size_t text_size) try {
    const uint64_t key =
        hash_bytes({reinterpret_cast<const uint8_t*>(searchers), count * sizeof *searchers}, 0) | 1;
    Combination* combination = combinations_.find(key);
    if (combination == nullptr) {
        if (combination_count_ == limits::group_combinations) return nullptr;
        ++combination_count_;
        combination = &combinations_[key];
        combination->searchers.assign(searchers, searchers + count);
    }
    if (!std::equal(searchers, searchers + count, combination->searchers.begin(), combination->searchers.end()))
        return nullptr;
    const bool was_due = combination->searched >= limits::searched_before_joining;
    if (!was_due) combination->searched += text_size;
    if (!was_due && combination->searched >= limits::searched_before_joining) {
        std::vector<Prefilter::Literal> literals;
        for (const uint32_t index : combination->searchers)
            literals.insert(literals.end(), searchers_[index].literals.begin(), searchers_[index].literals.end());
        if (joined_literals_ + literals.size() > limits::joined_literals) return nullptr;
        joined_literals_ += literals.size();
        combination->prefilter.emplace(literals);
    }
    return combination->prefilter ? &*combination->prefilter : nullptr;
} catch (const std::bad_alloc&) {
    return nullptr;
}

void IdsRules::search(const GroupKeys& keys, const FlowKey& flow, Bytes text, Prefilter::Listener& listener,
                      Budget& budget) {
    const auto offer = [&](uint32_t rule) {
        --budget;
        if (listener.wants(rule)) listener.on_found(rule);
    };
    std::array<uint32_t, std::tuple_size_v<GroupKeys>> with_literals;
    size_t count = 0;
    for (size_t i = 0; i < keys.size() && keys[i] != 0 && budget >= 0; ++i) {
        const uint32_t* index = by_key_.find(keys[i]);
        if (index == nullptr) continue;
        const Searcher& searcher = searchers_[*index];
        std::for_each(searcher.unfiltered.begin(), searcher.unfiltered.end(), offer);
        searcher.by_address[0].find(flow.source(), offer);
        searcher.by_address[1].find(flow.destination(), offer);
        if (!searcher.literals.empty() && !text.empty()) with_literals[count++] = *index;
    }
    if (const Prefilter* one = count > 1 ? joined(with_literals.data(), count, text.size()) : nullptr)
        return one->scan(text, listener, budget);
    for (size_t i = 0; i < count && budget >= 0; ++i)
        searchers_[with_literals[i]].prefilter.scan(text, listener, budget);
}

}  // namespace egw::function
