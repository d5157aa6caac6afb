#include "host/path_mtu.hh"

#include "wire/ip.hh"

namespace egw::host {

bool PathMtus::lower(const SaId& id, uint32_t mtu, Clock::duration lifetime) {
    const std::lock_guard held(mutex_);
    std::vector<SaReport> found;
    try {
        found = enclave_.report(id, 1);
    } catch (const Refusal&) {
        return false;  // the enclave is lost, which the packets' verdicts already say
    }
    if (found.empty() || id < found.front().parameters.id()) return false;
    if (std::max(mtu, min_mtu(id.remote.version)) < found.front().path_mtu && enclave_.set_path_mtu(id, mtu)) {
        const Clock::time_point due = due_[id] = Clock::now() + lifetime;
        next_due_ = std::min(next_due_.load(), due);
    }
    return true;
}

void PathMtus::restore_due() {
    const std::lock_guard held(mutex_);
    const Clock::time_point now = Clock::now();
    Clock::time_point next = Clock::time_point::max();
    for (auto entry = due_.begin(); entry != due_.end();) {
        if (entry->second <= now) {
            enclave_.set_path_mtu(entry->first, limits::packet_size);
            entry = due_.erase(entry);
        } else {
            next = std::min(next, entry++->second);
        }
    }
    next_due_ = next;
}

}  // namespace egw::host
