// Click packets that start at an IP header.
#pragma once

#include "shared/support.hh"

// Click's configuration comes first.
#include <click/packet_anno.hh>

#include <atomic>
#include <random>

#include "wire/child.hh"
#include "wire/ip.hh"

namespace egw {

// Room for the link-layer headers that the graph will add.
constexpr uint32_t link_headroom = 64;

// Sets the annotations that routing elements read. The header must be sound.
inline void annotate_ip(WritablePacket* packet) {
    const uint8_t* header = packet->data();
    packet->clear_mac_header();
    if (header[0] >> 4 == 4) {
        packet->set_network_header(header, (header[0] & 0x0f) * 4);
        memcpy(packet->anno_u8() + DST_IP_ANNO_OFFSET, header + 16, DST_IP_ANNO_SIZE);
    } else {
        packet->set_network_header(header, ipv6_header_size);
        memcpy(packet->anno_u8() + DST_IP6_ANNO_OFFSET, header + 24, DST_IP6_ANNO_SIZE);
    }
}

// Click keeps an IPv4 packet's next hop in its destination annotation.
inline uint32_t next_hop_of(const Packet* packet) {
    return Bytes(packet->anno_u8() + DST_IP_ANNO_OFFSET, DST_IP_ANNO_SIZE).u32(0);
}
inline void set_next_hop(Packet* packet, uint32_t address) {
    MutableBytes(packet->anno_u8() + DST_IP_ANNO_OFFSET, DST_IP_ANNO_SIZE).set_u32(0, address);
}

// A packet that is ready to route, with room for ESP, and with the other annotations of `origin`, if any.
inline WritablePacket* make_ip_packet(Bytes bytes, const Packet* origin = nullptr) {
    WritablePacket* packet = Packet::make(link_headroom, bytes.data(), bytes.size(), limits::esp_growth);
    if (packet == nullptr) return nullptr;
    if (origin != nullptr) packet->copy_annotations(origin);
    annotate_ip(packet);
    return packet;
}

inline WritablePacket* make_udp_packet(const Path& path, Bytes payload) {
    static std::atomic<uint16_t> last_identification(std::random_device{}());
    const size_t offset = ip_header_size(path.local.version);
    const auto udp_size = static_cast<uint16_t>(udp_header_size + payload.size());
    Buffer bytes = join(Buffer(offset), encode(path.local_port, path.remote_port, udp_size, uint16_t{0}), payload);

    const IpHeader header{path.local, path.remote, static_cast<uint32_t>(bytes.size()), 0, protocol::udp};
    write_ip_header(bytes, header, ++last_identification);
    const MutableBytes udp = MutableBytes(bytes).from(offset);
    udp.set_u16(6, pseudo_header_sum(header, udp_size).add(udp).udp_field());
    return make_ip_packet(bytes);
}

}  // namespace egw
