// What selectors see of a packet (RFC 4301 4.4.1.1), and whether they match it.
#pragma once

#include "wire/ip.hh"
#include "wire/sa.hh"

namespace egw::esp {

struct Endpoint {
    Address address;
    uint16_t port = 0;
};

struct Flow {
    Endpoint source;
    Endpoint destination;
    uint8_t protocol = 0;
    bool has_ports = false;  // if not, only a selector for any port matches (RFC 4301 7.1)
};

inline Flow flow_of(Bytes packet, const IpHeader& header) {
    Flow flow{{header.source}, {header.destination}, header.protocol};
    const Bytes payload = packet.from(header.payload_offset);
    if (header.later_fragment || payload.size() < 4) return flow;
    flow.has_ports = has_ports(header.protocol) || is_icmp(header.protocol);
    if (flow.has_ports) {
        flow.source.port = payload.u16(0);
        flow.destination.port = payload.u16(is_icmp(header.protocol) ? 0 : 2);
    }
    return flow;
}

// All that flow_of reads besides the addresses, in one word that is quick to compare.
inline uint64_t upper_layer_of(Bytes packet, const IpHeader& header) {
    const Bytes payload = packet.from(header.payload_offset);
    if (header.later_fragment || payload.size() < 4) return header.protocol;
    return uint64_t{payload.u32(0)} << 32 | 0x100 | header.protocol;
}

inline bool matches(const Selector& selector, const Flow& flow, const Endpoint& end) {
    return end.address.has_prefix(selector.prefix, selector.prefix_length) &&
           (selector.protocol == 0 || selector.protocol == flow.protocol) &&
           (selector.any_port() ||
            (flow.has_ports && selector.first_port <= end.port && end.port <= selector.last_port));
}

inline bool matches(const Selectors& side, const Flow& flow, const Endpoint& end) {
    for (const Selector& one : side) {
        if (matches(one, flow, end)) return true;
    }
    return false;
}

}  // namespace egw::esp
