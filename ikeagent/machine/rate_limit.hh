// Says whether something may happen again in this period.
#pragma once

#include "machine/settings.hh"

namespace egw::agent {

class RateLimit {
public:
    RateLimit(size_t most, Duration period) : most_(most), period_(period) {}

    bool allow(Time now) {
        if (now >= period_end_) {
            period_end_ = now + period_;
            count_ = 0;
        }
        return ++count_ <= most_;
    }

private:
    size_t most_;
    Duration period_;
    Time period_end_{};
    size_t count_ = 0;
};

}  // namespace egw::agent
