// A function's time, which is the host's, but never before the tenant signed (trust rule 10).
#pragma once

#include <algorithm>

#include "function/limits.hh"

namespace egw::function {

// A host's clock that is behind is moved forward as a whole, so that timers still run. That ends once the host's
// clock has caught up.
struct Clock {
    void raise_floor(uint64_t seconds_since_1970) {
        floor = std::max(floor, std::min(seconds_since_1970, latest_time / second) * second);
    }

    Time read(Time host_time) {
        host_time = std::min(host_time, latest_time);
        if (host_time >= last) offset = 0;
        if (host_time + offset < floor) offset = floor - host_time;
        return last = std::min(host_time + offset, latest_time);
    }

    Time floor = 0;
    Time offset = 0;
    Time last = 0;
};

}  // namespace egw::function
