// The SPD of RFC 4301 4.4.1: the tunnels of the signed policy, whether they are up or not. A packet belongs to the
// most specific of them (trust rule 12).
#pragma once

#include <set>

#include "esp/selector_index.hh"
#include "esp/selector_list.hh"
#include "wire/child.hh"

namespace egw::esp {

class PolicyDatabase {
public:
    explicit PolicyDatabase(std::vector<PolicyEntry> tunnels);
    PolicyDatabase(const PolicyDatabase&) = delete;
    PolicyDatabase& operator=(const PolicyDatabase&) = delete;

    // For a later fragment that its missing ports might give to a more specific tunnel. No SA may carry it.
    static constexpr uint64_t undecidable = UINT64_MAX;

    // The tunnel that a flow from the local side belongs to, or 0.
    uint64_t owner(const Flow& flow) const {
        const Entry* found = index_.find(flow);
        if (found == nullptr) return 0;
        return flow.has_ports || !ports_might_decide(flow, found->tunnel) ? found->tunnel : undecidable;
    }

    // If not, all that its selectors match is its own, and its packets need no look-up here.
    bool overlapped(uint64_t tunnel) const { return overlapped_.count(tunnel) != 0; }

private:
    struct Entry {
        SelectorList local_selectors;
        SelectorList remote_selectors;
        uint64_t priority;
        uint64_t tunnel;
    };

    void index_without_ports();
    bool ports_might_decide(const Flow& flow, uint64_t tunnel) const;

    std::vector<Entry> tunnels_;
    SelectorIndex<const Entry> index_;
    std::set<uint64_t> overlapped_;

    // The selectors as a packet with no ports is compared with them, if any selector has ports. An entry whose
    // ports were taken out has priority 1, so that it wins among equals. The others have 0.
    std::vector<Entry> without_ports_;
    SelectorIndex<const Entry> index_without_ports_;
};

}  // namespace egw::esp
