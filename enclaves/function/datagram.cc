#include "function/datagram.hh"

namespace egw::function {
namespace {

constexpr size_t tcp_header_size = 20;

// Echo, and IPv4's timestamp. Both a query and its reply give the query's type.
uint16_t icmp_query(uint8_t number, uint8_t type) {
    if (number == protocol::icmpv6) return type == 128 || type == 129 ? 128 : 0;
    return type == 0 || type == 8 ? 8 : type == 13 || type == 14 ? 13 : 0;
}

}  // namespace

void Datagram::read_key() {
    key = FlowKey::between(ip.source(), ip.destination());
    key.protocol = ip.protocol;
    if (has_ports()) {
        key.source_port = header.u16(0);
        key.destination_port = header.u16(2);
    } else if (is_icmp()) {
        key.tag = icmp_query(ip.protocol, header[0]);
        if (key.tag != 0) key.source_port = key.destination_port = header.u16(4);
    }
    key.tag ^= tunnel;
}

bool Datagram::read(MutableBytes start, size_t size, bool checksum) {
    if (unlikely(!read_ip(ip, start, size, checksum))) return false;
    const MutableBytes rest = ip.payload();
    size_t header_size = 0;
    if (!ip.later_fragment && ip.protocol == protocol::tcp) {
        if (unlikely(rest.size() < tcp_header_size)) return false;
        header_size = (rest[12] >> 4) * size_t{4};
        if (unlikely(header_size < tcp_header_size)) return false;
    } else if (!ip.later_fragment && (egw::has_ports(ip.protocol) || egw::is_icmp(ip.protocol))) {
        header_size = udp_header_size;
    }
    if (unlikely(header_size > rest.size())) return false;
    header = rest.first(header_size);
    payload = rest.from(header_size);
    read_key();
    return true;
}

std::optional<Datagram> Datagram::quoted() const {
    Datagram inner;
    if (!inner.ip.read_headers(payload) || inner.ip.version != ip.version || inner.ip.later_fragment ||
        inner.ip.payload().size() < 8 || inner.ip.source() != ip.destination())
        return std::nullopt;
    inner.header = inner.ip.payload().first(8);
    inner.read_key();
    return inner;
}

void Datagram::cut_segment(size_t size) {
    const MutableBytes bytes = ip.bytes;
    std::fill(payload.begin() + size, payload.end(), 0);
    ip.bytes = bytes.first(bytes.size() - (payload.size() - size));
    payload = payload.first(size);
    if (ip.version == 4) {
        bytes.set_u16(2, ip.bytes.size());
        bytes.set_u16(10, 0);
        bytes.set_u16(10, Checksum().add(bytes.first(ip.payload_offset)).field());
    } else {
        bytes.set_u16(4, ip.bytes.size() - ipv6_header_size);
    }
    header[13] &= ~tcp::fin;
    header.set_u16(16, 0);
    header.set_u16(16, pseudo_header_sum(ip.header(), ip.payload().size()).add(ip.payload()).field());
}

// IpView has walked the same extension headers, and found them whole.
Fragment Datagram::fragment() const {
    const Bytes bytes = ip.bytes;
    Fragment part{FlowKey::between(ip.source(), ip.destination())};
    part.datagram.tag = tunnel;
    if (ip.version == 4) {
        part.datagram.source_port = bytes.u16(4);
        part.datagram.protocol = part.protocol = ip.protocol;
        part.offset = (bytes.u16(6) & 0x1fff) * 8;
        part.header_size = ip.payload_offset;
        part.more = (bytes.u16(6) & 0x2000) != 0;
        return part;
    }
    size_t at = ipv6_header_size;
    for (uint8_t next = bytes[6]; next != protocol::fragment || (bytes.u16(at + 2) & 0xfff9) == 0;) {
        const size_t size = next == protocol::fragment ? 8 : (bytes[at + 1] + 1) * 8;
        next = bytes[at];
        at += size;
    }
    part.datagram.source_port = bytes.u16(at + 4);
    part.datagram.destination_port = bytes.u16(at + 6);
    part.protocol = bytes[at];
    part.offset = bytes.u16(at + 2) & 0xfff8;
    part.header_size = at + 8;
    part.more = (bytes.u16(at + 2) & 1) != 0;
    return part;
}

}  // namespace egw::function
