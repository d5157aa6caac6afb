// The settings file, which `enclavegw generate` writes. docs/agent.md gives its keys.
#pragma once

#include <filesystem>

#include "machine/settings.hh"

namespace egw::agent {

// Relative paths start at the file's folder.
struct Configuration {
    std::string router_socket;  // Click's ControlSocket
    std::string bridge_socket;  // EnclaveIKEBridge's AGENT
    std::string bridge;         // that element's name
    std::string control_socket;
    Settings settings;
};

// Throws std::runtime_error, naming the file and the key.
Configuration read_configuration(const std::filesystem::path& file);

}  // namespace egw::agent
