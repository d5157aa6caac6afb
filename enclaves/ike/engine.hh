// Takes each Call to the exchange that it belongs to, and keeps the message IDs.
#pragma once

#include "ike/state.hh"

namespace egw::ike {

Reply serve(State& state, const Call& call);

}  // namespace egw::ike
