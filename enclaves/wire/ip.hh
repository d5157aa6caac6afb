// Reading and writing IPv4 (RFC 791) and IPv6 (RFC 8200) headers.
#pragma once

#include "wire/checksum.hh"
#include "wire/limits.hh"

namespace egw {

namespace protocol {
constexpr uint8_t hop_by_hop = 0, icmp = 1, ipv4 = 4, tcp = 6, udp = 17, dccp = 33, ipv6 = 41, routing = 43,
                  fragment = 44, esp = 50, icmpv6 = 58, none = 59, destination_options = 60, sctp = 132,
                  udp_lite = 136;
}

namespace ecn {
constexpr uint8_t not_ect = 0, ect1 = 1, ce = 3, mask = 3;
}

constexpr size_t ipv4_header_size = 20;
constexpr size_t ipv6_header_size = 40;
constexpr size_t udp_header_size = 8;
constexpr size_t icmp_header_size = 8;
constexpr uint8_t default_hop_limit = 64;
constexpr uint16_t ipv4_dont_fragment = 0x4000;
constexpr uint16_t fragmentation_needed = 0x0304, packet_too_big = 0x0200;  // ICMP's type and code

constexpr size_t ip_header_size(uint64_t version) {
    return version == 4 ? ipv4_header_size : ipv6_header_size;
}

constexpr uint8_t ip_in_ip_protocol(uint64_t version) {
    return version == 4 ? protocol::ipv4 : protocol::ipv6;
}

// Whether its header starts with a source and a destination port.
constexpr bool has_ports(unsigned number) {
    return number == protocol::tcp || number == protocol::udp || number == protocol::dccp ||
           number == protocol::sctp || number == protocol::udp_lite;
}

constexpr bool is_icmp(unsigned number) {
    return number == protocol::icmp || number == protocol::icmpv6;
}

// Whether it is a message that quotes the packet which caused it (RFC 792, RFC 4443 2.1).
inline bool is_icmp_error(unsigned number, Bytes message) {
    if (!is_icmp(number) || message.empty()) return false;
    const uint8_t type = message[0];
    return number == protocol::icmpv6 ? type < 128
                                      : type == 3 || type == 4 || type == 5 || type == 11 || type == 12;
}

constexpr uint32_t min_mtu(uint64_t version) {
    return version == 4 ? limits::min_ipv4_mtu : limits::min_ipv6_mtu;
}

struct IpHeader {
    Address source;
    Address destination;
    uint32_t total_size = 0;
    uint32_t payload_offset = 0;  // past options and extension headers
    uint8_t protocol = 0;
    uint8_t traffic_class = 0;  // DSCP and ECN
    uint8_t hop_limit = default_hop_limit;
    bool dont_fragment = false;
    bool fragment = false;
    bool later_fragment = false;  // one that does not start with the upper-layer header

    uint64_t version() const { return source.version; }
};

inline Checksum pseudo_header_sum(const IpHeader& header, uint32_t payload_size) {
    return Checksum().add(header.source).add(header.destination).add(payload_size).add(header.protocol);
}

// RFC 1071 2: the one's complement sum is the plain sum modulo 0xffff, in either byte order. No header is all
// zeros. Multiplying by the inverse maps exactly the multiples of 0xffff onto the smallest numbers.
constexpr bool sums_to_zero(uint64_t sum) {
    constexpr uint64_t inverse = 0xfffefffefffeffff;
    static_assert(inverse * 0xffff == 1);
    return sum * inverse <= UINT64_MAX / 0xffff;
}

inline bool has_right_checksum(Bytes bytes, size_t header_size) {
    uint64_t sum = 0;
    for (size_t offset = 0; offset < ipv4_header_size; offset += 4) sum += bytes.load<uint32_t>(offset);
    for (size_t offset = ipv4_header_size; unlikely(offset < header_size); offset += 4)
        sum += bytes.load<uint32_t>(offset);
    return sums_to_zero(sum);
}

// A packet whose headers have been checked. Fields are read where they are, as they are needed.
template <typename Byte>
struct IpView {
    // Reads the headers alone, as for the start of a packet that an ICMP error quotes.
    bool read_headers(ByteView<Byte> start);

    // Also checks that the whole packet is there, and IPv4's checksum. Bytes that follow it are left out.
    bool read(ByteView<Byte> start);

    size_t total_size() const { return version == 4 ? bytes.u16(2) : ipv6_header_size + bytes.u16(4); }
    Address source() const { return version == 4 ? Address::read_ipv4(bytes, 12) : Address::read_ipv6(bytes, 8); }
    Address destination() const {
        return version == 4 ? Address::read_ipv4(bytes, 16) : Address::read_ipv6(bytes, 24);
    }
    uint8_t traffic_class() const { return version == 4 ? bytes[1] : bytes.u16(0) >> 4; }
    uint8_t hop_limit() const { return bytes[version == 4 ? 8 : 7]; }
    bool dont_fragment() const { return version != 4 || (bytes[6] & ipv4_dont_fragment >> 8) != 0; }
    ByteView<Byte> payload() const { return bytes.from(payload_offset); }
    IpHeader header() const;

    ByteView<Byte> bytes;
    uint32_t payload_offset = 0;  // these as in IpHeader
    uint8_t protocol = 0;
    uint8_t version = 0;
    bool fragment = false;
    bool later_fragment = false;

private:
    bool read_ipv6_headers();
};
using IpPacket = IpView<uint8_t>;

// As read_headers and read.
bool parse_ip_headers(Bytes bytes, IpHeader& header);
bool parse_ip_packet(Bytes bytes, IpHeader& header);

// Writes a header with no options, for a whole packet.
void write_ip_header(MutableBytes packet, const IpHeader& header, uint16_t identification);

// The same, for packets that share the rest of `header`.
void write_ip_header(MutableBytes packet, const IpHeader& header, uint16_t identification, uint32_t total_size,
                     uint8_t traffic_class, bool dont_fragment);

// These keep IPv4's checksum right.
void set_traffic_class(const IpPacket& packet, uint8_t traffic_class);
bool lower_hop_limit(const IpPacket& packet);  // false, with no change, if it would reach 0
void set_source(const IpPacket& packet, const Address& source);
void set_destination(const IpPacket& packet, const Address& destination);
void allow_fragments(const IpPacket& packet, uint16_t identification);  // for IPv4

// Whether an IPv4 packet or fragment ends within the largest datagram, so that its own fragments have offsets.
bool fits_ipv4(const IpPacket& packet);

// Writes the fragment of an IPv4 packet that has up to `size` bytes of its payload, from `offset` on (RFC 791 3.2).
IpPacket write_fragment(MutableBytes room, const IpPacket& packet, size_t offset, size_t size);

// The reserved bit of IPv4's flags.
inline bool has_reserved_flag(const IpPacket& packet) {
    return packet.version == 4 && (packet.bytes[6] & 0x80) != 0;
}
void set_reserved_flag(const IpPacket& packet, bool mark);

}  // namespace egw
