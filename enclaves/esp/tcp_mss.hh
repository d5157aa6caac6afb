// Lowers the segment size that a TCP SYN offers (RFC 9293 3.7.1), so that segments fit the tunnel
// even where ICMP errors are filtered.
#pragma once

#include "wire/checksum.hh"
#include "wire/ip.hh"

namespace egw::esp {

constexpr size_t tcp_header_size = 20, tcp_flags_offset = 13;
constexpr uint8_t tcp_syn = 0x02;

inline bool is_syn(const IpPacket& packet) {
    return packet.protocol == protocol::tcp && !packet.later_fragment &&
           packet.payload().size() >= tcp_header_size && (packet.payload()[tcp_flags_offset] & tcp_syn) != 0;
}

// For a SYN.
__attribute__((noinline)) inline void clamp_tcp_mss(const IpPacket& packet, size_t mtu) {
    constexpr size_t checksum_offset = 16;
    constexpr uint8_t end_of_options = 0, no_operation = 1, maximum_segment_size = 2;

    const MutableBytes segment = packet.payload();
    const size_t header_size = size_t{4} * (segment[12] >> 4);
    if (header_size > segment.size()) return;

    const MutableBytes tcp = segment.first(header_size);
    const size_t largest = mtu - ip_header_size(packet.version) - tcp_header_size;
    for (size_t at = tcp_header_size; at + 4 <= tcp.size() && tcp[at] != end_of_options;) {
        if (tcp[at] == maximum_segment_size && tcp[at + 1] == 4 && tcp.u16(at + 2) > largest) {
            const Bytes options = tcp.from(tcp_header_size);
            Checksum sum = Checksum::resume(tcp.u16(checksum_offset)).remove(options);
            tcp.set_u16(at + 2, largest);
            tcp.set_u16(checksum_offset, sum.add(options).field());
        }
        const size_t step = tcp[at] == no_operation ? 1 : tcp[at + 1];
        if (step == 0) return;
        at += step;
    }
}

}  // namespace egw::esp
