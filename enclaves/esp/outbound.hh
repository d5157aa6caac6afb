// Outbound processing (RFC 4303 3.3), in the order in which Worker calls it.
#pragma once

#include "esp/packet_context.hh"
#include "esp/sa_database.hh"

namespace egw::esp::outbound {

// These two are for the host's plaintext. A relayed packet has been read, and has its SA.
Verdict read_inner(PacketContext& context);

// `candidate` is null, or SelectorIndex's.
Sa* choose_sa(const IpPacket& packet, Sa* candidate, const SaDatabase& database, uint32_t interface_id);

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

// RFC 4303 2.4 to 2.6. The most padding is written, and then the trailer and the ICV over the excess.
inline void write_trailer(MutableBytes tail, size_t padding, uint64_t inner_version) {
    tail.set_u64(8, 0x090a0b0c0d0e0f10);
    tail.set_u64(0, 0x0102030405060708);
    tail.set_u16(padding, padding << 8 | ip_in_ip_protocol(inner_version));
}

}  // namespace egw::esp::outbound
