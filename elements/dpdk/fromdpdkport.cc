#include "dpdk/fromdpdkport.hh"

#include "dpdk/frame.hh"
#include "shared/backlog.hh"

namespace egw {
namespace {

// Empty polls before the thread sleeps. After a lone frame it polls for a few microseconds; after a stream for
// about a hundred, since its pauses are shorter than a sleep and a wake-up.
constexpr unsigned least_patience = 128, patience_for_a_frame = 32, most_patience = 4096;

// With exitless workers, the next batch is read while they serve the last. Other tasks wait for this many at most.
constexpr unsigned reads_in_a_turn = 8;

}  // namespace

int FromDPDKPort::configure(Vector<String>& conf, ErrorHandler* errh) {
    const int result = Args(conf, this, errh)
                           .read_mp("PORT", text_arg(dpdk::parse_port), id_)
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
        settings.queues =
            std::max<int>({settings.queues, reader->queue_count_.value_or(1), reader->only_queue_.value_or(0) + 1});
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
        task_.initialize(this, true);
    });
}

unsigned FromDPDKPort::read_queue(uint16_t queue) {
    rte_mbuf* frames[dpdk::max_burst];
    const uint16_t count = port_->receive(queue, frames, burst_);
    BatchBuilder batch;
    for (uint16_t i = 0, room = burst_; i < count; ++i) {
        batch.append(dpdk::to_packet(frames[i]));
        if (--room != 0) continue;
        batch.push_to(*this, 0);
        room = burst_;
    }
    batch.push_to(*this, 0);
    return count;
}

unsigned FromDPDKPort::read_queues() {
    Backlog::Scope scope;
    unsigned frames = 0;
    bool overlapping = true;
    for (unsigned round = 0; overlapping && round < reads_in_a_turn; ++round) {
        overlapping = false;
        for (const uint16_t queue : queues_) {
            const unsigned count = read_queue(queue);
            frames += count;
            if (count != 0) overlapping = scope.collect_ready();
        }
    }
    return frames;
}

bool FromDPDKPort::run_task(Task* /*task*/) {
    if (!listening_ && !poll_) listen();
    const bool last_look = idle_polls_left_ == 0 && !poll_ && !SourceTask::must_poll();
    if (last_look) {
        for (const uint16_t queue : queues_) port_->rx_notifier(queue).arm();
    }
    const unsigned frames = read_queues();
    if (frames != 0) {
        if (last_look) {
            for (const uint16_t queue : queues_) port_->rx_notifier(queue).disarm();
        }
        idle_polls_left_ =
            std::clamp(idle_polls_left_ + patience_for_a_frame * frames, least_patience, most_patience);
    } else if (last_look) {
        return false;
    } else if (idle_polls_left_ != 0) {
        --idle_polls_left_;
    }
    task_.fast_reschedule();
    return frames != 0;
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
    task_.reschedule();  // for one look, and back to sleep if it is empty
}

void FromDPDKPort::add_handlers() {
    add_reader(this, "count", [](FromDPDKPort& self) {
        uint64_t total = 0;
        for (const uint16_t queue : self.queues_) total += self.port_->received(queue);
        return std::to_string(total);
    });
    add_reader(this, "drops", [](FromDPDKPort& self) { return total_of(self.port_->receive_drops()); });
    add_reader(this, "drop_reasons", [](FromDPDKPort& self) { return json_of(self.port_->receive_drops()); });
    add_reader(this, "mac", [](FromDPDKPort& self) { return self.port_->mac_address(); });
    add_reader(this, "max_mtu", [](FromDPDKPort& self) { return std::to_string(self.port_->mtu_limit()); });
    add_reader(this, "link", [](FromDPDKPort& self) { return dpdk::has_link(self.id_) ? "true" : "false"; });
    add_reader(this, "wakeup", [](FromDPDKPort& self) {
        return self.poll_ ? "poll" : self.port_->rx_notifier(self.queues_.front()).kind_name();
    });
}

}  // namespace egw
