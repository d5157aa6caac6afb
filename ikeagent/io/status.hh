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

// What is up: `tunnels` with each peer's address and port and whether we only respond; of those the `unsettled`
// ones, `endpoints`, and the number of `clients`.
void write_peers(host::JsonWriter& json, const Agent& agent);

}  // namespace egw::agent
