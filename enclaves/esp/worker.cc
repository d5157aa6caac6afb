#include "esp/worker.hh"

#include "esp/inbound.hh"
#include "esp/outbound.hh"

namespace egw::esp {
namespace {

constexpr ptrdiff_t prefetch_lead = 4;

// Other threads wait until a batch has its sequence numbers. The fast path gives those on the strength of each
// packet's first bytes, so the rest is copied afterwards.
constexpr size_t start_size = 64;
static_assert(start_size >= limits::esp_tailroom, "PacketCopy::start must have been copied");

bool starts_first(Operation operation, const BatchOrder& order) {
    return operation == Operation::encapsulate && order.in_order();
}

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

template <typename Step>
void for_each_accepted(PacketRange packets, Step step) {
    for (PacketContext& context : packets) {
        if (unlikely(context.verdict != Verdict::ok)) continue;
        if (const Verdict verdict = step(context); unlikely(verdict != Verdict::ok)) context.verdict = verdict;
    }
}

}  // namespace

Worker::Worker(bool one_of_several)
    : largest_group_(one_of_several ? limits::batch : limits::group),
      packets_(new fast_path::Packet[largest_group_]),
      contexts_(new PacketContext[largest_group_]),
      memory_(new Line[(one_of_several ? limits::ordered_group_bytes : least_memory) * 7 / 2 / cache_line + 1]) {
    const size_t size = one_of_several ? limits::ordered_group_bytes : least_memory;
    const MutableBytes all(reinterpret_cast<uint8_t*>(memory_.get()), size * 7 / 2);
    frames_ = all.first(size);
    originals_ = all.slice(size, size);
    fragments_ = all.from(2 * size);
}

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
        room.set(0, contexts_[0].packet);
        outcome = {static_cast<uint32_t>(contexts_[0].packet.size()), Verdict::ok, false, 0, 0, 0, 0};
    }
    return outcome;
}

void Worker::process_inputs(Operation operation, uint32_t interface_id, const SaDatabase& database,
                            Outcome* outcomes, size_t count, BatchOrder& order) {
    LastSearch last_search;
    inputs_end_ = inputs_ + count;
    for (size_t done = 0; done < count; done += group_count_) {
        group_inputs_ = inputs_ + done;
        const bool whole = cipher_.take_queued() || many_sas_ || order.in_order();
        copy_in(std::min(count - done, order.in_order() ? largest_group_ : limits::group),
                whole ? frames_.size() : small_group_bytes,
                starts_first(operation, order) ? start_size : limits::packet_size);
        unfetched_ = group_inputs_ + group_count_;
        if (operation == Operation::decapsulate) {
            process_inbound(database, last_search, order, outcomes + done);
        } else {
            process_outbound(database, interface_id, last_search, order, outcomes + done);
        }
    }
}

// In both directions, a group's first packets take the fast path, and the rest are `general`. Sequence numbers are
// accepted, and given, in the order in which the packets came.
void Worker::process_inbound(const SaDatabase& database, LastSearch& last_search, BatchOrder& order,
                             Outcome* outcomes) {
    if (unlikely(many_sas_)) fast_path::prefetch_inbound_sas(packets_.get(), group_count_, database);
    const size_t prepared = fast_path::prepare_decryption(packets_.get(), group_count_, database);
    PacketRange general = open(prepared, group_count_);
    if (!general.empty()) {
        find_inbound_sas(general, database);
        prepare_decryption(general);
    }
    look_for_many_sas(prepared, &PacketState::inbound, database);
    run_cipher<CipherDirection::decrypt>(0, prepared);
    if (!general.empty()) run_cipher<CipherDirection::decrypt>(general);

    order.wait();
    const size_t fast = fast_path::decapsulate(packets_.get(), prepared, database);
    general.first = open_decrypted(fast, prepared).first;
    const bool relaying = !general.empty() && decapsulate(general, database, last_search);
    if (relaying) encapsulate(general, database);
    if (group_inputs_ + group_count_ == inputs_end_) order.pass();

    if (relaying) run_cipher<CipherDirection::encrypt>(general);
    copy_out<Direction::in>(0, fast, outcomes);
    if (!general.empty()) copy_out(general, outcomes + fast);
}

