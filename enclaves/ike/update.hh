// Trust rule 10: a new policy ends the SAs that it disallows, and no others.
#pragma once

#include "ike/state.hh"

namespace egw::ike {

struct CheckedPolicy {
    std::unique_ptr<Policy> policy;
    Digest digest;
};

// Throws if the policy may not follow the one in force.
CheckedPolicy check_policy(const State& state, const channel::Mandate& mandate, Bytes provisions);

// The first policy, or a later one. If it is refused, nothing changes.
void update_policy(State& state, const channel::Mandate& mandate, Bytes provisions);

// The Child SAs and hops that the policy in force allows: all, or one endpoint's.
Roll call_roll(const State& state);
Roll call_roll(const State& state, const Link& link);

}  // namespace egw::ike
