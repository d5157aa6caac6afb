// An IPv4 routing table that never changes. Its prefixes are flattened into ranges of addresses, so that the
// longest match is one binary search.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace egw {

class RouteTable {
public:
    struct Route {
        uint32_t prefix = 0;
        unsigned length = 0;
        uint32_t gateway = 0;  // 0 for a destination on the link
        int output = -1;       // negative for no route
    };

    struct Range {
        bool has(uint32_t address) const { return address - first <= last - first; }
        uint32_t next_hop(uint32_t destination) const { return gateway != 0 ? gateway : destination; }

        uint32_t first;
        uint32_t last;
        uint32_t gateway;
        int output;
    };

    // Of routes with the same prefix, the first counts.
    explicit RouteTable(std::vector<Route> routes = {});

    const Range& find(uint32_t address) const {
        return *std::ranges::lower_bound(ranges_, address, {}, &Range::last);
    }

private:
    std::vector<Range> ranges_;  // in order, and with no gap
};

}  // namespace egw
