#include "wire/ip.hh"

#include <algorithm>

namespace egw {
namespace {

constexpr uint16_t ipv4_more_fragments = 0x2000, ipv4_offset = 0x1fff;
constexpr uint16_t ipv6_offset = 0xfff8, ipv6_more_fragments = 1;

bool is_extension_header(uint8_t next) {
    return next == protocol::hop_by_hop || next == protocol::routing || next == protocol::fragment ||
           next == protocol::destination_options;
}

void refresh_ipv4_checksum(const IpPacket& packet) {
    if (packet.version != 4) return;
    packet.bytes.set_u16(10, 0);
    packet.bytes.set_u16(10, Checksum().add(packet.bytes.first(packet.payload_offset)).field());
}

// RFC 791 3.1: only an option with the copied flag goes into every fragment. The others become no-operations.
void erase_uncopied_options(MutableBytes options) {
    constexpr uint8_t end_of_list = 0, no_operation = 1, copied = 0x80;
    while (options.size() >= 2 && options[0] != end_of_list) {
        const size_t size = options[0] == no_operation ? 1 : std::clamp<size_t>(options[1], 2, options.size());
        if ((options[0] & copied) == 0) std::fill_n(options.data(), size, no_operation);
        options = options.from(size);
    }
}

}  // namespace

template <typename Byte>
__attribute__((noinline)) bool IpView<Byte>::read_ipv6_headers() {
    if (bytes.size() < ipv6_header_size || bytes[0] >> 4 != 6) return false;
    payload_offset = ipv6_header_size;
    protocol = bytes[6];
    version = 6;
    fragment = later_fragment = false;

    // RFC 4301 4.4.1.1: the selectors' protocol is the first that is not an extension header.
    for (size_t seen = 0; is_extension_header(protocol) && !later_fragment; ++seen) {
        if (seen == limits::ipv6_extension_headers || payload_offset + 8 > bytes.size()) return false;
        const Bytes extension = bytes.slice(payload_offset, 8);
        if (protocol == protocol::fragment) {
            fragment |= (extension.u16(2) & (ipv6_offset | ipv6_more_fragments)) != 0;
            later_fragment = (extension.u16(2) & ipv6_offset) != 0;
            payload_offset += 8;
        } else {
            payload_offset += (extension[1] + 1) * 8;
        }
        protocol = extension[0];
    }
    return payload_offset <= bytes.size() && payload_offset <= total_size();
}

template <typename Byte>
bool IpView<Byte>::read_headers(ByteView<Byte> start) {
    if (unlikely(start.size() < ipv4_header_size)) return false;
    if (unlikely(start[0] >> 4 != 4)) {
        IpView other{start};  // so that this one can stay in registers
        const bool sound = other.read_ipv6_headers();
        *this = other;
        return sound;
    }
    const uint32_t size = (start[0] & 0x0f) * 4;
    if (unlikely(size < ipv4_header_size || size > start.size() || size > start.u16(2))) return false;
    const uint16_t fragmentation = start.u16(6);
    const uint8_t next = start[9];
    bytes = start;
    payload_offset = size;
    protocol = next;
    version = 4;
    fragment = (fragmentation & (ipv4_more_fragments | ipv4_offset)) != 0;
    later_fragment = (fragmentation & ipv4_offset) != 0;
    return true;
}

template <typename Byte>
bool IpView<Byte>::read(ByteView<Byte> start) {
    if (unlikely(!read_headers(start) || total_size() > start.size())) return false;
    bytes = start.first(total_size());
    return version != 4 || has_right_checksum(start, payload_offset);
}

template <typename Byte>
IpHeader IpView<Byte>::header() const {
    return {source(),       destination(),   static_cast<uint32_t>(total_size()),
            payload_offset, protocol,        traffic_class(),
            hop_limit(),    dont_fragment(), fragment,
            later_fragment};
}

template struct IpView<uint8_t>;

bool parse_ip_headers(Bytes bytes, IpHeader& header) {
    IpView<const uint8_t> packet;
    if (!packet.read_headers(bytes)) return false;
    header = packet.header();
    return true;
}

bool parse_ip_packet(Bytes bytes, IpHeader& header) {
    IpView<const uint8_t> packet;
    if (!packet.read(bytes)) return false;
    header = packet.header();
    return true;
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

void set_traffic_class(const IpPacket& packet, uint8_t traffic_class) {
    if (packet.version == 4) {
        packet.bytes[1] = traffic_class;
    } else {
        packet.bytes.set_u16(0, (packet.bytes.u16(0) & 0xf00f) | traffic_class << 4);
    }
    refresh_ipv4_checksum(packet);
}

bool lower_hop_limit(const IpPacket& packet) {
    if (packet.hop_limit() <= 1) return false;
    --packet.bytes[packet.version == 4 ? 8 : 7];
    refresh_ipv4_checksum(packet);
    return true;
}

void allow_fragments(const IpPacket& packet, uint16_t identification) {
    packet.bytes.set_u32(4, uint32_t{identification} << 16);
    refresh_ipv4_checksum(packet);
}

void set_reserved_flag(const IpPacket& packet, bool mark) {
    if (packet.version != 4 || has_reserved_flag(packet) == mark) return;
    packet.bytes[6] ^= 0x80;
    refresh_ipv4_checksum(packet);
}

bool fits_ipv4(const IpPacket& packet) {
    return (packet.bytes.u16(6) & ipv4_offset) * size_t{8} + packet.bytes.size() <= limits::packet_size;
}

IpPacket write_fragment(MutableBytes room, const IpPacket& packet, size_t offset, size_t size) {
    const Bytes rest = packet.payload().from(offset);
    const Bytes part = rest.first(std::min(size, rest.size()));
    IpPacket fragment = packet;
    fragment.bytes = room.first(packet.payload_offset + part.size());
    fragment.fragment = true;
    fragment.later_fragment |= offset != 0;
    const MutableBytes header = fragment.bytes.first(packet.payload_offset);
    header.set(0, packet.bytes.first(header.size()));
    header.set_u16(2, fragment.bytes.size());
    header.set_u16(6, (header.u16(6) + offset / 8) | (part.size() < rest.size() ? ipv4_more_fragments : 0));
    if (offset != 0) erase_uncopied_options(header.from(ipv4_header_size));
    fragment.bytes.set(header.size(), part);
    refresh_ipv4_checksum(fragment);
    return fragment;
}

void set_source(const IpPacket& packet, const Address& source) {
    source.write(packet.bytes, packet.version == 4 ? 12 : 8);
    refresh_ipv4_checksum(packet);
}

void set_destination(const IpPacket& packet, const Address& destination) {
    destination.write(packet.bytes, packet.version == 4 ? 16 : 24);
    refresh_ipv4_checksum(packet);
}

}  // namespace egw
