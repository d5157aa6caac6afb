// An IP packet's flow and transport header, as the functions read them.
#pragma once

#include <array>
#include <optional>

#include "function/limits.hh"
#include "wire/ip.hh"

namespace egw::function {

namespace tcp {
constexpr uint8_t fin = 1, syn = 2, rst = 4, ack = 16;
}

// An ICMP query has its identifier for both ports.
struct FlowKey {
    std::array<uint64_t, 4> addresses{};
    uint16_t source_port = 0;
    uint16_t destination_port = 0;
    uint8_t protocol = 0;
    uint8_t version = 0;
    uint16_t tag = 0;  // tells apart the kinds of thing in one table

    auto fields() { return std::tie(addresses, source_port, destination_port, protocol, version, tag); }

    static FlowKey between(const Address& source, const Address& destination) {
        return {{source.high, source.low, destination.high, destination.low},
                0,
                0,
                0,
                static_cast<uint8_t>(source.version)};
    }
    Address source() const { return {addresses[0], addresses[1], version}; }
    Address destination() const { return {addresses[2], addresses[3], version}; }
    void set_destination(const Address& address) { addresses[2] = address.high, addresses[3] = address.low; }

    FlowKey reversed() const {
        return {{addresses[2], addresses[3], addresses[0], addresses[1]},
                destination_port,
                source_port,
                protocol,
                version,
                tag};
    }

    // A connection is filed under one of its two keys: the one that ascends.
    bool ascends() const {
        return std::tie(addresses[0], addresses[1], source_port) <=
               std::tie(addresses[2], addresses[3], destination_port);
    }
    FlowKey either_way() const { return ascends() ? *this : reversed(); }
};

// Where a fragment lies in its datagram.
struct Fragment {
    FlowKey datagram;  // with the identification for its ports
    uint32_t offset = 0;
    uint32_t header_size = 0;  // all that comes before its share of the data
    uint8_t protocol = 0;      // of that data
    bool more = false;
};

// `start` may be less than the whole packet, whose size is given. False if the IP header is unsound.
inline bool read_ip(IpPacket& ip, MutableBytes start, size_t size, bool checksum = true) {
    if (unlikely(!ip.read_headers(start) || ip.total_size() > size)) return false;
    ip.bytes = start.first(std::min(start.size(), ip.total_size()));
    return ip.version != 4 || !checksum || Checksum().add(start.first(ip.payload_offset)).field() == 0;
}

struct Datagram {
    // As read_ip. It also wants the whole transport header, even in a first fragment (RFC 1858, RFC 7112).
    bool read(MutableBytes start, size_t size, bool checksum = true);

    bool is_tcp() const { return ip.protocol == protocol::tcp && !header.empty(); }
    bool is_icmp() const { return egw::is_icmp(ip.protocol) && !header.empty(); }
    bool has_ports() const { return egw::has_ports(ip.protocol) && !header.empty(); }
    uint8_t tcp_flags() const { return is_tcp() ? header[13] : 0; }
    bool opens() const { return (tcp_flags() & (tcp::syn | tcp::ack | tcp::rst | tcp::fin)) == tcp::syn; }

    // If it is an ICMP error, the packet that it is about, with up to 8 bytes as its transport header.
    bool is_error() const { return is_icmp_error(ip.protocol, header); }
    std::optional<Datagram> quoted() const;

    // Cuts a TCP segment in place, to so many bytes of data and no FIN. Zeros follow it.
    void cut_segment(size_t size);

    Fragment fragment() const;  // only if it is one

    IpPacket ip;
    FlowKey key;
    MutableBytes header;  // none in a later fragment, or for an unknown protocol
    MutableBytes payload;
    uint16_t tunnel = 0;  // set before `read`: tells the flows in one tunnel from those in another, or in none

private:
    void read_key();
};

// How far a flow has got, which says how long it is remembered. Sequence numbers are not looked at.
struct FlowProgress {
    // Returns that time.
    Time note(const Datagram& datagram, bool reply) {
        const uint8_t flags = datagram.tcp_flags();
        answered |= reply;
        if (datagram.ip.protocol != protocol::tcp)
            return answered ? limits::answered_time : limits::unanswered_time;
        if (answered && !reply && (flags & tcp::ack) != 0) confirmed = true;
        if ((flags & tcp::fin) != 0) finished |= reply ? 2 : 1;
        reset = (flags & tcp::rst) != 0;
        return over() ? limits::closing_time : confirmed ? limits::open_time : limits::opening_time;
    }
    bool over() const { return reset || finished == 3; }

    bool answered = false;
    bool confirmed = false;
    bool reset = false;  // by its last packet
    uint8_t finished = 0;

    auto fields() { return std::tie(answered, confirmed, reset, finished); }
};

}  // namespace egw::function
