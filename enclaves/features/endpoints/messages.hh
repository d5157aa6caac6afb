// Endpoints, the tenant's VMs that a protected tunnel's traffic reaches as ESP: their section of the policy, and
// the ECalls that serve them.
//
// A link is the attested channel from EnclaveIKE to one endpoint. A hop is the pair of SAs between that endpoint
// and EnclaveESP, for one tunnel. Both SAs have the same SPI, which names the hop as it would a Child SA.
#pragma once

#include "wire/record.hh"
#include "wire/sa.hh"

extern "C" {

// In EnclaveIKE. Takes an encoded ike::EndpointCall, and gives an encoded ike::EndpointReply.
uint32_t ike_endpoint(void* message, uint32_t size, void* reply_out);

// In EnclaveESP, as ike_provision. The enclave becomes an endpoint, and takes its SAs from a remote EnclaveIKE.
uint32_t esp_provision(void* message, uint32_t size, void* reply_out);
}

namespace egw::limits {

constexpr size_t endpoints = 256;
constexpr size_t hops = 4096;                  // pairs of an endpoint and a tunnel
constexpr size_t keep_list = 2048;             // SAs that one datagram names to an endpoint
constexpr uint32_t usual_endpoint_mtu = 1452;  // what then fits any tunnel over a path of 1500 bytes

}  // namespace egw::limits

namespace egw::ike {

struct EndpointRules {
    std::string name;
    Address address;
    std::string tag{};  // follows the name in its certificate, so that another tag withdraws the certificate

    auto fields() { return std::tie(name, address, tag); }
};

// For a tunnel that does more than terminate.
struct TunnelEndpointRules {
    uint32_t tunnel = 0;  // index in TunnelSection::tunnels
    Action action = Action::terminate;
    std::vector<uint32_t> endpoints;      // indexes in EndpointSection::endpoints; none only to terminate
    std::vector<Address> peer_endpoints;  // for the Data Plane Address payload

    auto fields() { return std::tie(tunnel, action, endpoints, peer_endpoints); }
};

// From format 5 on, the size of the largest packet that an endpoint sends follows it, as a uint32_t.
struct EndpointSection {
    std::vector<EndpointRules> endpoints;
    std::vector<TunnelEndpointRules> tunnels;

    auto fields() { return std::tie(endpoints, tunnels); }
};

enum class EndpointIntent : uint8_t {
    connect,  // a hello. The channel that there is stays until another is answered.
    receive,  // `data` is the endpoint's message
    new_hop,  // `data` is the tunnel's name
    probe,    // a record, which tells the endpoint to `keep` only these SAs
    disconnect,
};

struct EndpointCall {
    EndpointIntent intent = EndpointIntent::connect;
    std::string endpoint;
    Bytes data;
    Address local;  // ours, and the MTU, on the way to the endpoint
    uint32_t mtu = 0;
    std::optional<std::vector<uint32_t>> keep;

    auto fields() { return std::tie(intent, endpoint, data, local, mtu, keep); }
};

struct EndpointReply {
    Buffer message;                        // for the endpoint
    std::optional<uint64_t> acknowledged;  // its last record; 0 when it has taken the proof
    uint32_t hop = 0;
    Buffer delivery;  // of that hop, for EnclaveESP

    auto fields() { return std::tie(message, acknowledged, hop, delivery); }
};

}  // namespace egw::ike
