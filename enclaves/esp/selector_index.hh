// Finds the outbound SA for a flow, by tuple space search: one hash look-up for each shape of selector
// in use (a pair of prefix lengths, with or without protocol and ports), however many SAs have it.
#pragma once

#include <map>

#include "common/flat_map.hh"
#include "esp/flow.hh"
#include "esp/sa.hh"

namespace egw::esp {

class SelectorIndex {
public:
    void insert(Sa& sa);
    void erase(const Sa& sa);  // allocates nothing; the SA may be only partly in, or not at all

    // The most specific match, and of equals the newest. If `peer` is an address, only SAs to it count;
    // and likewise for a leg.
    Sa* find(const Flow& flow, const Address& peer, uint64_t leg = 0) const;

    // With many SAs each step of a search waits for memory, so it can also be made a step at a time. If the
    // likeliest SA's first selectors match the flow, it is what `find` would give for any peer. It has not been
    // read, and may be null.
    void prefetch(const Flow& flow) const;
    Sa* likeliest(const Flow& flow) const;

private:
    enum class Ports : uint8_t { any, range, one };

    struct Shape {
        uint8_t version;
        uint8_t remote_length;
        uint8_t local_length;
        bool has_protocol;
        Ports remote_ports;
        Ports local_ports;

        bool operator<(const Shape& other) const;  // the more specific comes first
        uint64_t hash(const Flow& flow) const;
    };

    struct Entry {
        Selector local;
        Selector remote;
        Sa* sa;
    };

    struct Bucket {
        void refresh();

        std::vector<Entry> entries;  // in order of age, the newest last
        Sa* likeliest = nullptr;     // the newest's, if that has no other entry
    };

    template <typename Visit>
    static void for_each_entry(const Sa& sa, Visit visit);

    std::map<Shape, FlatMap<Bucket>> shapes_;
};

}  // namespace egw::esp
