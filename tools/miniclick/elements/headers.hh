// The Ethernet, ARP and IPv4 fields that the stock elements read and write.
#pragma once

#include <algorithm>
#include <array>
#include <click/packet.hh>
#include <span>

namespace miniclick {

using Bytes = std::span<const uint8_t>;
using IpAddress = uint32_t;  // in host order
using EthernetAddress = std::array<uint8_t, 6>;

struct Prefix {
    IpAddress address = 0;  // as written, host bits and all
    IpAddress mask = 0;

    bool contains(IpAddress other) const { return ((address ^ other) & mask) == 0; }
    bool same_network(const Prefix& other) const { return mask == other.mask && contains(other.address); }
};

inline uint16_t get_u16(const uint8_t* at) {
    return at[0] << 8 | at[1];
}

inline uint32_t get_u32(const uint8_t* at) {
    return uint32_t{get_u16(at)} << 16 | get_u16(at + 2);
}

inline void set_u16(uint8_t* at, uint16_t value) {
    at[0] = value >> 8;
    at[1] = value;
}

inline void set_u32(uint8_t* at, uint32_t value) {
    set_u16(at, value >> 16);
    set_u16(at + 2, value);
}

// RFC 1071. It is 0 over bytes that include their own right checksum.
inline uint16_t checksum_of(Bytes bytes) {
    uint64_t sum = bytes.size() % 2 != 0 ? bytes.back() << 8 : 0;
    for (size_t i = 0; i + 1 < bytes.size(); i += 2) sum += get_u16(&bytes[i]);
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    return ~sum;
}

// RFC 1624, equation 3. A checksum that was wrong stays wrong.
inline void change_u16(uint8_t* field, uint16_t value, uint8_t* checksum) {
    uint32_t sum = (get_u16(checksum) ^ 0xffffU) + (get_u16(field) ^ 0xffffU) + value;
    sum = (sum & 0xffff) + (sum >> 16);
    set_u16(checksum, ~(sum + (sum >> 16)));
    set_u16(field, value);
}

namespace ethernet {

inline constexpr size_t destination = 0, source = 6, type = 12, header_size = 14;
inline constexpr uint16_t ipv4 = 0x0800, arp = 0x0806, vlan = 0x8100, ipv6 = 0x86dd;
inline constexpr EthernetAddress broadcast = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

inline EthernetAddress get_address(const uint8_t* at) {
    EthernetAddress address;
    memcpy(address.data(), at, address.size());
    return address;
}

inline bool is_group(const EthernetAddress& address) {
    return (address[0] & 1) != 0;
}

inline WritablePacket* encapsulate(Packet* packet, const EthernetAddress& to, const EthernetAddress& from,
                                   uint16_t ether_type) {
    WritablePacket* frame = packet->push(header_size);
    memcpy(frame->data() + destination, to.data(), to.size());
    memcpy(frame->data() + source, from.data(), from.size());
    set_u16(frame->data() + type, ether_type);
    return frame;
}

}  // namespace ethernet

// RFC 826. Offsets count from the start of the frame.
namespace arp {

inline constexpr size_t hardware = 14, protocol = 16, operation = 20, sender_ethernet = 22, sender_ip = 28,
                        target_ip = 38, frame_size = 42;
inline constexpr uint16_t request = 1, reply = 2;

struct Host {
    EthernetAddress ethernet;
    IpAddress ip;
};

inline bool is_message(const Packet* frame, uint16_t wanted) {
    const uint8_t* data = frame->data();
    return frame->length() >= frame_size && get_u16(data + ethernet::type) == ethernet::arp &&
           get_u16(data + hardware) == 1 && get_u16(data + protocol) == ethernet::ipv4 &&
           get_u16(data + operation) == wanted;
}

inline Host sender_of(const Packet* frame) {
    return {ethernet::get_address(frame->data() + sender_ethernet), get_u32(frame->data() + sender_ip)};
}

inline WritablePacket* make_message(uint8_t kind, const EthernetAddress& to, const Host& sender,
                                    const Host& target) {
    uint8_t message[frame_size - ethernet::header_size] = {0, 1, 8, 0, 6, 4, 0, kind};
    set_u32(std::ranges::copy(sender.ethernet, message + 8).out, sender.ip);
    set_u32(std::ranges::copy(target.ethernet, message + 18).out, target.ip);
    return ethernet::encapsulate(Packet::make(Packet::default_headroom, message, sizeof message, 0), to,
                                 sender.ethernet, ethernet::arp);
}

}  // namespace arp

// RFC 791
namespace ip {

inline constexpr size_t length = 2, identification = 4, fragment = 6, ttl = 8, protocol = 9, checksum = 10,
                        source = 12, destination = 16, min_header_size = 20, max_size = 65535;
inline constexpr uint16_t dont_fragment = 0x4000, more_fragments = 0x2000, offset_mask = 0x1fff;
inline constexpr size_t fragment_unit = 8;
inline constexpr uint8_t icmp = 1;
inline constexpr size_t icmp_header_size = 8;
inline constexpr IpAddress broadcast = 0xffffffff;

inline bool is_multicast(IpAddress address) {
    return address >> 28 == 0xe;
}

inline size_t header_size(const uint8_t* header) {
    return (header[0] & 0x0f) * size_t{4};
}

inline bool has_header(Bytes bytes) {
    return bytes.size() >= min_header_size && bytes[0] >> 4 == 4 && header_size(bytes.data()) >= min_header_size &&
           header_size(bytes.data()) <= bytes.size();
}

// From the network header to the packet's end. Empty unless a whole IPv4 header is marked there.
inline Bytes datagram_of(const Packet* packet) {
    const uint8_t* header = packet->network_header();
    if (header == nullptr || header > packet->end_data()) return {};
    const Bytes bytes(header, packet->end_data());
    return has_header(bytes) ? bytes : Bytes();
}

// What follows the header, up to the length that the header gives. Empty if the datagram is shorter than that.
inline Bytes payload_of(Bytes datagram) {
    if (datagram.empty()) return {};
    const size_t start = header_size(datagram.data());
    const size_t end = get_u16(&datagram[length]);
    return start <= end && end <= datagram.size() ? datagram.subspan(start, end - start) : Bytes();
}

// Sets a header's length, its flags and offset, and then its checksum.
inline void finish_header(uint8_t* header, size_t payload_size, uint16_t fragment_field) {
    set_u16(header + length, header_size(header) + payload_size);
    set_u16(header + fragment, fragment_field);
    set_u16(header + checksum, 0);
    set_u16(header + checksum, checksum_of({header, header_size(header)}));
}

inline IpAddress next_hop(const Packet* packet) {
    return get_u32(packet->anno_u8() + DST_IP_ANNO_OFFSET);
}

inline void set_next_hop(Packet* packet, IpAddress address) {
    set_u32(packet->anno_u8() + DST_IP_ANNO_OFFSET, address);
}

}  // namespace ip
}  // namespace miniclick
