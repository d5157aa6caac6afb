// Which flows a rule is for. Rules share their sets of addresses and ports, and name them by index.
#pragma once

#include <algorithm>

#include "function/datagram.hh"
#include "wire/record.hh"

namespace egw::function {

template <typename Value>
struct Span {
    Value first{};
    Value last{};

    auto fields() { return std::tie(first, last); }
};

// The spans are in order, and apart.
template <typename Value>
bool has(const std::vector<Span<Value>>& spans, const Value& value) {
    const auto span =
        std::partition_point(spans.begin(), spans.end(), [&](const Span<Value>& one) { return one.last < value; });
    return span != spans.end() && !(value < span->first);
}

struct RuleScope {
    static constexpr uint16_t any_protocol = 256, any_icmp = 257;

    uint16_t protocol = any_protocol;
    uint32_t sources = 0;  // index 0 is for any
    uint32_t destinations = 0;
    uint32_t source_ports = 0;
    uint32_t destination_ports = 0;

    auto fields() { return std::tie(protocol, sources, destinations, source_ports, destination_ports); }
};

struct ScopeSets {
    std::vector<std::vector<Span<Address>>> addresses;
    std::vector<std::vector<Span<uint16_t>>> ports;

    auto fields() { return std::tie(addresses, ports); }

    void check(const RuleScope& scope) const {
        expect(std::max(scope.sources, scope.destinations) < addresses.size() &&
               std::max(scope.source_ports, scope.destination_ports) < ports.size());
    }

    bool has_hosts(const RuleScope& scope, const FlowKey& key) const {
        return (scope.protocol == key.protocol || scope.protocol == RuleScope::any_protocol ||
                (scope.protocol == RuleScope::any_icmp && is_icmp(key.protocol))) &&
               (scope.sources == 0 || has(addresses[scope.sources], key.source())) &&
               (scope.destinations == 0 || has(addresses[scope.destinations], key.destination()));
    }
    bool has_ports(const RuleScope& scope, const FlowKey& key) const {
        return (scope.destination_ports == 0 || has(ports[scope.destination_ports], key.destination_port)) &&
               (scope.source_ports == 0 || has(ports[scope.source_ports], key.source_port));
    }
    bool covers(const RuleScope& scope, const FlowKey& key) const {
        return has_ports(scope, key) && has_hosts(scope, key);
    }
};

}  // namespace egw::function
