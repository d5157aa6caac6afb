// The tunnels that the operator has disconnected. They are kept in a file, so that no crash connects them again.
#pragma once

#include <filesystem>
#include <set>

#include "machine/settings.hh"

namespace egw::agent {

class DisconnectedTunnels {
public:
    explicit DisconnectedTunnels(std::filesystem::path file);

    // Throws, and changes nothing, if the file cannot be written.
    void set(const std::string& tunnel, bool disconnected);
    void clear();

    // Marks those that the settings have, and forgets the rest.
    void mark(std::vector<TunnelSettings>& tunnels);

private:
    bool store(const std::set<std::string>& names) const;

    std::filesystem::path file_;  // a name on each line
    std::set<std::string> names_;
};

}  // namespace egw::agent
