// ICMP's "fragmentation needed" (RFC 1191 4) and ICMPv6's "packet too big" (RFC 4443 3.2), and their
// "administratively prohibited".
#pragma once

#include "wire/ip.hh"

namespace egw {

constexpr size_t max_icmp_error_size = limits::min_ipv6_mtu;
constexpr uint16_t ipv4_prohibited = 0x030d, ipv6_prohibited = 0x0101;  // RFC 4301 5.1.1

struct IcmpError {
    static IcmpError too_big(uint16_t mtu) { return {fragmentation_needed, packet_too_big, mtu}; }
    static IcmpError prohibited() { return {ipv4_prohibited, ipv6_prohibited, 0}; }

    uint16_t for_ipv4;
    uint16_t for_ipv6;
    uint16_t mtu;
};

uint16_t icmp_checksum(Bytes message, const IpHeader& header);

// False for a packet that must not cause an error (RFC 1812 4.3.2.7, RFC 4443 2.4).
bool may_answer(Bytes packet, const IpHeader& header);

// Writes the error for a packet, quoting as much as fits, and returns its size.
size_t write_icmp_error(MutableBytes error, const Address& source, Bytes packet, const IpHeader& header,
                        IcmpError kind);

}  // namespace egw
