#include "esp/worker.hh"

#include "esp/inbound.hh"
#include "esp/outbound.hh"

// Each step is one function with all that it calls inside it: at 64 bytes, calls would cost as much as the work.
#define STEP __attribute__((noinline, flatten))

namespace egw::esp {
namespace {

bool is_protected(const PacketContext& context) {
    return context.inbound != nullptr &&
           (context.inbound->parameters.action != Action::terminate || context.outbound != nullptr);
}

// Trust rule 8: why a protected SA's packet failed would tell the host about its content.
Verdict public_verdict(const PacketContext& context) {
    switch (context.verdict) {
        case Verdict::bad_length:  // these three depend on the ciphertext alone
        case Verdict::replay:
        case Verdict::authentication:
            return context.verdict;
        default:
            return is_protected(context) ? Verdict::refused : context.verdict;
    }
}

__attribute__((noinline)) Outcome reject(const PacketContext& context) {
    // Never a relayed packet's next hop, which would show where it was going.
    const Sa* sa = context.inbound != nullptr ? context.inbound : context.outbound;
    const Verdict verdict = public_verdict(context);
    if (sa != nullptr && verdict != Verdict::dummy) ++sa->drops;  // RFC 4303 2.6: that is no error
    return {0, verdict, false, verdict == Verdict::too_big ? context.mtu : uint16_t{0}, 0, 0, 0};
}

}  // namespace

void Worker::process(Operation operation, uint32_t interface_id, const SaDatabase& database, const Slot* slots,
                     Outcome* outcomes, size_t count, BatchOrder& order) {
    for (size_t i = 0; i < count; ++i) inputs_[i] = {{slots[i].data, slots[i].capacity}, slots[i].size};
    platform::stop_speculation();  // they are prefetched, as well as copied
    process_inputs(operation, interface_id, database, outcomes, count, order);
}

Outcome Worker::process_inside(Operation operation, const SaDatabase& database, MutableBytes room, size_t size) {
    Outcome outcome;
    BatchOrder any;
    inputs_[0] = {HostBuffer::kept_inside(room), size};
    process_inputs(operation, 0, database, &outcome, 1, any);
    if (outcome.verdict == Verdict::congestion) {  // trust rule 8: the host would see that this one was dropped
        room.set(0, group_[0].packet);
        outcome = {static_cast<uint32_t>(group_[0].packet.size()), Verdict::ok, false, 0, 0, 0, 0};
    }
    return outcome;
}

void Worker::process_inputs(Operation operation, uint32_t interface_id, const SaDatabase& database,
                            Outcome* outcomes, size_t count, BatchOrder& order) {
    const bool arriving = operation == Operation::decapsulate;
    LastSearch last_search;
    for (size_t done = 0; done < count; done += group_count_) {
        copy_in(inputs_ + done, count - done, cipher_.take_queued() || many_sas_ || order.in_order());
        const Input* next = inputs_ + done + group_count_;
        const size_t left = count - done - group_count_;
        if (arriving) {
            find_inbound_sas(database);
            prepare_decryption();
            run_cipher<CipherDirection::decrypt>(next, left);
        } else {
            find_outbound_sas(database, interface_id, last_search);
        }

        // Sequence numbers are accepted, and given, in the order in which the packets came.
        order.wait();
        const bool leaving = !arriving || decapsulate(database, last_search);
        if (leaving) encapsulate(database);
        if (done + group_count_ == count) order.pass();

        if (leaving) run_cipher<CipherDirection::encrypt>(next, arriving ? 0 : left);
        copy_out(outcomes + done);
    }
}

template <typename Step>
void Worker::for_each_accepted(Step step) {
    for (PacketContext *context = group_, *end = group_ + group_count_; context != end; ++context) {
        if (unlikely(context->verdict != Verdict::ok)) continue;
        if (const Verdict verdict = step(*context); unlikely(verdict != Verdict::ok)) context->verdict = verdict;
    }
}

// Fills the group, with one packet at least.
STEP void Worker::copy_in(const Input* inputs, size_t count, bool whole) {
    const size_t group_bytes = whole ? memory_size : small_group_bytes;
    const size_t most = std::min(count, limits::group);
    size_t used = 0;
    size_t taken = 0;
    for (; taken < most; ++taken) {
        const auto [buffer, size] = inputs[taken];
        PacketContext& context = group_[taken];
        static_cast<PacketState&>(context) = {};
        const bool possible = size != 0 && size <= limits::packet_size;
        if (unlikely(!possible || size > buffer.capacity())) {
            context.verdict = possible ? Verdict::bad_buffer : Verdict::bad_length;
            continue;
        }
        const size_t start = used;
        used = (start + limits::esp_growth + size + cache_line - 1) & -cache_line;
        if (unlikely(used > group_bytes) && taken != 0) break;

        const MutableBytes frame = MutableBytes(frames_, memory_size).slice(start, used - start);
        const MutableBytes packet = frame.slice(limits::esp_headroom, size);
        context.buffer = buffer;
        context.frame = frame;
        context.packet = packet;
        buffer.read(packet);
    }
    group_count_ = taken;
}

// Of many SAs, few are in cache. So each step asks for what the next will read, and the group waits for all at
// once.
STEP void Worker::find_inbound_sas(const SaDatabase& database) {
    const bool many_sas = many_sas_;
    for_each_accepted([&](PacketContext& context) {
        const Verdict verdict = inbound::read_outer(context);
        if (unlikely(many_sas) && verdict == Verdict::ok && context.job.packet.size() >= esp_header_size)
            database.prefetch_inbound(context.job.packet.u32(0));
        return verdict;
    });
    find_sas(&PacketContext::inbound, [&](PacketContext& context, Sa* last) {
        return inbound::find_sa(context, database, many_sas ? nullptr : last);
    });
}

STEP void Worker::find_outbound_sas(const SaDatabase& database, uint32_t interface_id, LastSearch& last_search) {
    for_each_accepted(outbound::read_inner);
    if (unlikely(many_sas_)) {
        for_each_accepted([&](PacketContext& context) {
            database.by_selector().prefetch(flow_of(context.inner));
            return Verdict::ok;
        });
        for_each_accepted([&](PacketContext& context) {
            context.outbound = database.by_selector().candidate(flow_of(context.inner));
            return Verdict::ok;
        });
        for_each_accepted(
            [&](PacketContext& context) {  // apart, since only a short loop has many misses under way at once
                if (context.outbound != nullptr) context.outbound->prefetch();
                return Verdict::ok;
            });
    }
    LastSearch last = last_search;
    find_sas(&PacketContext::outbound,
             [&](PacketContext& context, Sa*) { return outbound::find_sa(context, database, interface_id, last); });
    last_search = last;
}

template <typename Find>
void Worker::find_sas(Sa* PacketState::*found, Find find) {
    Sa* last = nullptr;
    size_t changes = 0;
    for_each_accepted([&](PacketContext& context) {
        const Verdict verdict = find(context, last);
        if (verdict == Verdict::ok && unlikely(context.*found != last)) {
            (last = context.*found)->prefetch();
            ++changes;
        }
        return verdict;
    });
    many_sas_ = changes > 1 + group_count_ / 4;
}

STEP void Worker::prepare_decryption() {
    const bool many_sas = many_sas_;
    for_each_accepted([&](PacketContext& context) {
        const Sa& sa = *context.inbound;
        if (const Verdict verdict = inbound::prepare_decryption(context); verdict != Verdict::ok) return verdict;
        if (unlikely(sa.parameters.action == Action::forward)) {
            const Bytes arrived = context.outer.bytes;
            context.outer.bytes =
                MutableBytes(originals_, memory_size).slice(arrived.data() - frames_, arrived.size());
            context.outer.bytes.set(0, arrived);
        }
        if (unlikely(many_sas)) sa.window.prefetch(context.job.sequence);
        return Verdict::ok;
    });
}

// Returns whether any packet is to be relayed.
STEP bool Worker::decapsulate(const SaDatabase& database, LastSearch& last_search) {
    bool relaying = false;
    SaGuard guard;
    for_each_accepted([&](PacketContext& context) {
        Verdict verdict = inbound::accept_sequence(context, guard);
        const bool hidden = unlikely(context.inbound->hides_plaintext());
        if (hidden && verdict == Verdict::ok)
            verdict = inbound::count_bytes(context, guard, context.job.payload().size());
        if (verdict == Verdict::ok) verdict = inbound::decapsulate(context, database, last_search);
        if (!hidden && verdict == Verdict::ok)
            verdict = inbound::count_bytes(context, guard, context.packet.size());
        if (verdict == Verdict::ok) verdict = inbound::apply_action(context, database);
        relaying |= context.outbound != nullptr;
        return verdict;
    });
    return relaying;
}

// For the packets that have an outbound SA: the host's plaintext, and those to relay.
STEP void Worker::encapsulate(const SaDatabase& database) {
    SaGuard guard;
    fragments_size_ = 0;
    for_each_accepted([&](PacketContext& context) {
        const Verdict verdict =
            context.outbound != nullptr ? outbound::encapsulate(context, guard, false) : Verdict::ok;
        return unlikely(verdict == Verdict::too_big) ? encapsulate_too_big(context, database, guard) : verdict;
    });
}

// Some peers drop ESP that comes in fragments, so the inner packet is fragmented wherever that can be done. Each
// fragment is encrypted where it will stay, and its cipher's job is over before the next is written.
__attribute__((noinline, cold)) Verdict Worker::encapsulate_too_big(PacketContext& context,
                                                                    const SaDatabase& database, SaGuard& guard) {
    const Sa& sa = *context.outbound;
    const size_t header_size = context.inner.payload_offset;
    const size_t payload_size = context.inner.payload().size();
    const size_t step = context.mtu > header_size ? (context.mtu - header_size) / 8 * 8 : 0;
    const size_t growth = sa.prefix_size + header_size + sa.suite.alignment + esp_trailer_size + sa.suite.icv_size;
    const MutableBytes room = MutableBytes(fragments_, sizeof fragments_).from(fragments_size_);
    const size_t most = step != 0 ? payload_size + (payload_size / step + 1) * growth : 0;
    if (step == 0 || !outbound::may_fragment_first(context, database) || most > context.buffer.capacity() ||
        most + limits::esp_tailroom > room.size() || !fits_ipv4(context.inner)) {
        return outbound::encapsulate(context, guard, true);
    }

    size_t size = 0;
    for (size_t offset = 0; offset < payload_size; offset += step) {
        PacketContext part = context;
        part.frame = room.from(size);
        part.inner = write_fragment(part.frame.from(sa.prefix_size), context.inner, offset, step);
        Verdict verdict = outbound::encapsulate(part, guard, true);
        context.outbound_rekey_due |= part.outbound_rekey_due;
        if (verdict != Verdict::ok) return verdict;
        cipher_.start(part.job, CipherDirection::encrypt);
        cipher_.finish(CipherDirection::encrypt);
        if (verdict = outbound::complete(part); verdict != Verdict::ok) return verdict;
        size += part.packet.size();
    }
    context.packet = room.first(size);
    context.mtu = sa.path_mtu.load(std::memory_order_relaxed);
    fragments_size_ += size;
    return Verdict::fragmented;
}

// While the cipher runs, the next group's packets are fetched; and scattered keys, a few packets ahead.
template <CipherDirection direction>
void Worker::run_cipher(const Input* next, size_t left) {
    constexpr size_t lead = 4;
    const auto has_job = [](const PacketContext& context) {
        return context.verdict == Verdict::ok &&
               (direction == CipherDirection::decrypt || context.outbound != nullptr);
    };
    const PacketContext* const end = group_ + group_count_;
    const PacketContext* fetched = many_sas_ ? group_ : end;
    for (PacketContext* context = group_; context != end; ++context) {
        for (; unlikely(fetched != end) && fetched - context <= ptrdiff_t{lead}; ++fetched) {
            if (has_job(*fetched)) cipher_.prefetch(fetched->job);
        }
        if (const size_t i = context - group_; i < left) next[i].buffer.prefetch(next[i].size);
        if (has_job(*context)) cipher_.start(context->job, direction);
    }
    cipher_.finish(direction);
}

// The one place where a packet leaves the enclave. It fits: that was checked as it was wrapped, and nothing else
// grows one.
STEP void Worker::copy_out(Outcome* outcomes) {
    for (PacketContext *context = group_, *end = group_ + group_count_; context != end; ++context, ++outcomes) {
        if (context->verdict == Verdict::ok && context->outbound != nullptr)
            context->verdict = outbound::complete(*context);
        if (unlikely(context->moved | context->inbound_rekey_due | context->outbound_rekey_due))
            raise_events(*context);
        if (unlikely(context->verdict != Verdict::ok) && context->verdict != Verdict::fragmented) {
            *outcomes = reject(*context);
        } else {
            const Sa* inbound = context->inbound;
            *outcomes = {static_cast<uint32_t>(context->packet.size()),
                         Verdict::ok,
                         is_protected(*context),
                         context->mtu,
                         inbound != nullptr ? inbound->interface_id : 0,
                         inbound != nullptr ? inbound->child : 0,
                         context->outbound != nullptr ? context->outbound->child : 0};
            context->buffer.write(context->packet);
        }
    }
}

__attribute__((noinline, cold)) void Worker::raise_events(PacketContext& context) {
    const auto raise = [&](bool cause, const Sa* sa, SaEvent event) {
        if (!cause || event_count_ == limits::events) return;
        event.child = sa->child;
        events_[event_count_++] = event;
    };
    raise(context.moved, context.inbound, {0, SaEvent::Kind::moved, context.source_port, context.new_source, {}});
    const auto limit = context.verdict == Verdict::expired ? SaEvent::Kind::exhausted : SaEvent::Kind::rekey_due;
    raise(context.inbound_rekey_due, context.inbound, {0, limit, 0, {}, {}});
    raise(context.outbound_rekey_due, context.outbound, {0, limit, 0, {}, {}});
}

uint32_t Worker::take_events(SaEvent (&events)[limits::events]) {
    std::copy_n(events_, event_count_, events);
    return std::exchange(event_count_, 0);
}

}  // namespace egw::esp
