// Finds the outbound SA or the tunnel for a flow, by tuple space search: one hash look-up for each shape of
// selector in use, however many have it.
#pragma once

#include <algorithm>
#include <vector>

#include "common/flat_map.hh"
#include "esp/selector_shape.hh"

namespace egw::esp {

// A Holder has `local_selectors`, `remote_selectors`, and a `priority` that decides between equal selectors. It
// must not move while it is in the index.
template <typename Holder>
class SelectorIndex {
public:
    void insert(Holder& holder) {
        for_each_pair(holder, [&](const SelectorShape& shape, const Selector& local, const Selector& remote) {
            Bucket& bucket = table_for(shape)[shape.hash(local, remote)];
            std::vector<Entry>& entries = bucket.entries;
            const auto lower = [&](const Entry& entry) { return entry.holder->priority <= holder.priority; };
            entries.insert(std::partition_point(entries.begin(), entries.end(), lower), {&local, &remote, &holder});
            bucket.refresh();
        });
    }

    // Allocates nothing. The holder may be only partly in, or not at all.
    void erase(const Holder& holder) {
        for_each_pair(holder, [&](const SelectorShape& shape, const Selector& local, const Selector& remote) {
            const auto table = place_of(shape);
            if (table == shapes_.end() || shape < table->first) return;
            const uint64_t hash = shape.hash(local, remote);
            if (Bucket* found = table->second.find(hash)) {
                std::vector<Entry>& entries = found->entries;
                const auto lower = [&](const Entry& entry) { return entry.holder->priority < holder.priority; };
                const auto own = std::partition_point(entries.begin(), entries.end(), lower);
                if (own != entries.end() && own->holder == &holder) entries.erase(own);
                found->refresh();
                if (entries.empty()) table->second.erase(hash);
            }
            if (table->second.empty()) shapes_.erase(table);
        });
    }

    // Of those that are eligible, the most specific match, and of equals the one with the highest priority.
    template <typename Eligible>
    Holder* find(const Flow& flow, Eligible eligible) const {
        for (const auto& [shape, table] : shapes_) {
            if (shape.version != flow.source.address.version) continue;
            const Bucket* found = table.find(shape.hash(flow));
            if (found == nullptr) continue;
            for (auto entry = found->entries.rbegin(); entry != found->entries.rend(); ++entry) {
                if (matches(*entry->local, flow, flow.source) && matches(*entry->remote, flow, flow.destination) &&
                    eligible(*entry->holder)) {
                    return entry->holder;
                }
            }
        }
        return nullptr;
    }
    Holder* find(const Flow& flow) const {
        return find(flow, [](const Holder&) { return true; });
    }

    // With many holders each step of a search waits for memory, so it can also be made a step at a time. If the
    // candidate's first selectors match the flow, it is what `find` would give. It has not been read, and
    // may be null.
    void prefetch(const Flow& flow) const {
        for (const auto& [shape, table] : shapes_) {
            if (shape.version == flow.source.address.version) table.prefetch(shape.hash(flow));
        }
    }
    Holder* candidate(const Flow& flow) const {
        for (const auto& [shape, table] : shapes_) {
            if (shape.version != flow.source.address.version) continue;
            if (const Bucket* found = table.find(shape.hash(flow))) return found->candidate;
        }
        return nullptr;
    }

private:
    struct Entry {
        const Selector* local;
        const Selector* remote;
        Holder* holder;
    };

    struct Bucket {
        void refresh() {
            candidate = entries.empty() ? nullptr : entries.back().holder;
            if (candidate != nullptr && candidate->local_selectors.size() + candidate->remote_selectors.size() != 2)
                candidate = nullptr;
        }

        std::vector<Entry> entries;   // the highest priority last
        Holder* candidate = nullptr;  // the last one's, if that has no other entry
    };

    template <typename Visit>
    static void for_each_pair(const Holder& holder, Visit visit) {
        for (const Selector& local : holder.local_selectors) {
            for (const Selector& remote : holder.remote_selectors) {
                if (compatible(local, remote)) visit(SelectorShape(local, remote), local, remote);
            }
        }
    }

    auto place_of(const SelectorShape& shape) {
        return std::partition_point(shapes_.begin(), shapes_.end(),
                                    [&](const auto& one) { return one.first < shape; });
    }

    FlatMap<Bucket>& table_for(const SelectorShape& shape) {
        const auto place = place_of(shape);
        return (place == shapes_.end() || shape < place->first ? shapes_.emplace(place, shape, FlatMap<Bucket>())
                                                               : place)
            ->second;
    }

    std::vector<std::pair<SelectorShape, FlatMap<Bucket>>> shapes_;  // in order
};

}  // namespace egw::esp
