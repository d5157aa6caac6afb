// One thread's way through a batch: copy in, every check and transform, copy out.
#pragma once

#include "esp/sa_database.hh"
#include "esp/transit.hh"

namespace egw::esp {

class Worker : public CacheAligned {
public:
    // The slots and outcomes are private copies. The packets that the slots name are the host's.
    void process(Operation operation, const SaDatabase& database, const Slot* slots, Outcome* outcomes,
                 size_t count);

    bool has_events() const { return event_count_ != 0; }
    uint32_t take_events(SaEvent (&events)[limits::events]);

    const CipherEngine& cipher() const { return cipher_; }

    FairSpinLock lock;  // held while it works, and by whoever changes the database

private:
    // A batch is served in groups. Jobs that queue need a large one to fill the cipher's lanes; the rest
    // are faster in one that stays in the first-level cache.
    static constexpr size_t group_size = 32;
    static constexpr size_t direct_group_bytes = 6144;
    static constexpr size_t frame_size(size_t packet) {
        return (limits::esp_growth + packet + cache_line - 1) / cache_line * cache_line;
    }

    size_t copy_in(const Slot* slots, size_t count);
    bool decapsulate(const SaDatabase& database);
    void encapsulate();
    void raise_events(Transit& transit);
    MutableBytes take_memory(size_t size);

    template <typename Step>
    void for_each_surviving(Step step);

    CipherEngine cipher_;
    Transit group_[group_size];
    size_t group_count_ = 0;
    size_t memory_used_ = 0;
    uint32_t event_count_ = 0;
    SaEvent events_[limits::events];

    // Half for the largest packet, and half for the copy that is kept of a forwarded one.
    alignas(cache_line) uint8_t memory_[2 * (limits::packet_size + limits::esp_growth + cache_line)];
};

}  // namespace egw::esp
