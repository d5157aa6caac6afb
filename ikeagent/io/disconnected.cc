#include "io/disconnected.hh"

#include <cstring>
#include <fstream>

namespace egw::agent {

DisconnectedTunnels::DisconnectedTunnels(std::filesystem::path file) : file_(std::move(file)) {
    std::ifstream stored(file_);
    for (std::string name; std::getline(stored, name);) names_.insert(name);
}

void DisconnectedTunnels::set(const std::string& tunnel, bool disconnected) {
    std::set<std::string> names = names_;
    const bool changed = disconnected ? names.insert(tunnel).second : names.erase(tunnel) != 0;
    if (changed && !store(names))
        throw std::invalid_argument("cannot write " + file_.string() + ": " + std::strerror(errno));
    names_ = std::move(names);
}

void DisconnectedTunnels::clear() {
    names_.clear();
    store(names_);
}

void DisconnectedTunnels::mark(std::vector<TunnelSettings>& tunnels) {
    std::set<std::string> kept;
    for (TunnelSettings& tunnel : tunnels) {
        tunnel.disconnected = names_.contains(tunnel.name);
        if (tunnel.disconnected) kept.insert(tunnel.name);
    }
    if (kept != names_) store(kept);
    names_ = std::move(kept);
}

bool DisconnectedTunnels::store(const std::set<std::string>& names) const {
    if (names.empty()) return std::remove(file_.c_str()) == 0 || errno == ENOENT;
    const std::string draft = file_.string() + ".new";
    std::ofstream out(draft);
    for (const std::string& name : names) out << name << '\n';
    out.close();
    return out && std::rename(draft.c_str(), file_.c_str()) == 0;
}

}  // namespace egw::agent
