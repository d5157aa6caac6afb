// A learning bridge (IEEE 802.1Q 8.6 to 8.8), for the switch and for MACsec. Each VLAN learns apart.
#pragma once

#include "common/flat_map.hh"
#include "function/table.hh"

namespace egw::function {

constexpr size_t ethernet_header_size = 14, mac_addresses_size = 12;

// Addresses are in the low 48 bits, below the VLAN. A rewritten one is 0 if it stays.
struct Station {
    uint64_t key = 0;
    uint8_t output = 0;
    uint64_t new_destination = 0;
    uint64_t new_source = 0;

    auto fields() { return std::tie(key, output, new_destination, new_source); }
};

struct BridgeRules {
    Time age = 5 * minute;
    bool learning = true;
    bool flooding = true;  // of frames for an unknown station
    std::vector<Station> stations;

    auto fields() { return std::tie(age, learning, flooding, stations); }
};

class Bridge {
public:
    explicit Bridge(FunctionContext& context) : context_(context), learned_(context) {}

    // Its look-ups for one frame, begun.
    struct Lookups {
        uint64_t source;
        uint64_t destination;
        size_t source_home;
        size_t destination_home;
    };

    void load(BridgeRules rules);
    Lookups prefetch(Bytes frame) const;  // of ethernet_header_size at least

    // Gives the packet its output, and rewrites `frame`, which is the packet or its plaintext.
    Reason forward(Packet& packet, MutableBytes frame, const Lookups& lookups);

    void describe(Json& counters) const {
        learned_.describe(counters.number("static", rules_.stations.size()), "learned");
    }

private:
    const Station* find_station(uint64_t key) const;

    FunctionContext& context_;
    BridgeRules rules_;
    FlatMap<uint32_t> stations_;  // by their keys, inverted so that none is 0
    Table<uint64_t, uint8_t> learned_;
};

}  // namespace egw::function
