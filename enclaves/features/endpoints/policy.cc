#include "features/endpoints/policy.hh"

#include <algorithm>

#include "wire/ike/limits.hh"
#include "wire/ike/selectors.hh"

namespace egw::ike::endpoints {
namespace {

// Whether some of its packets may belong to the other.
bool may_lose_to(const TunnelRules& tunnel, const TunnelRules& other) {
    const auto any_within = [](const Selectors& some, const Selectors& bounds, unsigned longer_by) {
        return std::any_of(some.begin(), some.end(), [&](const Selector& one) {
            return std::any_of(bounds.begin(), bounds.end(), [&](const Selector& bound) {
                return one.prefix_length >= bound.prefix_length + longer_by && bound.has(one.prefix);
            });
        });
    };
    return any_within(other.remote, tunnel.remote, 0) && overlap(other.local, tunnel.local) &&
           (any_within(other.remote, tunnel.remote, 1) || any_within(other.local, tunnel.local, 0));
}

// Trust rule 12. An endpoint that holds a forwarded SA would take all that its selectors match, a narrower tunnel's
// packets too. So a tunnel that another one overlaps, other than its backup, relays instead.
void relay_if_overlapped(const Policy& policy, Tunnel& tunnel) {
    const auto traffic_of = [](const Tunnel& one) {
        return encode(one.rules.local, one.rules.remote, one.next_hops);
    };
    if (tunnel.action != Action::forward) return;
    for (const auto& [name, other] : policy.tunnels()) {
        if (may_lose_to(tunnel.rules, other.rules) && traffic_of(other) != traffic_of(tunnel))
            tunnel.action = Action::relay;
    }
}

// A protected tunnel whose packets were not encrypted would protect nothing.
void attach(Tunnel& tunnel, const TunnelEndpointRules& rules, const EndpointSection& section) {
    expect(rules.action <= Action::relay && rules.endpoints.empty() == (rules.action == Action::terminate));
    expect(rules.endpoints.size() <= limits::endpoints && rules.peer_endpoints.size() <= limits::endpoints);
    auto& attached = tunnel.attachments.get<TunnelEndpoints>();
    expect(std::exchange(attached.rules, &rules) == nullptr);
    for (const uint32_t index : rules.endpoints) {
        expect(index < section.endpoints.size());
        attached.endpoints.push_back(&section.endpoints[index]);
    }
    for (const Address& address : rules.peer_endpoints) expect(address.valid());
    if (rules.action == Action::terminate) return;
    for (const Proposal& proposal : tunnel.esp)
        expect(std::count(proposal.begin(), proposal.end(), Transform{TransformType::cipher, null_cipher, 0}) == 0);
    tunnel.action = rules.action;
    tunnel.next_hops = encode(rules.action, rules.endpoints);
}

}  // namespace

void read_section(Reader& sections, uint16_t format, Policy& policy) {
    const EndpointSection& section = policy.attachments.get<EndpointSection>() = sections.get<EndpointSection>();
    uint32_t& mtu = policy.attachments.get<EndpointMtu>().size;
    if (format >= policy_format) mtu = sections.get<uint32_t>();
    expect(section.endpoints.size() <= limits::endpoints && mtu >= limits::min_ipv4_mtu &&
           mtu <= limits::packet_size);
    for (const EndpointRules& endpoint : section.endpoints) {
        expect(!endpoint.name.empty() && endpoint.name.size() <= limits::identity_size);
        expect(endpoint.address.valid() && find_endpoint(policy, endpoint.name) == &endpoint);
    }
    for (const TunnelEndpointRules& rules : section.tunnels) attach(policy.at(rules.tunnel), rules, section);
    for (const TunnelEndpointRules& rules : section.tunnels) relay_if_overlapped(policy, policy.at(rules.tunnel));
}

const EndpointRules* find_endpoint(const Policy& policy, const std::string& name) {
    for (const EndpointRules& endpoint : policy.attachments.find<EndpointSection>()->endpoints) {
        if (endpoint.name == name) return &endpoint;
    }
    return nullptr;
}

bool reaches(const Tunnel& tunnel, const std::string& endpoint) {
    const auto* attached = tunnel.attachments.find<TunnelEndpoints>();
    return attached != nullptr && std::any_of(attached->endpoints.begin(), attached->endpoints.end(),
                                              [&](const EndpointRules* one) { return one->name == endpoint; });
}

// Bit 0 of a path ID is its direction, and bit 1 is set in every tunnel's ID. So bit 2 is the first that is free.
uint64_t hop_path_id(const Tunnel& tunnel) {
    return tunnel.attachments.find<TunnelEndpoints>()->without_chain ? tunnel.id : tunnel.id ^ 4;
}

}  // namespace egw::ike::endpoints
