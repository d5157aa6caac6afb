// Finds the IP packet inside another: IP in IP, GRE, ERSPAN, VXLAN, Geneve and Teredo.
#pragma once

#include "function/datagram.hh"

namespace egw::function {

struct Encapsulated {
    MutableBytes packet;   // it may be unsound
    uint32_t network = 0;  // GRE's key, or the virtual network
};

std::optional<Encapsulated> find_encapsulated(const Datagram& outer);

}  // namespace egw::function
