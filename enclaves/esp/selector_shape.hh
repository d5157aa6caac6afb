// How specific a pair of selectors is: its prefix lengths, and whether it has a protocol and ports.
#pragma once

#include "esp/flow.hh"

namespace egw::esp {

struct SelectorShape {
    enum class Ports : uint8_t { any, range, one };

    SelectorShape(const Selector& local, const Selector& remote);

    bool operator<(const SelectorShape& other) const;  // the more specific comes first

    // A pair of this shape has the hash of every flow that it matches.
    uint64_t hash(const Flow& flow) const;
    uint64_t hash(const Selector& local, const Selector& remote) const;

    uint8_t version;
    uint8_t remote_length;
    uint8_t local_length;
    bool has_protocol;
    Ports remote_ports;
    Ports local_ports;
};

}  // namespace egw::esp
