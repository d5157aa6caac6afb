#include "function/kinds/bridge.hh"

namespace egw::function {
namespace {

constexpr uint16_t vlan_type = 0x8100;
constexpr uint64_t group_bit = uint64_t{1} << 40, mac_mask = (uint64_t{1} << 48) - 1;
constexpr uint64_t link_local = 0x0180c2000000;  // and the 15 after it (IEEE 802.1Q 8.6.3)

void write_mac(MutableBytes frame, size_t offset, uint64_t address) {
    frame.set_u16(offset, address >> 32);
    frame.set_u32(offset + 2, address);
}

}  // namespace

void Bridge::load(BridgeRules rules) {
    expect(rules.age < latest_time);
    FlatMap<uint32_t> stations;
    for (size_t i = 0; i < rules.stations.size(); ++i) {
        require(rules.stations[i].output < context_.setup.outputs, Status::no_such_output);
        expect(~rules.stations[i].key != 0);
        stations[~rules.stations[i].key] = i;
    }
    rules_ = std::move(rules);
    stations_ = std::move(stations);
}

Bridge::Lookups Bridge::prefetch(Bytes frame) const {
    const bool tagged = frame.u16(12) == vlan_type && frame.size() >= ethernet_header_size + 2;
    const uint64_t vlan = tagged ? uint64_t{frame.u16(14) & 0xfffU} << 48 : 0;
    const uint64_t source = vlan | frame.u64(6) >> 16;
    const uint64_t destination = vlan | frame.u64(0) >> 16;
    if (!stations_.empty()) stations_.prefetch(~source), stations_.prefetch(~destination);
    return {source, destination, learned_.prefetch(source), learned_.prefetch(destination)};
}

const Station* Bridge::find_station(uint64_t key) const {
    const uint32_t* index = stations_.empty() ? nullptr : stations_.find(~key);
    return index != nullptr ? &rules_.stations[*index] : nullptr;
}

Reason Bridge::forward(Packet& packet, MutableBytes frame, const Lookups& lookups) {
    if (unlikely((lookups.source & group_bit) != 0 || (lookups.source & mac_mask) == 0)) return Reason::malformed;
    if (rules_.learning && context_.input < context_.setup.outputs && find_station(lookups.source) == nullptr)
        learned_.put(lookups.source, context_.now + rules_.age, lookups.source_home).value = context_.input;

    uint8_t& output = packet.verdict.output;
    if (const Station* station = find_station(lookups.destination)) {
        output = station->output;
        if (station->new_destination != 0) write_mac(frame, 0, station->new_destination);
        if (station->new_source != 0) write_mac(frame, 6, station->new_source);
        if ((station->new_destination | station->new_source) != 0) {  // it may turn back, as at a router
            packet.changed = mac_addresses_size;
            return Reason::ok;
        }
    } else if (unlikely((lookups.destination & group_bit) != 0)) {
        output = flooded;
        if ((lookups.destination & mac_mask & ~uint64_t{0xf}) == link_local) return Reason::filtered;
    } else if (const auto* entry =
                   rules_.learning ? learned_.find(lookups.destination, lookups.destination_home) : nullptr;
               entry != nullptr && entry->value < context_.setup.outputs) {
        output = entry->value;
    } else {
        output = flooded;
        if (!rules_.flooding) return Reason::no_route;
    }
    return output == context_.input ? Reason::filtered : Reason::ok;
}

}  // namespace egw::function
