// The Data Plane Address payload: the addresses at which a Child SA is wanted. docs/endpoints.md gives its layout.
#pragma once

#include <string_view>

#include "wire/address.hh"
#include "wire/record.hh"

namespace egw::ike {

// RFC 7296 3.12: a private payload goes with a Vendor ID.
constexpr std::string_view data_plane_vendor_id = "enclavegw data plane address 1";

constexpr uint8_t ipv4_id = 1, ipv6_id = 5;  // as in an ID payload

inline Buffer write_data_plane_addresses(const std::vector<Address>& addresses) {
    Writer writer;
    writer.put(static_cast<uint16_t>(addresses.size()), uint16_t{0});
    for (const Address& address : addresses) {
        writer.put(address.version == 4 ? ipv4_id : ipv6_id, uint8_t{0}, uint16_t{0});
        writer.raw(Bytes(encode(address)).first(address.bits() / 8));
    }
    return writer.finish();
}

inline std::vector<Address> read_data_plane_addresses(Bytes payload) {
    Reader reader(payload);
    std::vector<Address> addresses;
    for (uint16_t count = reader.take(4).u16(0); count != 0; --count) {
        const uint8_t type = reader.take(4)[0];
        expect(type == ipv4_id || type == ipv6_id);
        addresses.push_back(type == ipv4_id ? Address::read_ipv4(reader.take(4), 0)
                                            : Address::read_ipv6(reader.take(16), 0));
    }
    expect(reader.done());
    return addresses;
}

}  // namespace egw::ike
