// The agent's settings: when to do things. What may be done is the tenant's policy, inside the enclave.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "wire/sa.hh"

namespace egw::agent {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::milliseconds;
using namespace std::chrono_literals;

constexpr Time never = Time::max();

enum class Start { always, traffic, respond };

// When ESP goes in UDP although there is no NAT.
enum class ForcedUdp { never, over_ipv4, always };

// What an agent may do, given that another may serve the same tunnels at the same addresses.
enum class GatewayRole : uint8_t {
    active,
    standby,       // it has no SA, and sends nothing
    taking_over,   // in an upgrade, it sets every tunnel up beside the old agent's SAs
    handing_over,  // the old agent keeps the SAs that it has, and begins none
};
inline bool may_begin_sas(GatewayRole role) {
    return role == GatewayRole::active || role == GatewayRole::taking_over;
}
inline constexpr std::array gateway_role_names{"active", "standby", "taking_over", "handing_over"};

// Where the other agent last had a tunnel's peer. There is a port only if the peer must call, and is behind a NAT.
struct KnownPeer {
    Address address;
    uint16_t port = 0;
};
using KnownPeers = std::map<std::string, KnownPeer>;  // by tunnel

struct TunnelSettings {
    std::string name;
    Address peer;  // none for any
    Start start = Start::always;
    Selectors local;
    Selectors remote;
    Duration ike_lifetime = 4h;
    Duration esp_lifetime = 1h;
    Duration liveness = 10s;  // 0 for no checks
    Duration timeout = 30s;   // for a request's response
    Duration keepalive = 20s;
    egw::Action action = egw::Action::terminate;
    std::vector<std::string> endpoints{};
    std::vector<std::string> chain{};  // of functions

    // The policy's, as people wrote them, for messages alone.
    std::string ike;
    std::string esp;
    std::string local_id;
    std::string remote_id;
    bool signs = false;  // with a certificate
    bool has_ppk = false;
    uint8_t local_id_type = 0;  // as in an ID payload
    uint8_t remote_id_type = 0;

    std::map<std::string, uint64_t>
        expiry{};  // of its certificates and CRLs, in seconds since 1970, for the status

    ForcedUdp forced_udp = ForcedUdp::never;
    bool any_subnets = false;  // its subnets are everything, and any part that the peer accepts is enough
    uint16_t peer_port = 500;
    std::string backup_for{};
    std::string peer_error{};   // why its host name gives no address
    bool disconnected = false;  // from its start

    bool remote_is_dn() const { return remote_id_type == 9; }
    bool forces_udp_to(const Address& remote) const {
        return forced_udp == ForcedUdp::always || (forced_udp == ForcedUdp::over_ipv4 && remote.version == 4);
    }
};

struct EndpointSettings {
    std::string name;
    Address address;
};

struct FunctionSettings {
    std::string name;
    std::vector<std::string> stages;  // the element of each instance
};

// The tenant's part, which changes with its policy.
struct TenantSettings {
    std::vector<TunnelSettings> tunnels;
    std::vector<EndpointSettings> endpoints{};
    std::vector<FunctionSettings> functions{};
};

// The operator's part.
struct Settings {
    std::vector<Address> addresses;  // for IKE and ESP; none for all that the kernel has
    uint32_t mtu = 1500;             // at most
    Address inside_address{};        // none if it can have no endpoints
    uint32_t inside_mtu = 1500;
    size_t most_clients = 0;
    bool in_pair = false;                   // a standby pair
    std::optional<uint32_t> socket_mark{};  // in kernel mode, the mark with which the router sends

    bool operator==(const Settings& other) const = default;
};

}  // namespace egw::agent
