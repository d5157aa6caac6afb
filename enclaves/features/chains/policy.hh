// The chains' section of the policy, checked and ready for use.
#pragma once

#include "features/chains/messages.hh"
#include "ike/policy.hh"

namespace egw::ike::chains {

using Stages = std::vector<const FunctionRules*>;  // from the peer's end

// The endpoints' section must have been read.
void read_section(Reader& sections, Policy& policy);

const FunctionRules* find_function(const Policy& policy, const std::string& name);
Stages stages_of(const Tunnel& tunnel);

}  // namespace egw::ike::chains
