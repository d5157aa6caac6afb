// The newest of a function's events, as lines in the form of Suricata's EVE log. Each has a number, from 0.
#pragma once

#include <deque>

#include "function/datagram.hh"
#include "function/json.hh"

namespace egw::function {

std::string to_text(const Address& address);

// The fields with which every event starts.
Json new_event(Time now, const char* type, const Datagram& datagram);

struct Signature {
    uint32_t generator = 0;
    uint32_t id = 0;
    uint32_t revision = 1;
    uint32_t severity = 2;
    std::string message;  // these two are JSON strings, with their quotes
    std::string category;

    auto fields() { return std::tie(generator, id, revision, severity, message, category); }
};

Json new_alert(Time now, const Datagram& datagram, const Signature& signature, bool blocked);

class Alerts {
public:
    void add(std::string line);
    void add(const Json& event) { add(event.finish()); }

    // As many as fit in `room` when encoded, from this number on; which is moved to that of the first that is
    // given.
    std::vector<std::string> read(uint64_t& first, size_t room) const;

    uint64_t total() const { return first_ + lines_.size(); }
    const std::deque<std::string>& lines() const { return lines_; }
    void start_at(uint64_t first) { first_ = first; }

private:
    std::deque<std::string> lines_;
    uint64_t first_ = 0;
    size_t size_ = 0;
};

}  // namespace egw::function
