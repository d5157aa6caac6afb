// One thread's way through a batch: copy in, every check and transform, copy out.
#pragma once

#include "common/batch_order.hh"
#include "esp/fast_path.hh"
#include "esp/packet_context.hh"
#include "esp/sa_database.hh"

namespace egw::esp {

class Worker : public CacheAligned {
public:
    // One that has others beside it has room to take a whole batch as one group.
    explicit Worker(bool one_of_several = false);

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
    struct Line : CacheAligned {
        uint8_t bytes[cache_line];
    };

    // A batch is served in groups, a step at a time. Most are fastest in a group that stays in the first-level
    // cache. It takes a whole one to fill the cipher's lanes, to wait for many SAs' memory at once, or to pass a
    // BatchOrder early.
    static constexpr size_t small_group_bytes = 10240;

    void process_inputs(Operation operation, uint32_t interface_id, const SaDatabase& database, Outcome* outcomes,
                        size_t count, BatchOrder& order);
    void process_inbound(const SaDatabase& database, LastSearch& last_search, BatchOrder& order, Outcome* outcomes);
    void process_outbound(const SaDatabase& database, uint32_t interface_id, LastSearch& last_search,
                          BatchOrder& order, Outcome* outcomes);

    void copy_in(size_t most, size_t group_bytes, size_t most_of_each);
    size_t copy_in_rest(size_t first, size_t last, size_t bytes);
    PacketRange open(size_t first, size_t last);
    PacketRange open_decrypted(size_t first, size_t last);
    void find_inbound_sas(PacketRange packets, const SaDatabase& database) const;
    void find_outbound_sas(PacketRange packets, const SaDatabase& database, uint32_t interface_id,
                           LastSearch& last_search) const;
    void look_for_many_sas(size_t fast, Sa* PacketState::*found, const SaDatabase& database);
    void prepare_decryption(PacketRange packets);
    static bool decapsulate(PacketRange packets, const SaDatabase& database, LastSearch& last_search);
    void encapsulate(PacketRange packets, const SaDatabase& database);
    Verdict encapsulate_too_big(PacketContext& context, const SaDatabase& database, SaGuard& guard);
    template <CipherDirection direction>
    void run_cipher(size_t first, size_t last);
    template <CipherDirection direction>
    void run_cipher(PacketRange packets);
    template <Direction direction>
    void copy_out(size_t first, size_t last, Outcome* outcomes) const;
    void copy_out(PacketRange packets, Outcome* outcomes);
    void fetch_an_input() {
        if (unfetched_ != inputs_end_) (unfetched_++)->prefetch();
    }
    void raise_events(PacketContext& context);

    CipherEngine cipher_;
    Input inputs_[limits::batch];
    const Input* inputs_end_ = nullptr;
    const Input* group_inputs_ = nullptr;
    const Input* unfetched_ = nullptr;  // the first after the group's that has not been prefetched
    size_t group_count_ = 0;
    const size_t largest_group_;
    const std::unique_ptr<fast_path::Packet[]> packets_;
    const std::unique_ptr<PacketContext[]> contexts_;  // for those of the group that leave the fast path
    bool many_sas_ = false;  // over many SAs; until they have been found, it tells of the group before
    uint32_t event_count_ = 0;
    SaEvent events_[limits::events];

    // Each has room for the largest packet. The second has forwarded ones as they arrived, in the same places.
    static constexpr size_t least_memory = (limits::packet_size + limits::esp_growth + cache_line) & -cache_line;
    const std::unique_ptr<Line[]> memory_;
    MutableBytes frames_;
    MutableBytes originals_;

    // The ESP packets that hold the fragments of a group's packets. Headers make them up to a half longer.
    MutableBytes fragments_;
    size_t fragments_size_ = 0;
};

}  // namespace egw::esp
