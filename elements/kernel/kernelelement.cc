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
    Packet* const first = packets_.release();
    element_.share_arrivals(first);
    for (Packet* rest = first; rest != nullptr;) {
        auto* packet = static_cast<WritablePacket*>(std::exchange(rest, rest->next()));
        if (packet->length() >= ip_header_size(packet->data()[0] >> 4)) annotate_ip(packet);
        batch.append(packet);
    }
    count_ = bytes_ = 0;
    batch.push_to(element_, 0);
    if (scope_ != nullptr) scope_->collect_ready();
}

void KernelElement::watch(std::vector<Source> sources) {
    sources_ = std::move(sources);
    orders_.resize(sources_.size());
    tasks_.initialize(*this, poll_);
}

// The element's own task first runs when the graph is live. Until then the old graph is listening.
bool KernelElement::run_task(Task* task) {
    const unsigned reader = tasks_.number_of(task);
    const bool polls = poll_ || (reader == 0 && SourceTask::must_poll());
    bool any = false;
    bool backlog = false;
    if (reader == 0 && !std::exchange(listening_, true)) listen();
    for (size_t index = 0; index < sources_.size(); ++index) {
        if (reader != 0) {
            if (orders_[index].backlog) any |= read_shared(index, reader);
            backlog |= orders_[index].backlog;
        } else if (polls) {
            any |= read_some(index);
        }
    }
    if (polls || backlog) {
        task->fast_reschedule();
    } else if (reader != 0) {
        tasks_.let_sleep(reader);
    }
    return any;
}

void KernelElement::listen() {
    for (const auto& [descriptor, handover] : sources_) {
        handover->reads() && !poll_ ? add_select(descriptor, SELECT_READ) : remove_select(descriptor, SELECT_READ);
        if (handover->shared()) add_select(handover->link(), SELECT_READ);
    }
}

void KernelElement::selected(int descriptor, int /*mask*/) {
    for (size_t index = 0; index < sources_.size(); ++index) {
        if (descriptor == sources_[index].descriptor) read_some(index);
        if (descriptor == sources_[index].handover->link()) read_link(sources_[index]);
    }
}

void KernelElement::read_link(const Source& source) {
    const bool was_reading = source.handover->reads();
    Backlog::Scope scope;
    Arrivals arrivals(*this, &scope);
    if (!source.handover->receive(arrivals.allocate)) {
        remove_select(source.handover->link(), SELECT_READ);
        source.handover->close();
    }
    arrivals.push();
    if (source.handover->reads() != was_reading) listen();
}

// Any will do, since the old router's element has one output for them all.
kernel::Handover* KernelElement::link_to_old_router() const {
    const auto found = std::ranges::find_if(sources_, [](const Source& one) { return one.handover->taking(); });
    return found != sources_.end() ? found->handover : nullptr;
}

void KernelElement::share_arrivals(const Packet* first) {
    kernel::Handover* link = link_to_old_router();
    if (link == nullptr) return;
    std::vector<Bytes> packets;
    for (; first != nullptr; first = first->next()) {
        if (is_for_both_routers(bytes_of(first))) packets.push_back(bytes_of(first));
    }
    link->pass_on(packets);
}

void KernelElement::push_batch(int port, PacketBatch* batch) {
    ReadTicket::wait_to_send();
    if (port == 0) return write(batch);
    if (kernel::Handover* link = link_to_old_router()) {
        std::vector<Bytes> packets;
        for (const Packet* one = batch->first(); one != nullptr; one = one->next())
            packets.push_back(bytes_of(one));
        link->pass_on(packets);
    }
    for (Packet* rest = batch->first(); rest != nullptr;) std::exchange(rest, rest->next())->kill();
}

void KernelElement::add_handover_handlers() {
    add_writer(this, "hand_over", [](KernelElement& self, std::string_view path) {
        for (const auto& [descriptor, handover] : self.sources_) {
            handover->offer(std::string(path), descriptor);
            self.listen();
        }
    });
    add_writer(this, "take_over", [](KernelElement& self, std::string_view) {
        for (const Source& source : self.sources_) source.handover->take_over();
        if (self.listening_) self.listen();
    });
}

// One read may give more packets than the threads may have between them. Those go through alone.
bool KernelElement::read_shared(size_t index, unsigned reader) {
    ReadOrder& order = orders_[index];
    std::unique_lock reading(order.reading, std::try_to_lock);
    if (!reading) return false;
    if (!sources_[index].handover->reads()) return order.backlog = false;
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
    if (!sources_[index].handover->reads()) return false;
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
