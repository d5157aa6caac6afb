// The agent's settings: when to do things. What may be done is the tenant's policy, inside the enclave.
#pragma once

#include <chrono>
#include <string>

#include "wire/sa.hh"

namespace egw::agent {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::milliseconds;
using namespace std::chrono_literals;

constexpr Time never = Time::max();

enum class Start { always, traffic, respond };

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

    std::string backup_for{};
    std::string peer_error{};   // why its host name gives no address
    bool disconnected = false;  // from its start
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
    Address address;
    uint32_t mtu = 1500;
    Address inside_address{};  // none if it can have no endpoints
    uint32_t inside_mtu = 1500;
    size_t most_clients = 0;

    bool operator==(const Settings& other) const = default;
};

}  // namespace egw::agent
