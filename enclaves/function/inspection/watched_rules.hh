// The rules whose fast pattern a stream or an HTTP message has had, and which later bytes may yet complete. They
// spare the IDS a second search of bytes that it has searched.
#pragma once

#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

namespace egw::function {

class WatchedRules {
public:
    static constexpr uint64_t to_the_end = uint64_t{1} << 62;

    struct Entry {
        uint32_t rule = 0;
        uint64_t seen_at = 0;               // the end of the newest piece that had its pattern
        bool in_start = false;              // the start of the body had it
        std::optional<int64_t> matched_at;  // the body's size, when the rule had matched so far
        uint64_t raw_searched = 0;  // the stream lacks its raw content up to here; `to_the_end` once it has it
        bool settled = false;       // it is about to be removed

        auto fields() { return std::tie(rule, seen_at, in_start, matched_at, raw_searched); }
    };

    // The entries name rules by their places. False, and it is empty, if those were in other rules.
    bool is_for(uint64_t rule_set) {
        if (std::exchange(rule_set_, rule_set) == rule_set) return true;
        entries.clear();
        return false;
    }

    Entry& add(uint32_t rule, uint64_t seen_at) {
        auto place =
            std::partition_point(entries.begin(), entries.end(), [&](const Entry& one) { return one.rule < rule; });
        if (place == entries.end() || place->rule != rule) place = entries.insert(place, {rule, 0, false, {}});
        place->seen_at = std::max(place->seen_at, seen_at);
        return *place;
    }

    template <typename Condition>
    void remove_if(Condition condition) {
        entries.erase(std::remove_if(entries.begin(), entries.end(), condition), entries.end());
    }

    size_t memory() const { return entries.capacity() * sizeof(Entry); }

    std::vector<Entry> entries;  // in the rules' order

    auto fields() { return std::tie(entries, rule_set_); }

private:
    uint64_t rule_set_ = 0;
};

}  // namespace egw::function
