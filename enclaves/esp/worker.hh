// One thread's way through a batch: copy in, every check and transform, copy out.
#pragma once

#include "common/turn.hh"
#include "esp/sa_database.hh"
#include "esp/transit.hh"

namespace egw::esp {

class Worker : public CacheAligned {
public:
    // The slots and outcomes are private copies. The packets that the slots name are the host's.
    void process(Operation operation, const SaDatabase& database, const Slot* slots, Outcome* outcomes,
                 size_t count, Turn& turn);

    // The same for one packet in private memory, at the start of `room`. The result takes its place.
    Outcome process_inside(Operation operation, const SaDatabase& database, MutableBytes room, size_t size);

    bool has_events() const { return event_count_ != 0; }
    uint32_t take_events(SaEvent (&events)[limits::events]);

    const CipherEngine& cipher() const { return cipher_; }

    FairSpinLock lock;  // held while it works, and by whoever changes the database

private:
    // A batch is served in groups, a step at a time. Most are fastest in a group that stays in the first-level
    // cache. It takes a whole one to fill the cipher's lanes, to wait for many SAs' memory at once, or to pass a
    // Turn early.
    static constexpr size_t small_group_bytes = 10240;

    // A Slot, checked.
    struct Arrival {
        HostBuffer buffer;
        size_t size;
    };

    void serve_arrivals(Operation operation, const SaDatabase& database, Outcome* outcomes, size_t count,
                        Turn& turn);
    void copy_in(const Arrival* arrivals, size_t count, bool whole);
    void find_inbound_sas(const SaDatabase& database);
    void find_outbound_sas(const SaDatabase& database, LastSearch& last_search);
    void admit();
    bool unwrap(const SaDatabase& database, LastSearch& last_search);
    void wrap(const SaDatabase& database);
    Verdict wrap_too_big(Transit& transit, const SaDatabase& database, SaGuard& guard);
    template <Work work>
    void run_cipher(const Arrival* next, size_t left);
    void copy_out(Outcome* outcomes);

    template <typename Step>
    void for_each_surviving(Step step);
    template <typename Find>
    void find_sas(Sa* Fate::*found, Find find);
    void raise_events(Transit& transit);

    CipherEngine cipher_;
    Arrival arrivals_[limits::batch];
    Transit group_[limits::group];
    size_t group_count_ = 0;
    bool scattered_ = false;  // over many SAs; until they have been found, it tells of the group before
    uint32_t event_count_ = 0;
    SaEvent events_[limits::events];

    // Each has room for the largest packet. The second has forwarded ones as they arrived, in the same places.
    static constexpr size_t memory_size = limits::packet_size + limits::esp_growth + cache_line;
    alignas(cache_line) uint8_t frames_[memory_size];
    alignas(cache_line) uint8_t originals_[memory_size];

    // The ESP packets that hold the fragments of a group's packets. Headers make them up to a half longer.
    size_t fragments_size_ = 0;
    uint8_t fragments_[memory_size * 3 / 2];
};

}  // namespace egw::esp
