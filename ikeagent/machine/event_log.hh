// What one tunnel has been through, for the log and the status.
#pragma once

#include "machine/context.hh"
#include "machine/timing.hh"

namespace egw::agent {

class EventLog {
public:
    EventLog(Context& context, const std::string& tunnel) : context_(context), tunnel_(tunnel) {}

    void info(const std::string& text) {
        logged_until_ = {};
        context_.traces.add(context_.now, tunnel_, {}, text);
        context_.log(LogMessage::Level::info, tunnel_ + ": " + text);
    }

    // An error that repeats is logged once in a while. Anyone can cause some, so all are limited.
    void fail(const std::string& error) {
        if ((error != last_error || context_.now >= logged_until_) && errors_.allow(context_.now) &&
            context_.warnings.allow(context_.now)) {
            context_.log(LogMessage::Level::warning, tunnel_ + ": " + error);
            logged_until_ = context_.now + timing::repeated_message;
        }
        context_.traces.add(context_.now, tunnel_, {}, "error: " + error);
        ++error_count;
        last_error = error;
        last_error_time = context_.seconds_since_1970;
    }

    std::string last_error;
    uint64_t last_error_time = 0;
    uint64_t error_count = 0;
    uint64_t connections = 0;
    uint64_t ike_rekeys = 0;
    uint64_t child_rekeys = 0;
    uint64_t retransmissions = 0;

private:
    Context& context_;
    const std::string& tunnel_;
    Time logged_until_{};
    RateLimit errors_{10, timing::repeated_message};
};

}  // namespace egw::agent
