// The kernel's route for what the router sends in kernel mode.
#pragma once

#include "machine/context.hh"

namespace egw::agent {

// As FindRoute, for a socket with that mark.
std::optional<Route> find_kernel_route(uint32_t mark, const Address& source, const Address& destination);

}  // namespace egw::agent
