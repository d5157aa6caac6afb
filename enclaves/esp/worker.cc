#include "esp/worker.hh"

#include "esp/inbound.hh"
#include "esp/outbound.hh"

namespace egw::esp {
namespace {

bool guarded(const Transit& transit) {
    return transit.inbound != nullptr && transit.inbound->parameters.action != Action::terminate;
}

// Trust rule 8: why a protected SA's packet failed would tell the host about its content.
Verdict public_verdict(const Transit& transit) {
    switch (transit.verdict) {
        case Verdict::ok:
        case Verdict::bad_length:  // these three depend on the ciphertext alone
        case Verdict::replay:
        case Verdict::authentication:
            return transit.verdict;
        default:
            return guarded(transit) ? Verdict::refused : transit.verdict;
    }
}

// The one place where a packet leaves the enclave.
Outcome copy_out(Transit& transit) {
    if (transit.verdict == Verdict::ok && transit.outbound != nullptr)
        transit.verdict = outbound::complete(transit);
    if (transit.verdict == Verdict::ok) {
        // It fits: outbound::wrap has checked, and nothing else makes a packet grow.
        transit.buffer.write(transit.packet);
        return {static_cast<uint32_t>(transit.packet.size()), Verdict::ok, guarded(transit), transit.mtu};
    }
    // Never a relayed packet's next hop, which would show where it was going.
    if (const Sa* sa = transit.inbound != nullptr ? transit.inbound : transit.outbound) ++sa->drops;
    const Verdict verdict = public_verdict(transit);
    return {0, verdict, false, verdict == Verdict::too_big ? transit.mtu : uint16_t{0}};
}

// With many SAs the keys are seldom in cache, and a whole group can wait for them at once.
void prefetch(const Sa* sa) {
    constexpr size_t hot_size = 960;
    static_assert(hot_size <= sizeof(Sa));
    for (size_t offset = 0; offset < hot_size; offset += cache_line) {
        __builtin_prefetch(reinterpret_cast<const char*>(sa) + offset);
    }
}

}  // namespace

template <typename Step>
void Worker::for_each_surviving(Step step) {
    for (Transit *transit = group_, *end = group_ + group_count_; transit != end; ++transit) {
        if (transit->verdict != Verdict::ok) continue;
        if (const Verdict verdict = step(*transit); verdict != Verdict::ok) transit->verdict = verdict;
    }
}

// Flattened, since at 64 bytes the calls between the steps would cost as much as the steps.
__attribute__((flatten)) void Worker::process(Operation operation, const SaDatabase& database, const Slot* slots,
                                              Outcome* outcomes, size_t count) {
    const bool arriving = operation == Operation::decapsulate;
    outbound::LastSearch last_search;
    const Sa* previous = nullptr;
    for (size_t done = 0; done < count; done += group_count_) {
        group_count_ = copy_in(slots + done, count - done);
        for_each_surviving([&](Transit& transit) {
            const Verdict verdict =
                arriving ? inbound::identify(transit, database) : outbound::select(transit, database, last_search);
            const Sa* sa = arriving ? transit.inbound : transit.outbound;
            if (sa != nullptr && sa != previous) prefetch(previous = sa);
            return verdict;
        });
        if (!arriving || decapsulate(database)) encapsulate();
        for (size_t i = 0; i < group_count_; ++i) {
            Transit& transit = group_[i];
            outcomes[done + i] = copy_out(transit);
            if (transit.moved || transit.inbound_rekey_due || transit.outbound_rekey_due) raise_events(transit);
        }
    }
}

__attribute__((noinline, cold)) void Worker::raise_events(Transit& transit) {
    const auto raise = [&](bool& cause, const Sa* sa, SaEvent event) {
        if (!std::exchange(cause, false) || event_count_ == limits::events) return;
        event.child = sa->child;
        events_[event_count_++] = event;
    };
    raise(transit.moved, transit.inbound, {0, SaEvent::Kind::moved, transit.source_port, transit.outer.source, {}});
    const auto limit = transit.verdict == Verdict::expired ? SaEvent::Kind::exhausted : SaEvent::Kind::rekey_due;
    raise(transit.inbound_rekey_due, transit.inbound, {0, limit, 0, {}, {}});
    raise(transit.outbound_rekey_due, transit.outbound, {0, limit, 0, {}, {}});
}

uint32_t Worker::take_events(SaEvent (&events)[limits::events]) {
    std::copy_n(events_, event_count_, events);
    return std::exchange(event_count_, 0);
}

// Fills the group, and half the memory at most, with one packet at least.
size_t Worker::copy_in(const Slot* slots, size_t count) {
    const size_t group_bytes = cipher_.take_queued() ? sizeof memory_ : direct_group_bytes;
    memory_used_ = 0;
    size_t taken = 0;
    for (; taken < count && taken < group_size; ++taken) {
        const Slot slot = slots[taken];
        Transit& transit = group_[taken];
        transit.buffer = HostBuffer(slot.data, slot.capacity);
        transit.inbound = transit.outbound = nullptr;
        transit.mtu = 0;
        if (slot.size == 0 || slot.size > limits::packet_size || slot.size > transit.buffer.capacity()) {
            transit.verdict =
                slot.size == 0 || slot.size > limits::packet_size ? Verdict::bad_length : Verdict::bad_buffer;
            continue;
        }
        if (memory_used_ > group_bytes || memory_used_ + frame_size(slot.size) > sizeof memory_ / 2) break;

        transit.verdict = Verdict::ok;
        transit.frame = take_memory(frame_size(slot.size));
        transit.packet = transit.frame.slice(limits::esp_lead, slot.size);
        transit.buffer.read(transit.packet);
    }
    return taken;
}

MutableBytes Worker::take_memory(size_t size) {
    const MutableBytes taken = MutableBytes(memory_, sizeof memory_).slice(memory_used_, size);
    memory_used_ += size;
    return taken;
}

// Returns whether any packet is to be relayed.
bool Worker::decapsulate(const SaDatabase& database) {
    for_each_surviving([&](Transit& transit) {
        if (const Verdict verdict = inbound::admit(transit); verdict != Verdict::ok) return verdict;
        if (transit.inbound->parameters.action == Action::forward) {
            transit.original = take_memory(transit.packet.size());
            transit.original.set(0, transit.packet);
        }
        cipher_.open(transit.job);
        return Verdict::ok;
    });
    cipher_.finish();

    bool relaying = false;
    SaGuard guard;
    for_each_surviving([&](Transit& transit) {
        Verdict verdict = inbound::accept(transit, guard);
        if (verdict == Verdict::ok) verdict = inbound::unwrap(transit);
        if (verdict == Verdict::ok) verdict = inbound::account(transit, guard);
        if (verdict == Verdict::ok) verdict = inbound::act(transit, database);
        relaying = relaying || transit.outbound != nullptr;
        return verdict;
    });
    return relaying;
}

// For the packets that have an outbound SA: the host's plaintext, and those to relay.
void Worker::encapsulate() {
    const auto for_each_leaving = [&](auto step) {
        for_each_surviving(
            [&](Transit& transit) { return transit.outbound != nullptr ? step(transit) : Verdict::ok; });
    };
    {
        SaGuard guard;
        for_each_leaving([&](Transit& transit) { return outbound::wrap(transit, guard); });
    }
    for_each_leaving([&](Transit& transit) {
        cipher_.seal(transit.job);
        return Verdict::ok;
    });
    cipher_.finish();
}

}  // namespace egw::esp
