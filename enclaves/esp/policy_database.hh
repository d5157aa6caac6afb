// The SPD of RFC 4301 4.4.1: the tunnels of the signed policy, whether they are up or not. A packet belongs to the
// most specific of them (trust rule 12).
#pragma once

#include <set>

#include "esp/selector_index.hh"
#include "wire/child.hh"

namespace egw::esp {

class PolicyDatabase {
public:
    explicit PolicyDatabase(std::vector<PolicyEntry> tunnels);
    PolicyDatabase(const PolicyDatabase&) = delete;
    PolicyDatabase& operator=(const PolicyDatabase&) = delete;

    // The tunnel that a flow from the local side belongs to, or 0.
    uint64_t owner(const Flow& flow) const {
        const PolicyEntry* found = index_.find(flow);
        return found != nullptr ? found->serial : 0;
    }

    // If not, all that its selectors match is its own, and its packets need no look-up here.
    bool overlapped(uint64_t tunnel) const { return overlapped_.count(tunnel) != 0; }

private:
    std::vector<PolicyEntry> tunnels_;
    SelectorIndex<const PolicyEntry> index_;
    std::set<uint64_t> overlapped_;
};

}  // namespace egw::esp
