// Which of a stage's instances gets a packet. Both directions of a flow get the same, and so do errors about it.
#pragma once

#include "common/hashing.hh"
#include "features/chains/messages.hh"
#include "wire/ip.hh"

namespace egw {

// Only TCP is split by port. It is never in fragments as a rule, and a later fragment has no ports.
inline uint32_t instance_for(const FlowSplit& split, Bytes packet) {
    IpHeader header;
    if (split.instances <= 1 || !parse_ip_headers(packet, header)) return 0;
    Bytes payload = packet.from(header.payload_offset);
    if (IpHeader quoted; !header.fragment && payload.size() > icmp_header_size &&
                         is_icmp_error(header.protocol, payload) &&
                         parse_ip_headers(payload.from(icmp_header_size), quoted)) {
        header = quoted;
        payload = payload.from(icmp_header_size + quoted.payload_offset);
    }
    const bool ports = header.protocol == protocol::tcp && !header.fragment && payload.size() >= 4;
    const auto hash_end = [&](const Address& address, size_t offset) {
        return hash_value(std::array<uint64_t, 3>{address.high, address.low, ports ? payload.u16(offset) : 0U},
                          split.seed);
    };
    return (hash_end(header.source, 0) + hash_end(header.destination, 2)) % split.instances;
}

}  // namespace egw
