// Joins lwIP to the tunnel. No plaintext comes from the host, and none goes to it.
#pragma once

#include "client/data_path.hh"

namespace egw::sockets {

// Before anything else of lwIP's. Later calls do nothing.
void start_stack();

// Where packets go from now on. With none, they are lost.
void set_data_path(client::DataPath* data_path);

// Another address than before ends all connections.
void configure_interface(const client::InterfaceConfig& interface_config);
std::optional<Address> interface_address();

void deliver(Bytes packet);
void run_timers(uint64_t milliseconds);

// How many packets no SA has taken.
uint64_t unsent_packets();

inline uint32_t to_lwip(const Address& address) {
    return __builtin_bswap32(address.high >> 32);
}

inline Address from_lwip(uint32_t address) {
    return {uint64_t{__builtin_bswap32(address)} << 32, 0, 4};
}

}  // namespace egw::sockets
