// ICMP's "fragmentation needed" (RFC 1191 4) and ICMPv6's "packet too big" (RFC 4443 3.2), and their
// "time exceeded".
#pragma once

#include <optional>

#include "wire/ip.hh"
#include "wire/sa.hh"

namespace egw {

constexpr size_t max_icmp_error_size = limits::min_ipv6_mtu;

// False for a packet that must not earn an error (RFC 1812 4.3.2.7, RFC 4443 2.4).
bool may_answer(Bytes packet, const IpHeader& header);

// Writes the error for a packet, quoting as much as fits, and returns its size. With no MTU, its time is exceeded.
size_t write_icmp_error(MutableBytes error, const Address& source, Bytes packet, const IpHeader& header,
                        std::optional<uint16_t> mtu);

struct PathMtuNotice {
    SaId sa;
    uint32_t mtu;
};

// Reads an error that quotes one of our ESP packets, bare or in UDP.
std::optional<PathMtuNotice> read_too_big(Bytes packet);

}  // namespace egw
