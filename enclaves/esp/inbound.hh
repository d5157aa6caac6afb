// Inbound processing (RFC 4303 3.4), in the order in which Worker calls it.
#pragma once

#include "esp/packet_context.hh"
#include "esp/sa_database.hh"

namespace egw::esp::inbound {

// Reads the outer headers, and leaves what follows them as the job's packet.
Verdict read_outer(PacketContext& context);

// `likely` is the SA of an earlier packet in the batch, if any.
Verdict find_sa(PacketContext& context, const SaDatabase& database, Sa* likely);

// Checks lengths and sequence number, and readies the job to be decrypted.
Verdict prepare_decryption(PacketContext& context);

// Takes an authentic packet's number, once.
Verdict accept_sequence(PacketContext& context, SaGuard& guard);

// Finds the inner packet, and checks it against the selectors.
Verdict decapsulate(PacketContext& context, const SaDatabase& database, LastSearch& admitted);

// Counts it against the SA's limit.
Verdict count_bytes(PacketContext& context, SaGuard& guard, size_t size);

// Does what the SA's action says. To relay, it chooses the outbound SA.
Verdict apply_action(PacketContext& context, const SaDatabase& database);

}  // namespace egw::esp::inbound
