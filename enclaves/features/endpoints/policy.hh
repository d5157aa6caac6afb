// The endpoints' section of the policy, checked and ready for use.
#pragma once

#include "features/endpoints/messages.hh"
#include "ike/policy.hh"

namespace egw::ike::endpoints {

// Attached to each Tunnel that the section names.
struct TunnelEndpoints {
    const TunnelEndpointRules* rules = nullptr;
    std::vector<const EndpointRules*> endpoints;
    bool without_chain = true;  // nothing lies between the peer's SA and the endpoints' hops
};

// Trust rule 8. An endpoint splits or refuses a larger packet by its DF bit, so the host may not choose the size.
struct EndpointMtu {
    uint32_t size = limits::usual_endpoint_mtu;
};

void read_section(Reader& sections, uint16_t format, Policy& policy);

const EndpointRules* find_endpoint(const Policy& policy, const std::string& name);
bool reaches(const Tunnel& tunnel, const std::string& endpoint);

// The path ID of the hops to a tunnel's endpoints. If it is not the peer's, no packet can go straight from the
// peer's SA to a hop (trust rule 4).
uint64_t hop_path_id(const Tunnel& tunnel);

}  // namespace egw::ike::endpoints
