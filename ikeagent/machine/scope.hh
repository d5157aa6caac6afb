// What the parts of one tunnel share.
#pragma once

#include "machine/journal.hh"
#include "machine/leftovers.hh"

namespace egw::agent {

struct Scope {
    // An SA is rekeyed in the last tenth of its lifetime. One whose rekey fails gets a tenth more, and at
    // least the time that a request may take.
    Time rekey_time(Duration lifetime) const { return context.sometime(lifetime * 9 / 10, lifetime); }
    Time expiry_time(Duration lifetime) const {
        return context.now + lifetime + std::max(lifetime / 10, settings.timeout);
    }

    // Until when we leave it to the peer to delete what it has replaced.
    Time patience() const { return context.now + 2 * settings.timeout; }
    Time after_collision() const { return context.sometime(timing::after_collision / 10, timing::after_collision); }

    Context& context;
    Leftovers& leftovers;
    const TunnelSettings& settings;
    Journal& journal;
    Tunnel* tunnel;
    Steering sending;  // for the Child SAs in use: `stand_by` while another tunnel has the traffic
};

}  // namespace egw::agent
