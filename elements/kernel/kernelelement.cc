#include "kernel/kernelelement.hh"

#include <algorithm>

#include "shared/ip_packet.hh"

namespace egw {
namespace {

constexpr size_t batch_bytes = 128 << 10;  // so that a batch stays in the cache on its way through the graph
constexpr size_t packets_in_a_turn = 256;  // and then the other descriptors have theirs
constexpr size_t reads_in_a_turn = 256;

}  // namespace

MutableBytes Arrivals::make_packet(size_t size) {
    if (count_ == limits::batch || bytes_ > batch_bytes) {
        if (scope_ == nullptr) return {};
        push();
    }
    WritablePacket* packet = Packet::make(link_headroom, nullptr, size, limits::esp_growth);
    if (packet == nullptr) return {};
    packets_[count_++] = packet;
    bytes_ += size;
    ++total_;
    return {packet->data(), size};
}

void Arrivals::push() {
    BatchBuilder batch;
    for (WritablePacket* packet : std::span(packets_, std::exchange(count_, 0))) {
        if (packet->length() >= ip_header_size(packet->data()[0] >> 4)) annotate_ip(packet);
        batch.append(packet);
    }
    bytes_ = 0;
    batch.push_to(element_, 0);
    if (scope_ != nullptr) scope_->collect_ready();
}

void KernelElement::watch(std::vector<int> descriptors) {
    descriptors_ = std::move(descriptors);
    task_.initialize(this, true);
}

// It first runs when the graph is live. Until then the old graph is listening.
bool KernelElement::run_task(Task* /*task*/) {
    const bool polls = poll_ || SourceTask::must_poll();
    bool any = false;
    for (size_t index = 0; index < descriptors_.size(); ++index) {
        if (polls) {
            any |= read_some(index);
        } else {
            add_select(descriptors_[index], SELECT_READ);
        }
    }
    if (polls) task_.fast_reschedule();
    return any;
}

void KernelElement::selected(int descriptor, int /*mask*/) {
    read_some(std::ranges::find(descriptors_, descriptor) - descriptors_.begin());
}

bool KernelElement::read_some(size_t index) {
    Backlog::Scope scope;
    Arrivals arrivals(*this, &scope);
    for (size_t reads = 0; reads < reads_in_a_turn && arrivals.total() < packets_in_a_turn; ++reads) {
        if (!read(index, arrivals.allocate)) break;
    }
    arrivals.push();
    return arrivals.total() != 0;
}

}  // namespace egw
