// What selectors see of a packet (RFC 4301 4.4.1.1), and whether they match it.
#pragma once

#include <optional>
#include <utility>

#include "wire/ip.hh"
#include "wire/sa.hh"

namespace egw::esp {

struct FlowEnd {
    Address address;
    uint16_t port = 0;
};

struct Flow {
    FlowEnd source;
    FlowEnd destination;
    uint8_t protocol = 0;
    bool has_ports = false;  // if not, only a selector for any port matches (RFC 4301 7.1)
};

template <typename Byte>
Flow flow_of(const IpView<Byte>& packet) {
    Flow flow{{packet.source()}, {packet.destination()}, packet.protocol};
    const Bytes payload = packet.payload();
    if (packet.later_fragment || payload.size() < 4) return flow;
    flow.has_ports = has_ports(packet.protocol) || is_icmp(packet.protocol);
    if (flow.has_ports) {
        flow.source.port = payload.u16(0);
        flow.destination.port = payload.u16(is_icmp(packet.protocol) ? 0 : 2);
    }
    return flow;
}

inline Flow reversed(Flow flow) {
    std::swap(flow.source, flow.destination);
    return flow;
}

// For an ICMP error, the flow of the packet that it quotes, which its destination must have sent (RFC 4301 6.2).
// A redirect or a source quench takes effect by who sent it, so it counts as no error here.
inline std::optional<Flow> quoted_flow(const IpPacket& packet) {
    if (!unlikely(is_icmp(packet.protocol))) return std::nullopt;
    const MutableBytes message = packet.payload();
    IpPacket quote;
    if (packet.later_fragment || !is_icmp_error(packet.protocol, message) || message.size() < icmp_header_size ||
        !quote.read_headers(message.from(icmp_header_size)) || quote.source() != packet.destination()) {
        return std::nullopt;
    }
    if (packet.protocol == protocol::icmp && (message[0] == 4 || message[0] == 5)) return std::nullopt;
    return flow_of(quote);
}

// Packets come in runs of one flow, and what selectors say of the first holds for the rest.
class LastFlow {
public:
    // True only if flow_of gives the same as for the packet before, and it quotes none.
    bool repeats(const IpPacket& packet) {
        const Bytes bytes = packet.bytes;
        uint64_t upper_layer = packet.version << 8 | packet.protocol;
        if (!packet.later_fragment && packet.payload_offset + size_t{4} <= bytes.size())
            upper_layer |= uint64_t{bytes.load<uint32_t>(packet.payload_offset)} << 32 | 1 << 16;
        uint64_t difference = std::exchange(upper_layer_, upper_layer) ^ upper_layer;
        const auto compare = [&](size_t word, size_t offset) {
            const auto value = bytes.load<uint64_t>(offset);
            difference |= std::exchange(addresses_[word], value) ^ value;
        };
        if (unlikely(packet.version != 4)) {
            for (size_t word = 0; word < 4; ++word) compare(word, 8 + 8 * word);
        } else {
            compare(0, 12);
        }
        return difference == 0 && !is_icmp(packet.protocol);
    }

private:
    uint64_t upper_layer_ = 0;
    uint64_t addresses_[4] = {};
};

inline bool matches(const Selector& selector, const Flow& flow, const FlowEnd& end) {
    return end.address.has_prefix(selector.prefix, selector.prefix_length) &&
           (selector.protocol == 0 || selector.protocol == flow.protocol) &&
           (selector.any_port() ||
            (flow.has_ports && selector.first_port <= end.port && end.port <= selector.last_port));
}

}  // namespace egw::esp
