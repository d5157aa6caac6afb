// One thread's way through a batch: copy in, every check and transform, copy out.
#pragma once

#include "common/batch_order.hh"
#include "esp/packet_context.hh"
#include "esp/sa_database.hh"

namespace egw::esp {

class Worker : public CacheAligned {
public:
    // The slots and outcomes are private copies. The packets that the slots name are the host's.
    void process(Operation operation, uint32_t interface_id, const SaDatabase& database, const Slot* slots,
                 Outcome* outcomes, size_t count, BatchOrder& order);

    // The same for one packet in private memory, at the start of `room`. The result takes its place.
    Outcome process_inside(Operation operation, const SaDatabase& database, MutableBytes room, size_t size);

    bool has_events() const { return event_count_ != 0; }
    uint32_t take_events(SaEvent (&events)[limits::events]);

    const CipherEngine& cipher() const { return cipher_; }

    FairSpinLock lock;  // held while it works, and by whoever changes the database

private:
    // A batch is served in groups, a step at a time. Most are fastest in a group that stays in the first-level
    // cache. It takes a whole one to fill the cipher's lanes, to wait for many SAs' memory at once, or to pass a
    // BatchOrder early.
    static constexpr size_t small_group_bytes = 10240;

    // A Slot, checked.
    struct Input {
        HostBuffer buffer;
        size_t size;
    };

    void process_inputs(Operation operation, uint32_t interface_id, const SaDatabase& database, Outcome* outcomes,
                        size_t count, BatchOrder& order);
    void copy_in(const Input* inputs, size_t count, bool whole);
    void find_inbound_sas(const SaDatabase& database);
    void find_outbound_sas(const SaDatabase& database, uint32_t interface_id, LastSearch& last_search);
    void prepare_decryption();
    bool decapsulate(const SaDatabase& database, LastSearch& last_search);
    void encapsulate(const SaDatabase& database);
    Verdict encapsulate_too_big(PacketContext& context, const SaDatabase& database, SaGuard& guard);
    template <CipherDirection direction>
    void run_cipher(const Input* next, size_t left);
    void copy_out(Outcome* outcomes);

    template <typename Step>
    void for_each_accepted(Step step);
    template <typename Find>
    void find_sas(Sa* PacketState::*found, Find find);
    void raise_events(PacketContext& context);

    CipherEngine cipher_;
    Input inputs_[limits::batch];
    PacketContext group_[limits::group];
    size_t group_count_ = 0;
    bool many_sas_ = false;  // over many SAs; until they have been found, it tells of the group before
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
