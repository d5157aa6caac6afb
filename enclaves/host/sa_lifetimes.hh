// When each Child SA must end. The agent ends them sooner; the router keeps these times for when the agent is down.
#pragma once

#include <chrono>
#include <set>
#include <unordered_map>
#include <vector>

#include "host/descriptor.hh"

namespace egw::host {

// For one thread at a time.
class SaLifetimes {
public:
    SaLifetimes();

    void set(uint32_t child, std::chrono::milliseconds left);
    void forget(uint32_t child);

    // Readable when `take_expired` may have something.
    int descriptor() const { return timer_.get(); }
    std::vector<uint32_t> take_expired(size_t most);

private:
    using Clock = std::chrono::steady_clock;

    void arm();

    Descriptor timer_;
    std::unordered_map<uint32_t, Clock::time_point> ends_;
    std::set<std::pair<Clock::time_point, uint32_t>> by_time_;
};

}  // namespace egw::host
