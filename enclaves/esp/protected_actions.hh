// The protected actions, for a packet that has passed its inbound SA's checks (trust rules 4 and 8).
// Either may put an ICMP error in the packet's place, and choose the outbound SA that takes that back.
#pragma once

#include "esp/packet_context.hh"
#include "esp/sa_database.hh"

namespace egw::esp::protected_actions {

// In-Enclave Forwarding: the ciphertext that was verified, now addressed to the inner destination.
Verdict forward(PacketContext& context, const SaDatabase& database);

// Chooses the outbound SA.
Verdict relay(PacketContext& context, const SaDatabase& database);

}  // namespace egw::esp::protected_actions
