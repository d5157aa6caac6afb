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
    if (scope_ != nullptr && (count_ == limits::batch || bytes_ > batch_bytes)) push();
    WritablePacket* packet = Packet::make(link_headroom, nullptr, size, limits::esp_growth);
    if (packet == nullptr) return {};
    packets_.append(packet);
    ++count_;
    bytes_ += size;
    ++total_;
    return {packet->data(), size};
}

void Arrivals::push() {
    BatchBuilder batch;
    for (Packet* rest = packets_.release(); rest != nullptr;) {
        auto* packet = static_cast<WritablePacket*>(std::exchange(rest, rest->next()));
        if (packet->length() >= ip_header_size(packet->data()[0] >> 4)) annotate_ip(packet);
        batch.append(packet);
    }
    count_ = bytes_ = 0;
    batch.push_to(element_, 0);
    if (scope_ != nullptr) scope_->collect_ready();
}

void KernelElement::watch(std::vector<int> descriptors) {
    descriptors_ = std::move(descriptors);
    orders_.resize(descriptors_.size());
    tasks_.initialize(*this, poll_);
}

// The element's own task first runs when the graph is live. Until then the old graph is listening.
bool KernelElement::run_task(Task* task) {
    const unsigned reader = tasks_.number_of(task);
    const bool polls = poll_ || (reader == 0 && SourceTask::must_poll());
    bool any = false;
    bool backlog = false;
    for (size_t index = 0; index < descriptors_.size(); ++index) {
        if (reader != 0) {
            if (orders_[index].backlog) any |= read_shared(index, reader);
            backlog |= orders_[index].backlog;
        } else if (polls) {
            any |= read_some(index);
        } else {
            add_select(descriptors_[index], SELECT_READ);
        }
    }
    if (polls || backlog) {
        task->fast_reschedule();
    } else if (reader != 0) {
        tasks_.let_sleep(reader);
    }
    return any;
}

void KernelElement::selected(int descriptor, int /*mask*/) {
    read_some(std::ranges::find(descriptors_, descriptor) - descriptors_.begin());
}

// One read may give more packets than the threads may have between them. Those go through alone.
bool KernelElement::read_shared(size_t index, unsigned reader) {
    ReadOrder& order = orders_[index];
    std::unique_lock reading(order.reading, std::try_to_lock);
    if (!reading) return false;
    const size_t most = ReadOrder::most_packets(tasks_.threads);
    Arrivals arrivals(*this);
    bool more = true;
    for (size_t reads = 0;
         more && reads < reads_in_a_turn && arrivals.total() < most / 2 && arrivals.bytes() < batch_bytes / 2;
         ++reads)
        more = read(index, arrivals.allocate);
    order.backlog = more;
    if (arrivals.total() == 0) return false;
    tasks_.count(reader, arrivals.total());
    const ReadTicket ticket(order, arrivals.total(), 0);
    if (arrivals.total() <= most) {
        reading.unlock();
    } else {
        ticket.wait_for_earlier();
    }
    if (more) tasks_.wake_another();
    arrivals.push();
    return true;
}

bool KernelElement::read_some(size_t index) {
    if (tasks_.threads > 1) return read_shared(index, 0);
    Backlog::Scope scope;
    Arrivals arrivals(*this, &scope);
    for (size_t reads = 0; reads < reads_in_a_turn && arrivals.total() < packets_in_a_turn; ++reads) {
        if (!read(index, arrivals.allocate)) break;
    }
    arrivals.push();
    tasks_.count(0, arrivals.total());
    return arrivals.total() != 0;
}

}  // namespace egw
