// Outbound processing (RFC 4303 3.3), in the order in which Worker calls it.
#pragma once

#include "esp/packet_context.hh"
#include "esp/sa_database.hh"

namespace egw::esp::outbound {

// These two are for the host's plaintext. A relayed packet has been read, and has its SA.
Verdict read_inner(PacketContext& context);

// The context's outbound SA is null, or SelectorIndex's candidate.
Verdict find_sa(PacketContext& context, const SaDatabase& database, uint32_t interface_id, LastSearch& last);

// Checks the packet against the path's MTU, takes the SA's next sequence number, puts headers and trailer
// around the packet, and readies the job to be encrypted. A packet over the MTU is too big unless it is to go
// `whole`, and may be fragmented afterwards.
Verdict encapsulate(PacketContext& context, SaGuard& guard, bool whole);

// For a packet that is too big.
bool may_fragment_first(const PacketContext& context, const SaDatabase& database);

// Finishes what depends on the ciphertext.
Verdict complete(PacketContext& context);

}  // namespace egw::esp::outbound
