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
struct Place {
    std::string router_socket;  // Click's ControlSocket
    std::string bridge_socket;  // EnclaveIKEBridge's AGENT
    std::string bridge;         // that element's name
    Settings settings;
    std::optional<PublicKey> key;  // of the only tenant that may provision it
    size_t most_tunnels = limits::tunnels;
    bool large = false;

    bool operator==(const Place& other) const = default;
};

struct Configuration {
    std::string control_socket;
    std::map<std::string, Place> tenants;  // a file of version 1 has one, with no name,
    TenantSettings first_settings;         // and these
};

// Both throw std::runtime_error, naming the key.
Configuration read_configuration(const std::filesystem::path& file);
TenantSettings read_tenant_settings(const std::string& json, const Place& place);

}  // namespace egw::agent
