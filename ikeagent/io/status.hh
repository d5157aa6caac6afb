// The answer to the `status` command. docs/agent.md gives its keys.
#pragma once

#include <nlohmann/json.hpp>

#include "machine/agent.hh"
#include "machine/chains.hh"

namespace egw::agent {

nlohmann::json status_of(const Agent& agent, Time now, const std::optional<std::string>& only_tunnel);
nlohmann::json status_of(const Chains& chains);

}  // namespace egw::agent
