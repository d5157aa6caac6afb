#include "ip/ipdefragmenter.hh"

#include <utility>

#include "shared/ip_packet.hh"

namespace egw {

void IPDefragmenter::push_batch(int /*port*/, PacketBatch* batch) {
    BatchBuilder whole;
    for (Packet* rest = batch->first(); rest != nullptr;) {
        Packet* packet = std::exchange(rest, rest->next());
        if (Reassembly::is_fragment(bytes_of(packet))) packet = absorb(packet);
        if (packet != nullptr) whole.append(packet);
    }
    whole.push_to(*this, 0);
}

// Returns the whole packet that the fragment completes, or nullptr.
Packet* IPDefragmenter::absorb(Packet* fragment) {
    const std::lock_guard held(mutex_);
    const std::vector<uint8_t> bytes = reassembly_->add(bytes_of(fragment), std::chrono::steady_clock::now());
    WritablePacket* whole = bytes.empty() ? nullptr : make_ip_packet({bytes.data(), bytes.size()}, fragment);
    fragment->kill();
    return whole;
}

void IPDefragmenter::take_state(Element* old, ErrorHandler* /*errh*/) {
    if (auto* previous = static_cast<IPDefragmenter*>(old->cast(class_name())))
        reassembly_.swap(previous->reassembly_);
}

DropCounts IPDefragmenter::drops() {
    const std::lock_guard held(mutex_);
    return reassembly_->drops();
}

void IPDefragmenter::add_handlers() {
    add_reader(this, "count", [](IPDefragmenter& self) {
        const std::lock_guard held(self.mutex_);
        return std::to_string(self.reassembly_->completed());
    });
    add_reader(this, "drops", [](IPDefragmenter& self) { return total_of(self.drops()); });
    add_reader(this, "drop_reasons", [](IPDefragmenter& self) { return json_of(self.drops()); });
}

}  // namespace egw
