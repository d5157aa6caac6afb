// The tenant's endpoints: the link to each, its hops, and its part in a protected tunnel's Child SAs.
#pragma once

#include "ike/state.hh"

namespace egw::ike::endpoints {

LinkReply serve(State& state, const LinkCall& call);

// Gives the delivery its tunnel's action. To forward, it also shares the inbound SA with each endpoint that is
// linked now. No other ever gets it, so none can be made to accept its packets a second time.
std::vector<Share> protect(State& state, const Session& session, Child& child, Delivery& delivery);

// The Data Plane Address payload, in our request for a Child SA and in the peer's.
void announce(const Policy& policy, const Tunnel& tunnel, const Path& path, Chain& chain);
void heed(const Policy& policy, Session& session, const Path& path, const Payloads& payloads);

}  // namespace egw::ike::endpoints
