#include "function/batch.hh"

#include "common/host_memory.hh"

namespace egw::function {
namespace {

// Room for the largest packet, or for a group of usual ones.
alignas(cache_line) uint8_t memory[limits::packet_size + limits::macsec_growth + cache_line];

// The packets that the function has in hand at once.
class Group {
public:
    Group(Instance& instance, PacketVerdict* verdicts)
        : instance_(instance), rulings_(verdicts), staged_(instance.state.mode == Mode::stage) {}

    // Returns how many slots it has dealt with: one at least.
    size_t copy_in(const Slot* slots, size_t count) {
        const size_t copy_size = staged_ ? limits::packet_size : instance_.kind.copy_size;
        const bool ready = instance_.ready();
        size_t used = 0;
        size_t taken = 0;
        for (; taken < count && count_ < limits::group; ++taken) {
            const Slot& slot = slots[taken];
            const size_t size = std::min<size_t>(slot.size, copy_size);
            const size_t room = (size + limits::macsec_growth + cache_line - 1) & -cache_line;
            if (used + room > sizeof memory) break;
            const HostBuffer buffer(slot.data, slot.capacity);
            Packet& packet = packets_[count_];
            packet = {MutableBytes(memory, sizeof memory).slice(used, size), slot.size, 0, {}};
            Reason reason = Reason::ok;
            if (unlikely(slot.size == 0 || slot.size > limits::packet_size || slot.size > buffer.capacity())) {
                reason = Reason::bad_buffer;
            } else if (unlikely(!ready)) {
                reason = Reason::no_rules;
            } else {
                buffer.read(packet.bytes);
                if (staged_) reason = instance_.hops.decapsulate(packet, origins_[count_].hop_context);
            }
            if (unlikely(reason != Reason::ok)) {
                reject(taken, reason);
                continue;
            }
            origins_[count_].buffer = buffer;
            origins_[count_++].index = taken;
            used += room;
        }
        return taken;
    }

    void decide() {
        const size_t spilled_before = instance_.context.copies.size();
        try {
            instance_.function->process(packets_, count_);
        } catch (const std::bad_alloc&) {
            instance_.context.copies.resize(spilled_before);
            for (size_t i = 0; i < count_; ++i) packets_[i].reject(Reason::no_room);
        }
    }

    // The one place where a packet leaves, but for the copies for each output.
    void copy_out() {
        uint64_t passed = 0;
        for (size_t i = 0; i < count_; ++i) {
            Packet& packet = packets_[i];
            const Origin& origin = origins_[i];
            if (unlikely(packet.verdict.output == deferred) && packet.verdict.reason == Reason::ok) {
                defer(packet, origin);
                continue;
            }
            if (staged_ && packet.verdict.reason == Reason::ok)
                packet.reject(instance_.hops.encapsulate(packet, origin.hop_context));
            if (unlikely(packet.changed > origin.buffer.capacity())) packet.reject(Reason::bad_buffer);
            if (packet.verdict.reason != Reason::ok) {
                reject(origin.index, packet.verdict.reason);
                continue;
            }
            if (packet.changed != 0) origin.buffer.write(packet.bytes.first(packet.changed));
            if (packet.verdict.output != copied) packet.verdict.size = packet.size;
            rulings_[origin.index] = packet.verdict;
            ++passed;
        }
        instance_.state.counts[static_cast<size_t>(Reason::ok)] += passed;
    }

private:
    struct Origin {
        HostBuffer buffer;
        size_t index;
        Hops::HopContext hop_context;
    };

    // What has changed of it is the part that may pass now. In a chain, zeros fill that up to its old size.
    void defer(Packet& packet, const Origin& origin) try {
        const bool in_part = packet.changed != 0 &&
                             (!staged_ || instance_.hops.encapsulate(packet, origin.hop_context) == Reason::ok);
        if (in_part) {
            const CopyHeader heading{0, static_cast<uint16_t>(packet.changed)};
            const Buffer copy = join(Bytes(reinterpret_cast<const uint8_t*>(&heading), sizeof heading),
                                     packet.bytes.first(packet.changed));
            instance_.context.copies.insert(instance_.context.copies.end(), copy.begin(), copy.end());
        }
        if (staged_) Hops::expect_again(origin.hop_context);
        rulings_[origin.index] = {0, in_part, deferred, Reason::ok};
    } catch (const std::bad_alloc&) {
        reject(origin.index, Reason::no_room);
    }

    void reject(size_t index, Reason reason) {
        ++instance_.state.counts[static_cast<size_t>(reason)];
        const bool coarse = reason > Reason::refused && instance_.state.mode != Mode::open;
        rulings_[index] = {0, 0, 0, coarse ? Reason::refused : reason};
    }

    Instance& instance_;
    PacketVerdict* const rulings_;
    const bool staged_;
    size_t count_ = 0;
    Packet packets_[limits::group];
    Origin origins_[limits::group];
};

}  // namespace

__attribute__((flatten)) Status serve_batch(Instance& instance, const void* host_request) {
    BatchRequest batch_request;
    Slot slots[limits::batch];
    PacketVerdict verdicts[limits::batch];
    if (!read_host(&batch_request, host_request) || batch_request.count > limits::batch ||
        batch_request.input >= limits::function_ports ||
        !is_host_array<PacketVerdict>(batch_request.verdicts_out, batch_request.count) ||
        !read_host(slots, batch_request.slots, batch_request.count)) {
        return Status::bad_argument;
    }
    const void* starts[limits::batch];
    for (size_t i = 0; i < batch_request.count; ++i)
        starts[i] = platform::is_host_memory(slots[i].data, 1) ? slots[i].data : static_cast<void*>(slots);
    platform::stop_speculation();  // or the host could choose a line of the enclave's to be fetched
    for (size_t i = 0; i < batch_request.count; ++i) prefetch_lines(starts[i], 1);

    FunctionContext& context = instance.context;
    ++instance.changes;
    context.now = std::max(context.now, context.clock.read(batch_request.time));
    context.input = batch_request.input;
    context.may_defer = batch_request.copies_size != 0;
    context.copies.clear();
    for (size_t done = 0; done < batch_request.count;) {
        Group group(instance, verdicts + done);
        done += group.copy_in(slots + done, batch_request.count - done);
        group.decide();
        group.copy_out();
    }
    return context.copies.size() <= batch_request.copies_size &&
                   write_host(batch_request.copies_out, context.copies.data(), context.copies.size()) &&
                   write_host(batch_request.verdicts_out, verdicts, batch_request.count)
               ? Status::ok
               : Status::bad_argument;
}

}  // namespace egw::function
