// The addresses in the arguments of the IP elements. These throw std::invalid_argument.
#pragma once

#include "host/sa_text.hh"
#include "host/text.hh"
#include "ip/neighbours.hh"

namespace egw {

inline uint32_t parse_ipv4(std::string_view text) {
    const Address address = host::parse_address(text);
    if (address.version != 4) throw std::invalid_argument("expected an IPv4 address");
    return address.high >> 32;
}

// As Click spells one: with colons or dashes, and perhaps without leading zeros.
inline MacAddress parse_mac(std::string_view text) {
    const std::vector<std::string_view> parts = host::split(text, ":-");
    MacAddress mac{};
    if (parts.size() != mac.size() || text.find_first_not_of("0123456789abcdefABCDEF:-") != text.npos)
        throw std::invalid_argument("expected a MAC address such as 02:00:00:00:00:01");
    for (size_t i = 0; i < mac.size(); ++i) mac[i] = host::parse_number("0x" + std::string(parts[i]), 0, 255);
    return mac;
}

}  // namespace egw
