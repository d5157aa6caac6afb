// The answer to the `status` command. docs/agent.md gives its keys.
#pragma once

#include "host/json_writer.hh"
#include "machine/agent.hh"
#include "machine/chains.hh"

namespace egw::agent {

// Each writes the members of an object.
void write_status(host::JsonWriter& json, const Agent& agent, Time now,
                  const std::optional<std::string>& only_tunnel);
void write_status(host::JsonWriter& json, const Chains& chains);

}  // namespace egw::agent
