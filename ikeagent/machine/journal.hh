// What one tunnel has been through, for the log and the status.
#pragma once

#include "machine/context.hh"
#include "machine/timing.hh"

namespace egw::agent {

// Says whether something may happen again in this period.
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

class Journal {
public:
    Journal(Context& context, const std::string& tunnel) : context_(context), tunnel_(tunnel) {}

    void tell(const std::string& text) {
        logged_until_ = {};
        context_.note(Note::Level::info, tunnel_ + ": " + text);
    }

    // An error that repeats is logged once in a while. Strangers can cause some, so all are limited.
    void fail(const std::string& error) {
        if ((error != last_error || context_.now >= logged_until_) && errors_.allow(context_.now)) {
            context_.note(Note::Level::warning, tunnel_ + ": " + error);
            logged_until_ = context_.now + timing::same_note;
        }
        last_error = error;
        last_error_time = context_.seconds_since_1970;
    }

    std::string last_error;
    uint64_t last_error_time = 0;
    uint64_t connections = 0;
    uint64_t ike_rekeys = 0;
    uint64_t child_rekeys = 0;
    uint64_t retransmissions = 0;

private:
    Context& context_;
    const std::string& tunnel_;
    Time logged_until_{};
    RateLimit errors_{10, timing::same_note};
};

}  // namespace egw::agent
