// A hash table of fixed capacity whose entries expire. When it is full, a new entry takes the place of one that
// has expired or else is closest to that, among limits::eviction_sample chosen at random.
#pragma once

#include "common/cache_aligned.hh"
#include "common/crypto.hh"
#include "common/hashing.hh"
#include "function/function.hh"

namespace egw::function {

// For a value that is large, or must stay where it is.
template <typename Value>
struct Boxed : std::unique_ptr<Value> {
    auto fields() {
        if (!*this) this->reset(new Value);
        return (*this)->fields();
    }
};

// Open addressing, at most half full. Pointers to entries last until the next insertion or removal.
template <typename Key, typename Value>
class Table final : private Migratable {
public:
    struct Entry {
        Key key{};
        Time expires = 0;  // 0 in a free place
        Value value{};

        auto fields() { return std::tie(key, expires, value); }
    };

    explicit Table(FunctionContext& context) : Table(context, context.setup.capacity) {}
    Table(FunctionContext& context, size_t capacity)
        : now_(context.now), capacity_(capacity), entries_(2 * capacity) {
        context.tables.push_back(this);
    }

    // A look-up can be made in two steps, so that a group of packets waits for memory once.
    size_t home_of(const Key& key) const { return (hash_value(key, seed_) >> 32) * entries_.size() >> 32; }
    size_t prefetch(const Key& key) const {
        const size_t home = home_of(key);
        prefetch_lines(&entries_[home], 2 * sizeof(Entry));
        return home;
    }

    Entry* find(const Key& key) { return find(key, home_of(key)); }
    Entry* find(const Key& key, size_t home) {
        Entry& entry = entries_[place_of(key, home)];
        return entry.expires > now_ ? &entry : nullptr;
    }

    // With a fresh value, whether or not the key was there.
    Entry& put(const Key& key, Time expires) { return put(key, expires, home_of(key)); }
    Entry& put(const Key& key, Time expires, size_t home) {
        size_t place = place_of(key, home);
        if (entries_[place].expires == 0) {
            if (used_ == capacity_) {
                evict(home, [](const Entry& entry) { return entry.expires; });
                place = place_of(key, home);
            }
            ++used_;
        }
        return entries_[place] = {key, expires, {}};
    }

    // Of those that have not expired, the entry; or else a new one.
    Entry& find_or_put(const Key& key, Time expires) {
        const size_t home = home_of(key);
        Entry* found = find(key, home);
        return found != nullptr ? *found : put(key, expires, home);
    }

    void erase(const Entry& entry) { erase_at(&entry - entries_.data()); }

    // Of a sample, removes the one that weighs the most, or one that has expired.
    template <typename Weigh>
    void evict_heaviest(Weigh weigh) {
        evict(hash_value(evictions_, seed_) % entries_.size(),
              [&](const Entry& entry) { return ~uint64_t{weigh(entry.value)}; });
    }

    // Removes those that have expired. It takes as long as the table is large.
    void sweep() {
        for (size_t place = 0; place < entries_.size(); ++place) {
            while (entries_[place].expires != 0 && entries_[place].expires <= now_) erase_at(place);
        }
    }

    template <typename Visit>
    void for_each(Visit visit) const {
        for (const Entry& entry : entries_) {
            if (entry.expires > now_) visit(entry.value);
        }
    }

    size_t used() const { return used_; }
    void describe(Json& counters, const char* name) const {
        const auto live = [&](const Entry& entry) { return entry.expires > now_; };
        counters.object(name, Json()
                                  .number("entries", std::count_if(entries_.begin(), entries_.end(), live))
                                  .number("capacity", capacity_)
                                  .number("evicted", evicted_));
    }

private:
    size_t next(size_t place) const { return place + 1 == entries_.size() ? 0 : place + 1; }
    size_t distance(size_t from, size_t to) const { return to >= from ? to - from : to + entries_.size() - from; }

    // Where the key is, or else the free place where it would go.
    size_t place_of(const Key& key, size_t place) const {
        while (entries_[place].expires != 0 && __builtin_memcmp(&entries_[place].key, &key, sizeof key) != 0)
            place = next(place);
        return place;
    }

    template <typename Rank>
    void evict(size_t place, Rank rank) {
        size_t victim = entries_.size();
        for (size_t left = std::min(used_, limits::eviction_sample); left != 0; place = next(place)) {
            if (entries_[place].expires == 0) continue;
            if (victim == entries_.size() || entries_[place].expires <= now_ ||
                rank(entries_[place]) < rank(entries_[victim]))
                victim = place;
            left = entries_[victim].expires <= now_ ? 0 : left - 1;
        }
        if (victim == entries_.size()) return;
        ++evictions_;
        evicted_ += entries_[victim].expires > now_;
        erase_at(victim);
    }

    // Later entries of the same run move back, so that no search stops short at the gap.
    void erase_at(size_t gap) {
        for (size_t at = next(gap); entries_[at].expires != 0; at = next(at)) {
            if (distance(home_of(entries_[at].key), at) >= distance(gap, at))
                entries_[std::exchange(gap, at)] = std::move(entries_[at]);
        }
        entries_[gap] = Entry();
        --used_;
    }

    bool save(size_t& place, State& state) override {
        while (place < entries_.size() && entries_[place].expires <= now_) ++place;
        if (place == entries_.size()) return false;
        state.put(entries_[place++]);
        return true;
    }
    void restore(Reader& state) override {
        auto entry = state.get<Entry>();
        expect(entry.expires != 0);
        put(entry.key, entry.expires).value = std::move(entry.value);
    }

    // What never expires is a promise, such as which nonces have been used.
    void flush() override {
        for (Entry& entry : entries_) {
            if (entry.expires != 0 && entry.expires != never) entry.expires = 1;
        }
        sweep();
    }

    const Time& now_;
    const size_t capacity_;
    const uint64_t seed_ = decode<uint64_t>(crypto::random(sizeof seed_));
    std::vector<Entry> entries_;
    size_t used_ = 0;
    uint64_t evictions_ = 0;
    uint64_t evicted_ = 0;  // before their time
};

}  // namespace egw::function
