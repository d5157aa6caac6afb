// Trust rule 10: a new policy ends the SAs that it disallows, and no others.
#pragma once

#include "ike/state.hh"

namespace egw::ike {

struct CheckedPolicy {
    std::unique_ptr<Policy> policy;
    Digest digest;
};

// Throws if the policy may not follow the one in force.
CheckedPolicy check_policy(const State& state, const channel::VerifiedManifest& manifest, Bytes provisions);

// The first policy, or a later one. If it is refused, nothing changes.
void update_policy(State& state, const channel::VerifiedManifest& manifest, Bytes provisions);

// Of the policy in force.
std::vector<const Child*> allowed_children(const State& state);
SaKeepList empty_keep_list(const State& state);
SaKeepList make_keep_list(const State& state);  // for EnclaveESP: those Child SAs, and the features' SAs

}  // namespace egw::ike
