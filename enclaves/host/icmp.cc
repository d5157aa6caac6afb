#include "host/icmp.hh"

#include <algorithm>

namespace egw {

uint16_t icmp_checksum(Bytes message, const IpHeader& header) {
    return (header.version() == 6 ? pseudo_header_sum(header, message.size()) : Checksum()).add(message).field();
}

bool may_answer(Bytes packet, const IpHeader& header) {
    const bool unspecified = header.source.high == 0 && header.source.low == 0;
    if (unspecified || header.source.multicast()) return false;
    if (header.later_fragment) return header.version() == 6;
    return !is_icmp_error(header.protocol, packet.first(header.total_size).from(header.payload_offset)) &&
           (header.version() == 6 || !header.destination.multicast());
}

size_t write_icmp_error(MutableBytes error, const Address& source, Bytes packet, const IpHeader& header,
                        IcmpError kind) {
    const bool ipv4 = header.version() == 4;
    const size_t headers = ip_header_size(header.version()) + icmp_header_size;
    const size_t room = std::min<size_t>(error.size(), min_mtu(header.version())) - headers;
    const Bytes quote = packet.first(std::min<size_t>(header.total_size, room));

    IpHeader reply;
    reply.source = source;
    reply.destination = header.source;
    reply.total_size = headers + quote.size();
    reply.protocol = ipv4 ? protocol::icmp : protocol::icmpv6;
    reply.dont_fragment = true;  // so that it needs no identification (RFC 6864 4.1)
    write_ip_header(error, reply, 0);

    const MutableBytes message = error.slice(headers - icmp_header_size, icmp_header_size + quote.size());
    message.set_u16(0, ipv4 ? kind.for_ipv4 : kind.for_ipv6);
    message.set_u16(2, 0);
    message.set_u32(4, kind.mtu);
    message.set(icmp_header_size, quote);
    message.set_u16(2, icmp_checksum(message, reply));
    return reply.total_size;
}

}  // namespace egw
