#include "dpdk/fromdpdkport.hh"

#include "dpdk/frame.hh"
#include "shared/backlog.hh"

namespace egw {
namespace {

using namespace std::chrono_literals;

// How long the thread polls in vain before it sleeps: longer after a stream, whose pauses are shorter than a sleep
// and a wake-up. It is not a count of polls, since FastClick makes a system call between two of them.
constexpr std::chrono::nanoseconds least_patience = 4us, patience_for_a_frame = 1us, most_patience = 128us;

// With exitless workers, the next batch is read while they serve the last. Other tasks wait for this many at most.
constexpr unsigned most_rounds = 8;

}  // namespace

int FromDPDKPort::configure(Vector<String>& conf, ErrorHandler* errh) {
    const int result = Args(conf, this, errh)
                           .read_mp("PORT", text_arg(dpdk::parse_port), id_)
                           .read("THREADS", ReaderTasks::threads_arg(), tasks_.threads)
                           .read("QUEUE", number_arg(0, dpdk::max_queues - 1), only_queue_)
                           .read("N_QUEUES", number_arg(1, dpdk::max_queues), queue_count_)
                           .read("BURST", number_arg(1, dpdk::max_burst), burst_)
                           .read("POLL", flag_arg(), poll_)
                           .read("NDESC", number_arg(32, 32768), settings_.descriptors)
                           .read("MTU", number_arg(576, dpdk::max_mtu), settings_.mtu)
                           .read("PROMISC", flag_arg(), settings_.promiscuous)
                           .complete();
    if (result < 0 || settings_.mtu != 0) return result;
    return reporting_to(errh, [&] { settings_.mtu = dpdk::default_mtu(id_); });
}

std::optional<dpdk::PortSettings> FromDPDKPort::settings_in(const Router& graph, uint16_t id) {
    std::vector<const FromDPDKPort*> readers;
    for (int i = 0; i < graph.nelements(); ++i) {
        const auto* reader = static_cast<FromDPDKPort*>(graph.element(i)->cast("FromDPDKPort"));
        if (reader != nullptr && reader->id_ == id) readers.push_back(reader);
    }
    if (readers.empty()) return std::nullopt;

    const std::string port = "port " + std::to_string(id);
    dpdk::PortSettings settings = readers.front()->settings_;
    for (const FromDPDKPort* reader : readers) {
        if (reader->settings_ != readers.front()->settings_) {
            throw std::runtime_error("NDESC, MTU and PROMISC: expected the same from each reader of " + port);
        }
        settings.by_addresses |= reader->tasks_.threads > 1;
        const unsigned wanted = dpdk::holds_frames(id) ? reader->tasks_.threads : dpdk::max_queues;
        const int usual = reader->only_queue_ ? 1 : std::min<int>(wanted, dpdk::most_queues(id));
        settings.queues = std::max<int>(
            {settings.queues, reader->queue_count_.value_or(usual), reader->only_queue_.value_or(0) + 1});
    }
    for (uint16_t queue = 0; queue < settings.queues; ++queue) {
        const auto reads = [&](const FromDPDKPort* reader) { return reader->only_queue_.value_or(queue) == queue; };
        if (const auto count = std::count_if(readers.begin(), readers.end(), reads); count != 1) {
            throw std::runtime_error("QUEUE: expected one reader for queue " + std::to_string(queue) + " of " +
                                     port + ", but it has " + std::to_string(count));
        }
    }
    return settings;
}

std::shared_ptr<dpdk::Port> FromDPDKPort::open_port(const Router& graph, uint16_t id) {
    dpdk::BufferDemand demand{click_max_cpu_ids(), 0};
    for (const uint16_t other : dpdk::all_ports()) {
        const dpdk::PortSettings settings = settings_in(graph, other).value_or(dpdk::PortSettings());
        if (dpdk::holds_frames(other)) demand.in_send_rings += settings.queues * settings.descriptors;
    }
    return dpdk::Port::open(id, settings_in(graph, id), demand);
}

int FromDPDKPort::initialize(ErrorHandler* errh) {
    return reporting_to(errh, [&] {
        port_ = open_port(*router(), id_);
        for (uint16_t queue = 0; queue < port_->queue_count(); ++queue) {
            if (only_queue_.value_or(queue) == queue) queues_.push_back(queue);
        }
        orders_.resize(port_->queue_count());
        FrameElement::initialize(errh);
        tasks_.initialize(*this, poll_);
    });
}

// Adds to the batch, which must have room for `most` rounded up to a multiple of 8.
unsigned FromDPDKPort::receive(uint16_t queue, FrameBatch& batch, unsigned most) {
    const size_t first = batch.count;
    const size_t end = first + port_->receive(queue, batch.mbufs + first, most);
    for (size_t i = first; i < end; ++i) {
        const rte_mbuf* frame = batch.mbufs[i];
        batch.slots[i] = {rte_pktmbuf_mtod(frame, uint8_t*), frame->data_len,
                          static_cast<uint32_t>(frame->buf_len - frame->data_off)};
    }
    batch.count = end;
    return end - first;
}

// A driver may give a few frames more than BURST.
void FromDPDKPort::push_frames_on(FrameBatch& batch) {
    if (!unlikely(batch.count > burst_)) return output_frames(0, batch);
    for (size_t first = 0; first < batch.count; first += burst_) {
        FrameBatch part;
        part.count = std::min<size_t>(burst_, batch.count - first);
        std::copy_n(batch.slots + first, part.count, part.slots);
        std::copy_n(batch.mbufs + first, part.count, part.mbufs);
        output_frames(0, part);
    }
}

unsigned FromDPDKPort::read_queue(uint16_t queue) {
    FrameBatch batch;
    const unsigned count = receive(queue, batch, burst_);
    if (count != 0) push_frames_on(batch);
    return count;
}

// It reads in two halves, since only a batch of short frames can be both full and one group for the enclave.
unsigned FromDPDKPort::read_shared_queue(uint16_t queue) {
    ReadOrder& order = orders_[queue];
    std::unique_lock reading(order.reading, std::try_to_lock);
    if (!reading) return 0;
    const size_t most = std::min<size_t>(burst_, ReadOrder::most_packets(tasks_.threads)) & -size_t{8};
    const size_t half = std::clamp<size_t>(most, 8, dpdk::max_burst / 2);
    FrameBatch batch;
    bool full = receive(queue, batch, half) >= half;
    if (full && most > half) {
        size_t bytes = 0;
        for (size_t i = 0; i < half; ++i) bytes += batch.slots[i].size + limits::esp_growth + 64;
        if (bytes <= limits::ordered_group_bytes / 2) full = receive(queue, batch, most - half) >= most - half;
    }
    if (order.backlog.load(std::memory_order_relaxed) != full) order.backlog = full;
    const unsigned count = batch.count;
    if (count == 0) return 0;
    const ReadTicket ticket(order, count, queue);
    reading.unlock();
    if (full) tasks_.wake_another();
    push_frames_on(batch);
    return count;
}

// The element's own task also reads the queues of those that sleep.
unsigned FromDPDKPort::read_shared_queues(unsigned reader) {
    unsigned frames = 0;
    for (const uint16_t queue : queues_) {
        const unsigned owner = queue % tasks_.threads;
        if (owner == reader || (reader == 0 && !tasks_.awake(owner))) frames += read_shared_queue(queue);
    }
    for (auto queue = queues_.begin(); frames == 0 && queue != queues_.end(); ++queue) {
        if (orders_[*queue].backlog.load(std::memory_order_relaxed)) frames = read_shared_queue(*queue);
    }
    return frames;
}

unsigned FromDPDKPort::read_queues() {
    Backlog::Scope scope;
    unsigned frames = 0;
    bool overlapping = true;
    for (unsigned round = 0; overlapping && round < most_rounds; ++round) {
        overlapping = false;
        for (const uint16_t queue : queues_) {
            const unsigned count = read_queue(queue);
            frames += count;
            if (count != 0) overlapping = scope.collect_ready();
        }
    }
    return frames;
}

// Only the element's own task listens to the port, so it is the last to sleep.
bool FromDPDKPort::run_task(Task* task) {
    const unsigned reader = tasks_.number_of(task);
    auto& [patience, polled_at] = idle_[reader];
    if (reader == 0 && !listening_ && !poll_) listen();
    const bool last_look =
        patience <= 0ns && !poll_ && (reader != 0 || (!tasks_.others_awake() && !SourceTask::must_poll()));
    if (last_look && reader == 0) set_armed(true);
    const unsigned frames = tasks_.threads == 1 ? read_queues() : read_shared_queues(reader);
    if (frames != 0) {
        tasks_.count(reader, frames);
        if (last_look && reader == 0) set_armed(false);
        idle_[reader] = {std::clamp(patience + patience_for_a_frame * frames, least_patience, most_patience), {}};
    } else if (last_look) {
        if (reader == 0) return false;
        idle_[reader] = {most_patience, {}};  // for when it is woken
        tasks_.let_sleep(reader);
        return false;
    } else if (patience > 0ns && !poll_) {
        const auto now = std::chrono::steady_clock::now();
        patience = std::max(0ns, patience - (now - polled_at.value_or(now)));
        polled_at = now;
    }
    task->fast_reschedule();
    return frames != 0;
}

void FromDPDKPort::set_armed(bool armed) {
    for (const uint16_t queue : queues_) {
        const std::lock_guard held(orders_[queue].reading);
        armed ? port_->rx_notifier(queue).arm() : port_->rx_notifier(queue).disarm();
    }
}

// Not in `initialize`: until this graph is live, the old one is listening to the same descriptors.
void FromDPDKPort::listen() {
    for (const uint16_t queue : queues_) {
        for (const int descriptor : port_->rx_notifier(queue).descriptors()) add_select(descriptor, SELECT_READ);
    }
    listening_ = true;
}

void FromDPDKPort::selected(int descriptor, int /*mask*/) {
    for (const uint16_t queue : queues_) port_->rx_notifier(queue).acknowledge(descriptor);
    tasks_.own().reschedule();  // for one look, and back to sleep if it is empty
}

void FromDPDKPort::add_handlers() {
    add_reader(this, "count", [](FromDPDKPort& self) {
        uint64_t total = 0;
        for (const uint16_t queue : self.queues_) total += self.port_->received(queue);
        return std::to_string(total);
    });
    add_reader(this, "drops", [](FromDPDKPort& self) { return total_of(self.port_->receive_drops()); });
    add_reader(this, "drop_reasons", [](FromDPDKPort& self) { return json_of(self.port_->receive_drops()); });
    add_reader(this, "by_thread", [](FromDPDKPort& self) { return self.tasks_.counts(); });
    add_reader(this, "mac", [](FromDPDKPort& self) { return self.port_->mac_address(); });
    add_reader(this, "max_mtu", [](FromDPDKPort& self) { return std::to_string(self.port_->mtu_limit()); });
    add_reader(this, "link", [](FromDPDKPort& self) { return dpdk::has_link(self.id_) ? "true" : "false"; });
    add_reader(this, "wakeup", [](FromDPDKPort& self) {
        return self.poll_ ? "poll" : self.port_->rx_notifier(self.queues_.front()).kind_name();
    });
}

}  // namespace egw
