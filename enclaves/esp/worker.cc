#include "esp/worker.hh"

#include "esp/inbound.hh"
#include "esp/outbound.hh"

// Each step is one function with all that it calls inside it: at 64 bytes, calls would cost as much as the work.
#define STEP __attribute__((noinline, flatten))

namespace egw::esp {
namespace {

bool guarded(const Transit& transit) {
    return transit.inbound != nullptr &&
           (transit.inbound->parameters.action != Action::terminate || transit.outbound != nullptr);
}

// Trust rule 8: why a protected SA's packet failed would tell the host about its content.
Verdict public_verdict(const Transit& transit) {
    switch (transit.verdict) {
        case Verdict::bad_length:  // these three depend on the ciphertext alone
        case Verdict::replay:
        case Verdict::authentication:
            return transit.verdict;
        default:
            return guarded(transit) ? Verdict::refused : transit.verdict;
    }
}

__attribute__((noinline)) Outcome reject(const Transit& transit) {
    // Never a relayed packet's next hop, which would show where it was going.
    const Sa* sa = transit.inbound != nullptr ? transit.inbound : transit.outbound;
    const Verdict verdict = public_verdict(transit);
    if (sa != nullptr && verdict != Verdict::dummy) ++sa->drops;  // RFC 4303 2.6: that is no error
    return {0, verdict, false, verdict == Verdict::too_big ? transit.mtu : uint16_t{0}};
}

}  // namespace

void Worker::process(Operation operation, const SaDatabase& database, const Slot* slots, Outcome* outcomes,
                     size_t count, Turn& turn) {
    for (size_t i = 0; i < count; ++i) arrivals_[i] = {{slots[i].data, slots[i].capacity}, slots[i].size};
    platform::stop_speculation();  // they are prefetched, as well as copied
    serve_arrivals(operation, database, outcomes, count, turn);
}

Outcome Worker::process_inside(Operation operation, const SaDatabase& database, MutableBytes room, size_t size) {
    Outcome outcome;
    Turn any;
    arrivals_[0] = {HostBuffer::kept_inside(room), size};
    serve_arrivals(operation, database, &outcome, 1, any);
    return outcome;
}

void Worker::serve_arrivals(Operation operation, const SaDatabase& database, Outcome* outcomes, size_t count,
                            Turn& turn) {
    const bool arriving = operation == Operation::decapsulate;
    LastSearch last_search;
    for (size_t done = 0; done < count; done += group_count_) {
        copy_in(arrivals_ + done, count - done, cipher_.take_queued() || scattered_ || turn.in_order());
        const Arrival* next = arrivals_ + done + group_count_;
        const size_t left = count - done - group_count_;
        if (arriving) {
            find_inbound_sas(database);
            admit();
            run_cipher<Work::open>(next, left);
        } else {
            find_outbound_sas(database, last_search);
        }

        // Sequence numbers are accepted, and given, in the order in which the packets came.
        turn.wait();
        const bool leaving = !arriving || unwrap(database, last_search);
        if (leaving) wrap(database);
        if (done + group_count_ == count) turn.pass();

        if (leaving) run_cipher<Work::seal>(next, arriving ? 0 : left);
        copy_out(outcomes + done);
    }
}

template <typename Step>
void Worker::for_each_surviving(Step step) {
    for (Transit *transit = group_, *end = group_ + group_count_; transit != end; ++transit) {
        if (seldom(transit->verdict != Verdict::ok)) continue;
        if (const Verdict verdict = step(*transit); seldom(verdict != Verdict::ok)) transit->verdict = verdict;
    }
}

// Fills the group, with one packet at least.
STEP void Worker::copy_in(const Arrival* arrivals, size_t count, bool whole) {
    const size_t group_bytes = whole ? memory_size : small_group_bytes;
    const size_t most = std::min(count, limits::group);
    size_t used = 0;
    size_t taken = 0;
    for (; taken < most; ++taken) {
        const auto [buffer, size] = arrivals[taken];
        Transit& transit = group_[taken];
        static_cast<Fate&>(transit) = {};
        const bool possible = size != 0 && size <= limits::packet_size;
        if (seldom(!possible || size > buffer.capacity())) {
            transit.verdict = possible ? Verdict::bad_buffer : Verdict::bad_length;
            continue;
        }
        const size_t start = used;
        used = (start + limits::esp_growth + size + cache_line - 1) & -cache_line;
        if (seldom(used > group_bytes) && taken != 0) break;

        const MutableBytes frame = MutableBytes(frames_, memory_size).slice(start, used - start);
        const MutableBytes packet = frame.slice(limits::esp_lead, size);
        transit.buffer = buffer;
        transit.frame = frame;
        transit.packet = packet;
        buffer.read(packet);
    }
    group_count_ = taken;
}

// Of many SAs, few are in cache. So each step asks for what the next will read, and the group waits for all at
// once.
STEP void Worker::find_inbound_sas(const SaDatabase& database) {
    const bool scattered = scattered_;
    for_each_surviving([&](Transit& transit) {
        const Verdict verdict = inbound::read_outer(transit);
        if (seldom(scattered) && verdict == Verdict::ok && transit.job.packet.size() >= esp_header_size)
            database.prefetch_inbound(transit.job.packet.u32(0));
        return verdict;
    });
    find_sas(&Transit::inbound, [&](Transit& transit, Sa* last) {
        return inbound::find_sa(transit, database, scattered ? nullptr : last);
    });
}

STEP void Worker::find_outbound_sas(const SaDatabase& database, LastSearch& last_search) {
    for_each_surviving(outbound::read_inner);
    if (seldom(scattered_)) {
        for_each_surviving([&](Transit& transit) {
            database.by_selector().prefetch(flow_of(transit.inner));
            return Verdict::ok;
        });
        for_each_surviving([&](Transit& transit) {
            transit.outbound = database.by_selector().likeliest(flow_of(transit.inner));
            return Verdict::ok;
        });
        for_each_surviving(
            [&](Transit& transit) {  // apart, since only a short loop has many misses under way at once
                if (transit.outbound != nullptr) transit.outbound->prefetch();
                return Verdict::ok;
            });
    }
    LastSearch last = last_search;
    find_sas(&Transit::outbound, [&](Transit& transit, Sa*) { return outbound::find_sa(transit, database, last); });
    last_search = last;
}

template <typename Find>
void Worker::find_sas(Sa* Fate::*found, Find find) {
    Sa* last = nullptr;
    size_t changes = 0;
    for_each_surviving([&](Transit& transit) {
        const Verdict verdict = find(transit, last);
        if (verdict == Verdict::ok && seldom(transit.*found != last)) {
            (last = transit.*found)->prefetch();
            ++changes;
        }
        return verdict;
    });
    scattered_ = changes > 1 + group_count_ / 4;
}

STEP void Worker::admit() {
    const bool scattered = scattered_;
    for_each_surviving([&](Transit& transit) {
        const Sa& sa = *transit.inbound;
        if (const Verdict verdict = inbound::admit(transit); verdict != Verdict::ok) return verdict;
        if (seldom(sa.parameters.action == Action::forward)) {
            const Bytes arrived = transit.outer.bytes;
            transit.outer.bytes =
                MutableBytes(originals_, memory_size).slice(arrived.data() - frames_, arrived.size());
            transit.outer.bytes.set(0, arrived);
        }
        if (seldom(scattered)) sa.window.prefetch(transit.job.sequence);
        return Verdict::ok;
    });
}

// Returns whether any packet is to be relayed.
STEP bool Worker::unwrap(const SaDatabase& database, LastSearch& last_search) {
    bool relaying = false;
    SaGuard guard;
    for_each_surviving([&](Transit& transit) {
        Verdict verdict = inbound::accept(transit, guard);
        if (verdict == Verdict::ok) verdict = inbound::unwrap(transit, database, last_search);
        if (verdict == Verdict::ok) verdict = inbound::account(transit, guard);
        if (verdict == Verdict::ok) verdict = inbound::act(transit, database);
        relaying |= transit.outbound != nullptr;
        return verdict;
    });
    return relaying;
}

// For the packets that have an outbound SA: the host's plaintext, and those to relay.
STEP void Worker::wrap(const SaDatabase& database) {
    SaGuard guard;
    fragments_size_ = 0;
    for_each_surviving([&](Transit& transit) {
        const Verdict verdict = transit.outbound != nullptr ? outbound::wrap(transit, guard, false) : Verdict::ok;
        return seldom(verdict == Verdict::too_big) ? wrap_too_big(transit, database, guard) : verdict;
    });
}

// Some peers drop ESP that comes in fragments, so the inner packet is fragmented wherever that can be done. Each
// fragment is sealed where it will stay, and its cipher's job is over before the next is written.
__attribute__((noinline, cold)) Verdict Worker::wrap_too_big(Transit& transit, const SaDatabase& database,
                                                             SaGuard& guard) {
    const Sa& sa = *transit.outbound;
    const size_t header_size = transit.inner.payload_offset;
    const size_t payload_size = transit.inner.payload().size();
    const size_t step = transit.mtu > header_size ? (transit.mtu - header_size) / 8 * 8 : 0;
    const size_t growth = sa.lead_size + header_size + sa.suite.alignment + esp_trailer_size + sa.suite.icv_size;
    const MutableBytes room = MutableBytes(fragments_, sizeof fragments_).from(fragments_size_);
    const size_t most = step != 0 ? payload_size + (payload_size / step + 1) * growth : 0;
    if (step == 0 || !outbound::may_fragment_first(transit, database) || most > transit.buffer.capacity() ||
        most + limits::esp_tail > room.size() || !fits_ipv4(transit.inner)) {
        return outbound::wrap(transit, guard, true);
    }

    size_t size = 0;
    for (size_t offset = 0; offset < payload_size; offset += step) {
        Transit part = transit;
        part.frame = room.from(size);
        part.inner = write_fragment(part.frame.from(sa.lead_size), transit.inner, offset, step);
        Verdict verdict = outbound::wrap(part, guard, true);
        transit.outbound_rekey_due |= part.outbound_rekey_due;
        if (verdict != Verdict::ok) return verdict;
        cipher_.start(part.job, Work::seal);
        cipher_.finish(Work::seal);
        if (verdict = outbound::complete(part); verdict != Verdict::ok) return verdict;
        size += part.packet.size();
    }
    transit.packet = room.first(size);
    transit.mtu = sa.path_mtu.load(std::memory_order_relaxed);
    fragments_size_ += size;
    return Verdict::fragmented;
}

// While the cipher runs, the next group's packets are fetched; and scattered keys, a few packets ahead.
template <Work work>
void Worker::run_cipher(const Arrival* next, size_t left) {
    constexpr size_t lead = 4;
    const auto has_job = [](const Transit& transit) {
        return transit.verdict == Verdict::ok && (work == Work::open || transit.outbound != nullptr);
    };
    const Transit* const end = group_ + group_count_;
    const Transit* fetched = scattered_ ? group_ : end;
    for (Transit* transit = group_; transit != end; ++transit) {
        for (; seldom(fetched != end) && fetched - transit <= ptrdiff_t{lead}; ++fetched) {
            if (has_job(*fetched)) cipher_.prefetch(fetched->job);
        }
        if (const size_t i = transit - group_; i < left) next[i].buffer.prefetch(next[i].size);
        if (has_job(*transit)) cipher_.start(transit->job, work);
    }
    cipher_.finish(work);
}

// The one place where a packet leaves the enclave. It fits: that was checked as it was wrapped, and nothing else
// grows one.
STEP void Worker::copy_out(Outcome* outcomes) {
    for (Transit *transit = group_, *end = group_ + group_count_; transit != end; ++transit, ++outcomes) {
        if (transit->verdict == Verdict::ok && transit->outbound != nullptr)
            transit->verdict = outbound::complete(*transit);
        if (seldom(transit->moved | transit->inbound_rekey_due | transit->outbound_rekey_due))
            raise_events(*transit);
        if (seldom(transit->verdict != Verdict::ok) && transit->verdict != Verdict::fragmented) {
            *outcomes = reject(*transit);
        } else {
            *outcomes = {static_cast<uint32_t>(transit->packet.size()), Verdict::ok, guarded(*transit),
                         transit->mtu};
            transit->buffer.write(transit->packet);
        }
    }
}

__attribute__((noinline, cold)) void Worker::raise_events(Transit& transit) {
    const auto raise = [&](bool cause, const Sa* sa, SaEvent event) {
        if (!cause || event_count_ == limits::events) return;
        event.child = sa->child;
        events_[event_count_++] = event;
    };
    raise(transit.moved, transit.inbound, {0, SaEvent::Kind::moved, transit.source_port, transit.new_source, {}});
    const auto limit = transit.verdict == Verdict::expired ? SaEvent::Kind::exhausted : SaEvent::Kind::rekey_due;
    raise(transit.inbound_rekey_due, transit.inbound, {0, limit, 0, {}, {}});
    raise(transit.outbound_rekey_due, transit.outbound, {0, limit, 0, {}, {}});
}

uint32_t Worker::take_events(SaEvent (&events)[limits::events]) {
    std::copy_n(events_, event_count_, events);
    return std::exchange(event_count_, 0);
}

}  // namespace egw::esp
