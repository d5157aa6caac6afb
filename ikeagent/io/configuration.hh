// The settings file, which `enclavegw generate` writes, and the settings that come with a tenant's policy.
// docs/agent.md gives their keys.
#pragma once

#include <filesystem>
#include <map>

#include "machine/settings.hh"
#include "wire/channel.hh"
#include "wire/ike/limits.hh"

namespace egw::agent {

// Where one tenant has its place. Relative paths start at the file's folder.
struct TenantConfiguration {
    std::string router_socket;  // Click's ControlSocket
    std::string bridge_socket;  // EnclaveIKEBridge's AGENT
    std::string bridge;         // that element's name
    Settings settings;
    std::optional<PublicKey> key;  // of the only tenant that may provision it
    size_t most_tunnels = limits::tunnels;
    bool large = false;

    // Whether a tenant can go from here to there with its enclave and its SAs.
    bool keeps_enclave(const TenantConfiguration& other) const {
        Settings its = other.settings;
        its.most_clients = settings.most_clients;
        return settings == its && key == other.key && router_socket == other.router_socket;
    }
};

struct Configuration {
    std::string control_socket;
    std::map<std::string, TenantConfiguration> tenants;  // a file of version 1 has one, with no name,
    TenantSettings first_settings;                       // and these
};

// Both throw std::runtime_error, naming the key. `json` stands for the file's content.
Configuration read_configuration(const std::filesystem::path& file, const std::optional<std::string>& json = {});
TenantSettings read_tenant_settings(const std::string& json, const TenantConfiguration& configured);

}  // namespace egw::agent
