// The status that EnclaveIKE signs for its tenant. wire/gateway_status.hh gives the messages.
#pragma once

#include "ike/state.hh"
#include "wire/gateway_status.hh"

namespace egw::ike {

Buffer serve_status(State& state, const StatusCall& call);

}  // namespace egw::ike