void Worker::process_outbound(const SaDatabase& database, uint32_t interface_id, LastSearch& last_search,
                              BatchOrder& order, Outcome* outcomes) {
    const bool rest_to_copy = starts_first(Operation::encapsulate, order);
    if (unlikely(many_sas_)) fast_path::prefetch_outbound_sas(packets_.get(), group_count_, database);
    order.wait();
    const size_t fast = fast_path::encapsulate(packets_.get(), group_inputs_, group_count_, database, interface_id);
    const PacketRange general = open(fast, group_count_);
    if (!general.empty()) {
        if (rest_to_copy) copy_in_rest(fast, group_count_, SIZE_MAX);
        find_outbound_sas(general, database, interface_id, last_search);
        encapsulate(general, database);
    }
    if (group_inputs_ + group_count_ == inputs_end_) order.pass();

    look_for_many_sas(fast, &PacketState::outbound, database);
    for (size_t first = 0, last = fast; first != fast; first = last) {
        if (rest_to_copy) {
            last = copy_in_rest(first, fast, small_group_bytes);
            unfetched_ = group_inputs_ + last;
        }
        run_cipher<CipherDirection::encrypt>(first, last);
        copy_out<Direction::out>(first, last, outcomes);
    }
    if (general.empty()) return;
    run_cipher<CipherDirection::encrypt>(general);
    copy_out(general, outcomes + fast);
}

// Fills the group, with one packet at least. Of each packet, only the first bytes may be copied for now.
STEP void Worker::copy_in(size_t most, size_t group_bytes, size_t most_of_each) {
    const Input* const inputs = group_inputs_;
    const MutableBytes frames = frames_;
    fast_path::Packet* const packets = packets_.get();
    size_t used = 0;
    size_t taken = 0;
    for (; taken < most; ++taken) {
        const Input input = inputs[taken];
        const size_t size =
            unlikely(input.size > std::min(input.buffer.capacity(), limits::packet_size)) ? 0 : input.size;
        const size_t frame_size = (limits::esp_growth + size + cache_line - 1) & -cache_line;
        if (unlikely(used + frame_size > group_bytes) && taken != 0) break;
        const PacketCopy copy(frames.slice(used, frame_size), size);
        used += frame_size;
        packets[taken].copy = copy;
        packets[taken].sa = nullptr;
        if (!unlikely(size == 0)) input.buffer.read(copy.bytes().first(std::min(size, most_of_each)));
    }
    group_count_ = taken;
}

// Copies the rest of the packets from `first` on, until they make `bytes`. Returns the one after the last.
STEP size_t Worker::copy_in_rest(size_t first, size_t last, size_t bytes) {
    for (size_t copied = 0; first != last && copied < bytes; ++first) {
        const MutableBytes packet = packets_[first].copy.bytes();
        if (packet.size() > start_size) group_inputs_[first].buffer.read(packet.from(start_size), start_size);
        copied += limits::esp_growth + packet.size();
    }
    return first;
}

// Gives those packets of the group their contexts.
PacketRange Worker::open(size_t first, size_t last) {
    for (size_t i = first; i < last; ++i) {
        PacketContext& context = contexts_[i];
        const Input& input = group_inputs_[i];
        static_cast<PacketState&>(context) = {};
        context.buffer = input.buffer;
        context.frame = packets_[i].copy.frame();
        context.packet = packets_[i].copy.bytes();
        if (unlikely(context.packet.empty()))
            context.verdict =
                input.size != 0 && input.size <= limits::packet_size ? Verdict::bad_buffer : Verdict::bad_length;
    }
    return {contexts_.get() + first, contexts_.get() + last};
}

// The same for packets that the fast path has decrypted.
PacketRange Worker::open_decrypted(size_t first, size_t last) {
    const PacketRange packets = open(first, last);
    const fast_path::Packet* decrypted = packets_.get() + first;
    for (PacketContext& context : packets) {
        context.verdict = inbound::read_outer(context);
        context.inbound = decrypted->sa;
        context.job.prepare(decrypted->sa->keys, context.job.packet, decrypted->sequence);
        context.job.completed = true;
        std::copy_n(decrypted->computed_icv, gcm_icv_size, context.job.computed_icv);
        ++decrypted;
    }
    return packets;
}

// Of many SAs, few are in cache. So each step asks for what the next will read, and the group waits for all at
// once.
STEP void Worker::find_inbound_sas(PacketRange packets, const SaDatabase& database) const {
    const bool many_sas = many_sas_;
    for_each_accepted(packets, [&](PacketContext& context) {
        const Verdict verdict = inbound::read_outer(context);
        if (unlikely(many_sas) && verdict == Verdict::ok && context.job.packet.size() >= esp_header_size)
            database.prefetch_inbound(context.job.packet.u32(0));
        return verdict;
    });
    Sa* last = nullptr;
    for_each_accepted(packets, [&](PacketContext& context) {
        const Verdict verdict = inbound::find_sa(context, database, many_sas ? nullptr : last);
        if (verdict == Verdict::ok && unlikely(context.inbound != last)) (last = context.inbound)->prefetch();
        return verdict;
    });
}

STEP void Worker::find_outbound_sas(PacketRange packets, const SaDatabase& database, uint32_t interface_id,
                                    LastSearch& last_search) const {
    for_each_accepted(packets, outbound::read_inner);
    if (unlikely(many_sas_)) {
        for_each_accepted(packets, [&](PacketContext& context) {
            database.by_selector().prefetch(flow_of(context.inner));
            return Verdict::ok;
        });
        for_each_accepted(packets, [&](PacketContext& context) {
            context.outbound = database.by_selector().candidate(flow_of(context.inner));
            return Verdict::ok;
        });
        for (const PacketContext& context : packets) {
            if (context.outbound != nullptr) context.outbound->prefetch();
        }
    }
    LastSearch last = last_search;
    for_each_accepted(
        packets, [&](PacketContext& context) { return outbound::find_sa(context, database, interface_id, last); });
    last_search = last;
}

