// Finds the rules that list an address. Block lists come as thousands of rules that have nothing else to be
// found by.
#pragma once

#include "function/rule_scope.hh"

namespace egw::function {

class AddressIndex {
public:
    // How many IPv4 addresses and IPv6 /32s these touch, if they are few enough to be worth an index.
    static std::optional<uint64_t> size_of(const std::vector<Span<Address>>& addresses) {
        uint64_t size = 0;
        for (const Span<Address>& span : addresses) {
            if (span.first.version != span.last.version || span.last.high < span.first.high) return std::nullopt;
            size += ((span.last.high - span.first.high) >> 32) + 1;
        }
        return size != 0 && size <= most_addresses ? std::optional(size) : std::nullopt;
    }

    // The addresses must have a `size_of`.
    void add(uint32_t rule, const std::vector<Span<Address>>& addresses) {
        for (const Span<Address>& span : addresses) entries_.push_back({span.first.high, span.last.high, 0, rule});
    }

    void finish() {
        std::sort(entries_.begin(), entries_.end(),
                  [](const Entry& one, const Entry& other) { return one.first < other.first; });
        uint64_t highest = 0;
        for (Entry& entry : entries_) entry.highest = highest = std::max(highest, entry.last);
        entries_.shrink_to_fit();
    }

    // It may also give rules that do not list the address.
    template <typename Take>
    void find(const Address& address, Take take) const {
        auto entry = std::partition_point(entries_.begin(), entries_.end(),
                                          [&](const Entry& one) { return one.first <= address.high; });
        while (entry != entries_.begin() && (--entry)->highest >= address.high) take(entry->rule);
    }

private:
    static constexpr uint64_t most_addresses = 1 << 22;

    // With the first 64 bits of addresses of either version.
    struct Entry {
        uint64_t first;
        uint64_t last;
        uint64_t highest;  // of this `last` and all before it
        uint32_t rule;
    };

    std::vector<Entry> entries_;
};

}  // namespace egw::function
