#include "function/inspection/encapsulation.hh"

namespace egw::function {
namespace {

constexpr uint8_t gre_protocol = 47;
constexpr uint16_t teredo_port = 3544, vxlan_port = 4789, linux_vxlan_port = 8472, geneve_port = 6081;

namespace ether_type {
constexpr uint16_t ipv4 = 0x0800, erspan_3 = 0x22eb, ethernet = 0x6558, vlan = 0x8100, ipv6 = 0x86dd, ppp = 0x880b,
                   wccp = 0x883e, mpls = 0x8847, service_vlan = 0x88a8, erspan_2 = 0x88be;
}

// Empty if there are not so many.
MutableBytes after(MutableBytes bytes, size_t count) {
    return bytes.from(std::min(count, bytes.size()));
}

bool starts_as_ip(Bytes bytes) {
    return !bytes.empty() && (bytes[0] >> 4 == 4 || bytes[0] >> 4 == 6);
}

// Steps over the link layers, each of which says what follows it.
std::optional<Encapsulated> ip_within(uint16_t type, MutableBytes rest, uint32_t network) {
    while (type != ether_type::ipv4 && type != ether_type::ipv6) {
        if (rest.size() < ipv4_header_size) return std::nullopt;
        size_t size = 4;
        if (type == ether_type::ethernet) {
            type = rest.u16(12), size = 14;
        } else if (type == ether_type::vlan || type == ether_type::service_vlan) {
            type = rest.u16(2);
        } else if (type == ether_type::mpls) {  // RFC 3032 2.1
            if ((rest[2] & 1) != 0) type = starts_as_ip(rest.from(4)) ? ether_type::ipv4 : 0;
        } else if (type == ether_type::erspan_2 || type == ether_type::erspan_3) {
            size = type == ether_type::erspan_2 ? 8 : 12 + 8 * (rest[11] & 1);
            type = ether_type::ethernet;
        } else if (type == ether_type::wccp) {  // version 2 has a header, and version 1 none
            size = starts_as_ip(rest) ? 0 : 4;
            type = ether_type::ipv4;
        } else if (type == ether_type::ppp) {  // RFC 1661 6.5 and 6.6 let it leave out the first three bytes
            size = rest.u16(0) == 0xff03 ? 2 : 0;
            size += rest[size] == 0;
            type = rest[size] == 0x21 || rest[size] == 0x57 ? ether_type::ipv4 : 0;
            ++size;
        } else {
            return std::nullopt;
        }
        rest = after(rest, size);
    }
    return Encapsulated{rest, network};
}

std::optional<Encapsulated> if_whole(const std::optional<Encapsulated>& inner) {
    IpPacket ip;
    return inner && read_ip(ip, inner->packet, inner->packet.size(), false) ? inner : std::nullopt;
}

// RFC 2784, RFC 2890, and RFC 2637 4.1 for version 1.
std::optional<Encapsulated> within_gre(MutableBytes gre) {
    constexpr uint16_t has_checksum = 0x8000, has_key = 0x2000, has_sequence = 0x1000, has_ack = 0x80;
    if (gre.size() < ipv4_header_size) return std::nullopt;
    const uint16_t flags = gre.u16(0);
    const bool pptp = (flags & 7) == 1;  // whose key differs from packet to packet
    const auto word_for = [&](uint16_t flag) -> size_t { return (flags & flag) != 0 ? 4 : 0; };
    const size_t key_at = 4 + word_for(has_checksum);
    const size_t size = key_at + word_for(has_key) + word_for(has_sequence) + (pptp ? word_for(has_ack) : 0);
    const uint16_t type = gre.u16(2);
    const bool erspan_1 = type == ether_type::erspan_2 && (flags & has_sequence) == 0;
    const std::optional<Encapsulated> inner = ip_within(erspan_1 ? ether_type::ethernet : type, gre.from(size),
                                                        (flags & has_key) != 0 && !pptp ? gre.u32(key_at) : 0);
    // A mirror may cut its copies short, and MPLS does not say what it carries.
    const bool may_be_other =
        type == ether_type::erspan_2 || type == ether_type::erspan_3 || type == ether_type::mpls;
    return may_be_other ? if_whole(inner) : inner;
}

// Another protocol may use these ports, so only a whole IP packet counts.
std::optional<Encapsulated> within_udp(const FlowKey& key, MutableBytes data) {
    if (data.size() < ipv4_header_size) return std::nullopt;
    std::optional<Encapsulated> inner;
    if (key.destination_port == vxlan_port || key.destination_port == linux_vxlan_port) {  // RFC 7348 5
        inner = ip_within(ether_type::ethernet, data.from(8), data.u32(4) >> 8);
    } else if (key.destination_port == geneve_port) {  // RFC 8926 3.4
        inner = ip_within(data.u16(2), after(data, 8 + 4 * (data[0] & 0x3f)), data.u32(4) >> 8);
    } else if (key.destination_port == teredo_port || key.source_port == teredo_port) {  // RFC 4380 5.1.1
        if (data.u16(0) == 1) data = after(data, 13 + data[2] + data[3]);
        if (data.size() >= 2 && data.u16(0) == 0) data = after(data, 8);
        inner = Encapsulated{data};
    }
    return if_whole(inner);
}

}  // namespace

std::optional<Encapsulated> find_encapsulated(const Datagram& outer) {
    switch (outer.ip.protocol) {
        case protocol::ipv4:
        case protocol::ipv6:
            return Encapsulated{outer.payload};
        case gre_protocol:
            return within_gre(outer.payload);
        case protocol::udp:
            return within_udp(outer.key, outer.payload);
        default:
            return std::nullopt;
    }
}

}  // namespace egw::function