// The group's first packets stand for it.
void Worker::look_for_many_sas(size_t fast, Sa* PacketState::*found, const SaDatabase& database) {
    constexpr size_t sas_in_cache = 256, sample = 8;
    const auto sa_of = [&](size_t i) { return i < fast ? packets_[i].sa : contexts_[i].*found; };
    size_t changes = 0;
    if (database.all().size() > sas_in_cache) {
        for (size_t i = 1; i < std::min(group_count_, sample); ++i) changes += sa_of(i) != sa_of(i - 1) ? 1 : 0;
    }
    many_sas_ = changes > 1;
}

STEP void Worker::prepare_decryption(PacketRange packets) {
    for_each_accepted(packets, [&](PacketContext& context) {
        const Sa& sa = *context.inbound;
        if (const Verdict verdict = inbound::prepare_decryption(context); verdict != Verdict::ok) return verdict;
        if (unlikely(sa.parameters.action == Action::forward)) {
            const Bytes arrived = context.outer.bytes;
            context.outer.bytes = originals_.slice(arrived.data() - frames_.data(), arrived.size());
            context.outer.bytes.set(0, arrived);
        }
        return Verdict::ok;
    });
}

// Returns whether any packet is to be relayed.
STEP bool Worker::decapsulate(PacketRange packets, const SaDatabase& database, LastSearch& last_search) {
    bool relaying = false;
    SaGuard guard;
    for_each_accepted(packets, [&](PacketContext& context) {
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
STEP void Worker::encapsulate(PacketRange packets, const SaDatabase& database) {
    SaGuard guard;
    fragments_size_ = 0;
    for_each_accepted(packets, [&](PacketContext& context) {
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
    const MutableBytes room = fragments_.from(fragments_size_);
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
STEP void Worker::run_cipher(size_t first, size_t last) {
    fast_path::Packet* const end = packets_.get() + last;
    const fast_path::Packet* fetched = many_sas_ ? packets_.get() + first : end;
    for (fast_path::Packet* packet = packets_.get() + first; packet != end; ++packet) {
        for (; unlikely(fetched != end) && fetched - packet <= prefetch_lead; ++fetched) {
            cipher_.prefetch(fetched->sa->keys, fetched->text.size());
            if (direction == CipherDirection::decrypt) fetched->sa->window.prefetch(fetched->sequence);
        }
        fetch_an_input();
        cipher_.run_gcm(packet->sa->keys, direction, packet->text, packet->aead,
                        direction == CipherDirection::encrypt ? packet->text.end() : packet->computed_icv);
    }
}

template <CipherDirection direction>
STEP void Worker::run_cipher(PacketRange packets) {
    const auto has_job = [](const PacketContext& context) {
        return context.verdict == Verdict::ok &&
               (direction == CipherDirection::decrypt || context.outbound != nullptr);
    };
    const PacketContext* fetched = many_sas_ ? packets.begin() : packets.end();
    for (PacketContext& context : packets) {
        for (; unlikely(fetched != packets.end()) && fetched - &context <= prefetch_lead; ++fetched) {
            if (!has_job(*fetched)) continue;
            cipher_.prefetch(*fetched->job.keys, fetched->job.packet.size());
            if (direction == CipherDirection::decrypt) fetched->inbound->window.prefetch(fetched->job.sequence);
        }
        fetch_an_input();
        if (has_job(context)) cipher_.start(context.job, direction);
    }
    cipher_.finish(direction);
}

// These two are the only places where a packet leaves the enclave. It fits: that was checked as it was wrapped, and
// nothing else grows one.
template <Direction direction>
STEP void Worker::copy_out(size_t first, size_t last, Outcome* outcomes) const {
    const Input* input = group_inputs_ + first;
    outcomes += first;
    for (const fast_path::Packet *packet = packets_.get() + first, *end = packets_.get() + last; packet != end;
         ++packet) {
        const auto size = static_cast<uint32_t>(packet->result.size());
        const Sa& sa = *packet->sa;
        *outcomes++ = direction == Direction::in
                          ? Outcome{size, Verdict::ok, false, 0, sa.interface_id, sa.child, 0}
                          : Outcome{size, Verdict::ok, false, packet->mtu, 0, 0, sa.child};
        (input++)->buffer.write(packet->result);
    }
}

STEP void Worker::copy_out(PacketRange packets, Outcome* outcomes) {
    for (PacketContext* context = packets.begin(); context != packets.end(); ++context, ++outcomes) {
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
