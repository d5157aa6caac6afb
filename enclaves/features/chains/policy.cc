#include "features/chains/policy.hh"

#include <algorithm>

#include "features/endpoints/policy.hh"

namespace egw::ike::chains {
namespace {

struct StoredSection {
    SecretBytes encoded;  // the functions' secrets point into this
    ChainSection section;
};

// Only `relay` can hold packets to a chain.
void attach(Tunnel& tunnel, const ChainRules& chain, const ChainSection& section) {
    auto* endpoints = tunnel.attachments.find<endpoints::TunnelEndpoints>();
    Stages& stages = tunnel.attachments.get<Stages>();
    if (endpoints == nullptr) throw Malformed();
    expect(endpoints->rules->action == Action::relay && stages.empty() &&
           chain.stages.size() <= limits::chain_length);
    for (const uint32_t index : chain.stages) {
        expect(index < section.functions.size() &&
               std::count(chain.stages.begin(), chain.stages.end(), index) == 1);
        stages.push_back(&section.functions[index]);
        tunnel.next_hops = join(tunnel.next_hops, encode(stages.back()->name));
    }
    endpoints->without_chain = stages.empty();
}

}  // namespace

void read_section(Reader& sections, Policy& policy) {
    auto& [encoded, section] = policy.attachments.get<StoredSection>();
    encoded = encode<SecretBytes>(sections.get<ChainSection>());
    section = decode<ChainSection>(encoded);
    expect(section.functions.size() <= limits::functions && section.tunnels.size() <= limits::chained_tunnels);
    for (const FunctionRules& function : section.functions) {
        const FlowSplit& split = function.split;
        expect(find_function(policy, function.name) == &function && split.first.valid() &&
               split.first.version == 4);
        expect(split.instances != 0 && split.instances <= limits::instances);
    }
    for (const ChainRules& chain : section.tunnels) attach(policy.at(chain.tunnel), chain, section);
}

const FunctionRules* find_function(const Policy& policy, const std::string& name) {
    const auto* stored = policy.attachments.find<StoredSection>();
    if (stored == nullptr) return nullptr;
    for (const FunctionRules& function : stored->section.functions) {
        if (function.name == name) return &function;
    }
    return nullptr;
}

Stages stages_of(const Tunnel& tunnel) {
    const Stages* stages = tunnel.attachments.find<Stages>();
    return stages != nullptr ? *stages : Stages();
}

}  // namespace egw::ike::chains
