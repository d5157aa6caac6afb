// Keeps the recent exchanges of the tunnels that someone follows, as lines of text.
#pragma once

#include <deque>

#include "machine/settings.hh"
#include "wire/ike_ecalls.hh"

namespace egw::agent {

// A line for the message, and then one for each payload.
std::vector<std::string> describe(const ike::TracedMessage& message, const Address& peer);

class Traces {
public:
    struct Trace {
        Address peer;
        Time until;
        uint64_t first = 0;  // the number of the oldest line
        std::deque<std::pair<Time, std::string>> lines{};
    };

    // Starts a tunnel's trace, or keeps it going for a few more seconds.
    const Trace& follow(Time now, const TunnelSettings& tunnel);
    bool any(Time now);

    // Until a peer has said who it is, the tunnel is empty. The line then goes to each tunnel that it could be.
    void add(Time now, const std::string& tunnel, const Address& peer, const std::string& line);

private:
    std::map<std::string, Trace> traces_;
};

}  // namespace egw::agent
