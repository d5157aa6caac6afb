#include "wire/ip.hh"

namespace egw {
namespace {

constexpr uint16_t ipv4_dont_fragment = 0x4000, ipv4_more_fragments = 0x2000, ipv4_offset = 0x1fff;
constexpr uint16_t ipv6_offset = 0xfff8, ipv6_more_fragments = 1;

bool parse_ipv4(Bytes bytes, IpHeader& header) {
    const uint16_t fragmentation = bytes.u16(6);
    header.source = Address::read_ipv4(bytes, 12);
    header.destination = Address::read_ipv4(bytes, 16);
    header.total_size = bytes.u16(2);
    header.payload_offset = (bytes[0] & 0x0f) * 4;
    header.protocol = bytes[9];
    header.traffic_class = bytes[1];
    header.hop_limit = bytes[8];
    header.dont_fragment = (fragmentation & ipv4_dont_fragment) != 0;
    header.fragment = (fragmentation & (ipv4_more_fragments | ipv4_offset)) != 0;
    header.later_fragment = (fragmentation & ipv4_offset) != 0;
    return header.payload_offset >= ipv4_header_size;
}

bool is_extension_header(uint8_t next) {
    return next == protocol::hop_by_hop || next == protocol::routing || next == protocol::fragment ||
           next == protocol::destination_options;
}

bool parse_ipv6(Bytes bytes, IpHeader& header) {
    if (bytes.size() < ipv6_header_size) return false;
    header.source = Address::read_ipv6(bytes, 8);
    header.destination = Address::read_ipv6(bytes, 24);
    header.total_size = ipv6_header_size + bytes.u16(4);
    header.payload_offset = ipv6_header_size;
    header.protocol = bytes[6];
    header.traffic_class = bytes.u16(0) >> 4;
    header.hop_limit = bytes[7];
    header.dont_fragment = true;
    header.fragment = header.later_fragment = false;

    // RFC 4301 4.4.1.1: the selectors' protocol is the first that is not an extension header.
    for (size_t seen = 0; is_extension_header(header.protocol) && !header.later_fragment; ++seen) {
        if (seen == limits::ipv6_extension_headers || header.payload_offset + 8 > bytes.size()) return false;
        const Bytes extension = bytes.slice(header.payload_offset, 8);
        if (header.protocol == protocol::fragment) {
            header.fragment |= (extension.u16(2) & (ipv6_offset | ipv6_more_fragments)) != 0;
            header.later_fragment = (extension.u16(2) & ipv6_offset) != 0;
            header.payload_offset += 8;
        } else {
            header.payload_offset += (extension[1] + 1) * 8;
        }
        header.protocol = extension[0];
    }
    return true;
}

void refresh_ipv4_checksum(MutableBytes packet, const IpHeader& header) {
    if (header.version() != 4) return;
    packet.set_u16(10, 0);
    packet.set_u16(10, Checksum().add(packet.first(header.payload_offset)).field());
}

}  // namespace

bool parse_ip_headers(Bytes bytes, IpHeader& header) {
    if (bytes.size() < ipv4_header_size) return false;
    const unsigned version = bytes[0] >> 4;
    const bool parsed = version == 4 ? parse_ipv4(bytes, header) : version == 6 && parse_ipv6(bytes, header);
    return parsed && header.payload_offset <= bytes.size() && header.payload_offset <= header.total_size;
}

bool parse_ip_packet(Bytes bytes, IpHeader& header) {
    if (!parse_ip_headers(bytes, header) || header.total_size > bytes.size()) return false;
    if (header.version() == 6) return true;
    Checksum sum = Checksum().add(bytes.first(ipv4_header_size));
    if (header.payload_offset != ipv4_header_size)
        sum.add(bytes.first(header.payload_offset).from(ipv4_header_size));
    return sum.field() == 0;
}

void write_ip_header(MutableBytes packet, const IpHeader& header, uint16_t identification) {
    write_ip_header(packet, header, identification, header.total_size, header.traffic_class, header.dont_fragment);
}

void write_ip_header(MutableBytes packet, const IpHeader& header, uint16_t identification, uint32_t total_size,
                     uint8_t traffic_class, bool dont_fragment) {
    if (header.version() == 4) {
        const uint32_t first = 0x45000000 | traffic_class << 16 | total_size;
        const uint32_t second = uint32_t{identification} << 16 | (dont_fragment ? ipv4_dont_fragment : 0);
        const uint32_t third = uint32_t{header.hop_limit} << 24 | header.protocol << 16;
        Checksum sum;
        sum.add(first).add(second).add(third).add(header.source.high >> 32).add(header.destination.high >> 32);
        const MutableBytes bytes = packet.first(ipv4_header_size);
        bytes.set_u64(12, header.source.high | header.destination.high >> 32);
        bytes.set_u64(0, uint64_t{first} << 32 | second);
        bytes.set_u32(8, third | sum.field());
    } else {
        packet.set_u32(0, 0x60000000 | traffic_class << 20);
        packet.set_u16(4, total_size - ipv6_header_size);
        packet[6] = header.protocol;
        packet[7] = header.hop_limit;
        header.source.write(packet, 8);
        header.destination.write(packet, 24);
    }
}

void set_traffic_class(MutableBytes packet, IpHeader& header, uint8_t traffic_class) {
    header.traffic_class = traffic_class;
    if (header.version() == 4) {
        packet[1] = traffic_class;
    } else {
        packet.set_u16(0, (packet.u16(0) & 0xf00f) | traffic_class << 4);
    }
    refresh_ipv4_checksum(packet, header);
}

void set_hop_limit(MutableBytes packet, IpHeader& header, uint8_t hop_limit) {
    header.hop_limit = hop_limit;
    packet[header.version() == 4 ? 8 : 7] = hop_limit;
    refresh_ipv4_checksum(packet, header);
}

void allow_fragments(MutableBytes packet, IpHeader& header, uint16_t identification) {
    header.dont_fragment = false;
    packet.set_u32(4, uint32_t{identification} << 16);
    refresh_ipv4_checksum(packet, header);
}

void set_destination(MutableBytes packet, IpHeader& header, const Address& destination) {
    header.destination = destination;
    destination.write(packet, header.version() == 4 ? 16 : 24);
    refresh_ipv4_checksum(packet, header);
}

}  // namespace egw
