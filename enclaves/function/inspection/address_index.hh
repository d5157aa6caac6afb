// Finds the rules that list an IPv4 address. Block lists come as thousands of rules that have nothing else to be
// found by.
#pragma once

#include "function/rule_scope.hh"

namespace egw::function {

class AddressIndex {
public:
    // False, with no change, unless the addresses are a list of small IPv4 networks.
    bool add(uint32_t rule, const std::vector<Span<Address>>& addresses) {
        const auto is_small = [](const Span<Address>& span) {
            return span.first.version == 4 && span.last.version == 4 &&
                   number_of(span.last) - number_of(span.first) < largest_span;
        };
        if (addresses.size() < fewest_spans || !std::all_of(addresses.begin(), addresses.end(), is_small))
            return false;
        for (const Span<Address>& span : addresses)
            entries_.push_back({number_of(span.first), number_of(span.last), 0, rule});
        return true;
    }

    void finish() {
        std::sort(entries_.begin(), entries_.end(),
                  [](const Entry& one, const Entry& other) { return one.first < other.first; });
        uint32_t highest = 0;
        for (Entry& entry : entries_) entry.highest = highest = std::max(highest, entry.last);
        entries_.shrink_to_fit();
    }

    // It may also give rules that do not list the address.
    template <typename Take>
    void find(const Address& address, Take take) const {
        if (address.version != 4) return;
        auto entry = std::partition_point(entries_.begin(), entries_.end(),
                                          [&](const Entry& one) { return one.first <= number_of(address); });
        while (entry != entries_.begin() && (--entry)->highest >= number_of(address)) take(entry->rule);
    }

private:
    static constexpr uint64_t largest_span = 1 << 22;
    static constexpr size_t fewest_spans = 4;  // a shorter list may be the home network, which most packets have

    static uint32_t number_of(const Address& address) { return address.high >> 32; }

    struct Entry {
        uint32_t first;
        uint32_t last;
        uint32_t highest;  // of this `last` and all before it
        uint32_t rule;
    };

    std::vector<Entry> entries_;
};

}  // namespace egw::function
