// What ARPQuerier knows of its neighbours, and the packets that wait for those it does not know yet.
#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "elements/stock.hh"

namespace miniclick {

// Times are nanoseconds on one clock, which the caller reads.
class ArpTable {
public:
    struct Entry {
        IpAddress ip;
        uint64_t since;  // it was learned, or first asked for
        std::optional<EthernetAddress> ethernet = {};
        std::optional<uint64_t> last_query = {};
        size_t waiting = 0;
    };

    // Forgets the entries that are older than `timeout`, unless that is 0, with their waiting packets.
    void expire(uint64_t now, uint64_t timeout);

    // Makes room, if it must, by forgetting the oldest entry.
    Entry& find_or_add(IpAddress ip, uint64_t now, size_t max_entries);

    // Returns the packets that were waiting for this, in order.
    std::vector<OwnedPacket> learn(const arp::Host& host, uint64_t now, size_t max_entries);

    // Makes room, if it must, by dropping the oldest packet.
    void hold(Entry& entry, OwnedPacket packet, size_t max_packets);

    void forget(IpAddress ip);
    void clear();

    const std::list<Entry>& entries() const { return by_age_; }
    size_t waiting() const { return waiting_.size(); }
    uint64_t drops() const { return drops_; }

private:
    std::vector<OwnedPacket> release(Entry& entry);

    std::list<Entry> by_age_;
    std::unordered_map<IpAddress, std::list<Entry>::iterator> by_address_;
    std::deque<OwnedPacket> waiting_;  // each for the entry of its next hop
    uint64_t drops_ = 0;
};

}  // namespace miniclick
