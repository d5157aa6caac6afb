#include "dpdk/port.hh"

#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "dpdk/frame_pool.hh"
#include "host/text.hh"
#include "shared/registry.hh"
#include "wire/limits.hh"

namespace egw::dpdk {
namespace {

constexpr unsigned pool_cache = 256;
constexpr unsigned frames_in_graph = 2048;  // in an ARPQuerier or a Queue
constexpr unsigned send_attempts = 100;     // for a full ring: enough for a burst, not for a dead link

Registry<uint16_t, Port> ports;

rte_eth_stats statistics_of(uint16_t id) {
    rte_eth_stats statistics{};
    rte_eth_stats_get(id, &statistics);
    return statistics;
}

// A device that has reset carries nothing until it is opened again, which takes a new process.
int stop_router(uint16_t id, rte_eth_event_type /*event*/, void* /*argument*/, void* /*result*/) {
    RTE_LOG(ERR, USER1, "the device of port %u has reset, so the router stops\n", id);
    return kill(getpid(), SIGTERM);
}

// It would wake only the first queue's thread.
bool share_an_interrupt(uint16_t id, uint16_t queues) {
    std::set<int> descriptors;
    for (uint16_t queue = 0; queue < queues; ++queue)
        descriptors.insert(rte_eth_dev_rx_intr_ctl_q_get_fd(id, queue));
    return descriptors.size() < queues;
}

// A vdev_netvsc device is no port itself. It makes a failsafe port, with a TAP device on its interface.
std::optional<uint16_t> port_of_device(std::string_view device) {
    const std::vector<std::string_view> parts = host::split(device, ",");
    if (parts.empty()) return {};
    uint16_t found = 0;
    if (rte_eth_dev_get_port_by_name(std::string(parts[0]).c_str(), &found) == 0) return found;
    const auto interface = std::ranges::find_if(parts, [](auto part) { return part.starts_with("iface="); });
    if (!device.starts_with("net_vdev_netvsc") || interface == parts.end()) return {};
    const std::string tap = ",remote" + std::string(interface->substr(interface->find('='))) + ")";
    for (const uint16_t id : all_ports()) {
        rte_eth_dev_info port{};
        const rte_devargs* made = rte_eth_dev_info_get(id, &port) == 0 ? rte_dev_devargs(port.device) : nullptr;
        if (made != nullptr && made->args != nullptr && std::string_view(made->args).ends_with(tap)) return id;
    }
    return {};
}

}  // namespace

std::vector<uint16_t> all_ports() {
    std::vector<uint16_t> ids;
    for (uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS; id = rte_eth_find_next(id + 1))
        ids.push_back(id);
    return ids;
}

bool holds_frames(uint16_t id) {
    rte_eth_dev_info device{};
    return rte_eth_dev_info_get(id, &device) != 0 || std::string_view(device.driver_name) != "net_af_packet";
}

uint16_t parse_port(std::string_view text) {
    if (rte_lcore_count() == 0) {
        throw std::invalid_argument(
            "expected a DPDK port, but DPDK is not running; start the router with --dpdk ... --");
    }
    if (const size_t comma = text.find(','); comma != std::string_view::npos) {
        const std::string device(text.ends_with(',') ? text.substr(0, comma) : text);
        std::optional<uint16_t> id = port_of_device(device);
        if (!id && rte_dev_probe(device.c_str()) == 0) id = port_of_device(device);
        if (!id) {
            throw std::invalid_argument("DPDK cannot open this device, or has its " +
                                        std::to_string(RTE_MAX_ETHPORTS) + " ports already");
        }
        return *id;
    }
    std::string known;
    for (const uint16_t id : all_ports()) {
        char name[RTE_ETH_NAME_MAX_LEN] = "";
        rte_eth_dev_get_name_by_port(id, name);
        if (text == name || text == std::to_string(id)) return id;
        known += (known.empty() ? "" : ", ") + std::to_string(id) + " (" + name + ")";
    }
    throw std::invalid_argument("expected a DPDK port's number or name; DPDK has " +
                                (known.empty() ? "none" : known));
}

std::shared_ptr<Port> Port::open(uint16_t id, const std::optional<PortSettings>& settings, BufferDemand demand) {
    auto port = ports.find_or_make(id, [&] {
        return std::make_unique<Port>(id, settings.value_or(PortSettings{.mtu = default_mtu(id)}), demand);
    });
    if (settings && *settings != port->settings_) {
        throw std::runtime_error("THREADS, N_QUEUES, NDESC, MTU and PROMISC: expected those that port " +
                                 std::to_string(id) + " is running with, since a hot-swap cannot change them");
    }
    return port;
}

Port::Port(uint16_t id, const PortSettings& settings, BufferDemand demand)
    : id_(id), settings_(settings), queues_(settings.queues) {
    rte_eth_dev_info device{};
    check(rte_eth_dev_info_get(id_, &device), "be queried");
    const std::string_view driver = device.driver_name;
    const bool af_packet = !holds_frames(id_);
    const uint16_t most = most_queues(id_);
    if (settings_.queues > most || (af_packet && settings_.queues != most)) {  // the kernel feeds all of its queues
        throw std::runtime_error(std::string("N_QUEUES: expected ") + (af_packet ? "" : "at most ") +
                                 std::to_string(most) + ", the number of queues that the device of port " +
                                 std::to_string(id_) + " has");
    }

    if (af_packet) {
        longest_ = ring_layout_.emplace(device).longest_frame();
        stop_driver_receiving(device);
    }
    if (settings_.mtu > mtu_limit()) {
        throw std::runtime_error("MTU: expected at most " + std::to_string(mtu_limit()) +
                                 (af_packet
                                      ? ", unless the af_packet device has a larger framesz and blocksz"
                                      : ", the most that the device of port " + std::to_string(id_) + " takes"));
    }
    bool interrupts = start_with_fallback(demand);
    rte_eth_dev_callback_register(id_, RTE_ETH_EVENT_INTR_RESET, stop_router, nullptr);
    // A tap device has interrupts that are always on.
    interrupts = interrupts && (driver == "net_tap" || rte_eth_dev_rx_intr_disable(id_, 0) == 0);
    interrupts = interrupts && !share_an_interrupt(id_, settings_.queues);
    if (driver == "net_tap") longest_to_send_ = settings_.mtu + RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN;
    Fanout fanout{settings_.by_addresses, {}};
    for (uint16_t queue = 0; queue < settings_.queues; ++queue) {
        Queue& its = queues_[queue];
        if (ring_layout_) {
            its.packet_receiver.emplace(device.if_index, *ring_layout_, settings_.queues > 1 ? &fanout : nullptr);
            its.rx_notifier = std::make_unique<RxNotifier>(RxNotifier::Kind::socket, id_, queue,
                                                           its.packet_receiver->descriptor());
        } else {
            its.rx_notifier = std::make_unique<RxNotifier>(
                interrupts ? RxNotifier::Kind::interrupt : RxNotifier::Kind::timer, id_, queue, -1);
        }
    }
}

Port::~Port() {
    for (const Queue& queue : queues_) std::ranges::for_each(queue.segments, rte_pktmbuf_free);
    queues_.clear();
    rte_eth_promiscuous_disable(id_);  // does nothing unless we enabled it
    rte_eth_dev_stop(id_);             // not closed, so that a later graph can start it again
}

// Some devices start only without interrupts. A virtual function may be refused an MTU that its driver offers,
// and there may be no memory for such buffers.
bool Port::start_with_fallback(BufferDemand demand) {
    for (const uint16_t mtu : std::set<uint16_t, std::greater<>>{settings_.mtu, receiving_mtu(id_)}) {
        for (const bool interrupts : {true, false}) {
            try {
                start(mtu, interrupts, demand);
                return interrupts;
            } catch (const std::runtime_error&) {
                if (mtu == settings_.mtu && !interrupts) throw;
            }
        }
    }
    return false;
}

// `mtu` is for receiving. A virtual device needs only buffers of that size.
void Port::start(uint16_t mtu, bool with_interrupts, BufferDemand demand) {
    rte_eth_dev_info device{};
    check(rte_eth_dev_info_get(id_, &device), "be queried");
    rte_eth_conf configuration{};
    configuration.rxmode.mtu = is_nic(id_) ? mtu : settings_.mtu;
    if (ring_layout_) configuration.rxmode.mtu = RTE_ETHER_MTU;  // af_packet takes no other
    configuration.intr_conf.rxq = with_interrupts ? 1 : 0;
    const uint64_t spread_by = (RTE_ETH_RSS_IP | (settings_.by_addresses ? 0 : RTE_ETH_RSS_UDP | RTE_ETH_RSS_TCP)) &
                               device.flow_type_rss_offloads;
    if (settings_.queues > 1 && spread_by != 0) {
        configuration.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        configuration.rx_adv_conf.rss_conf.rss_hf = spread_by;
    }
    check(rte_eth_dev_configure(id_, settings_.queues, settings_.queues, &configuration), "be configured");
    if (is_nic(id_)) {  // some drivers obey only this call
        const int result = rte_eth_dev_set_mtu(id_, mtu);
        check(result == -ENOTSUP ? 0 : result, "take this MTU");
    }

    uint16_t receive_descriptors = settings_.descriptors;
    uint16_t send_descriptors = settings_.descriptors;
    check(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_descriptors, &send_descriptors), "size its rings");
    make_pool(mtu, demand, ring_layout_ ? 0 : receive_descriptors);
    const int socket = rte_eth_dev_socket_id(id_);
    for (uint16_t queue = 0; queue < settings_.queues; ++queue) {
        check(rte_eth_rx_queue_setup(id_, queue, receive_descriptors, socket, nullptr, pool_),
              "set up a receive queue");
        check(rte_eth_tx_queue_setup(id_, queue, send_descriptors, socket, nullptr), "set up a send queue");
    }
    check(rte_eth_dev_start(id_), "start");
    if (settings_.promiscuous) rte_eth_promiscuous_enable(id_);  // the cloud's NICs cannot, and work without
}

// A pool is never freed, since a graph may still hold its frames. A port that starts again finds it by name.
void Port::make_pool(uint16_t mtu, BufferDemand demand, uint16_t descriptors) {
    const unsigned count = settings_.queues * descriptors + demand.in_send_rings +
                           demand.threads * (2 * pool_cache + max_burst) +
                           std::max<unsigned>(frames_in_graph, demand.threads * limits::backlog);
    const unsigned frame = mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN + 2 * RTE_VLAN_HLEN;
    const size_t room =
        std::max<size_t>({RTE_MBUF_DEFAULT_DATAROOM, RTE_ALIGN_CEIL(frame + limits::esp_growth, 1024),
                          ring_layout_ ? ring_layout_->frame_size : 0});
    const unsigned size = std::min<size_t>(RTE_PKTMBUF_HEADROOM + room, UINT16_MAX);
    const std::string name = "egw" + std::to_string(id_) + "_" + std::to_string(count) + "_" + std::to_string(size);
    pool_ = rte_mempool_lookup(name.c_str());
    if (pool_ == nullptr)
        pool_ = make_frame_pool(name.c_str(), count, pool_cache, size, rte_eth_dev_socket_id(id_));
    if (pool_ == nullptr) {
        throw std::runtime_error("port " + std::to_string(id_) + " needs " +
                                 std::to_string((uint64_t{count} * size >> 20) + 2) +
                                 " MB for its buffers; give DPDK more with -m, or lower NDESC");
    }
}

void Port::check(int result, const char* doing) const {
    if (result >= 0) return;
    throw std::runtime_error("port " + std::to_string(id_) + " cannot " + doing + ": " + rte_strerror(-result));
}

uint16_t Port::receive_from_kernel(Queue& queue, PacketReceiver& receiver, rte_mbuf** frames, uint16_t most) {
    using Result = PacketReceiver::Result;
    const kernel::Allocate allocate = [this, &queue](size_t size) -> MutableBytes {
        rte_mbuf* frame = size <= longest_ ? rte_pktmbuf_alloc(pool_) : nullptr;
        if (frame == nullptr) {
            ++(size <= longest_ ? received_no_buffer_ : received_too_long_);
            return {};
        }
        queue.segments.push_back(frame);
        return {reinterpret_cast<uint8_t*>(rte_pktmbuf_append(frame, size)), size};
    };
    for (unsigned arrivals = 0; arrivals < max_burst && queue.segments.size() < most; ++arrivals) {
        const Result result = receiver.receive(allocate);
        if (result == Result::none_waiting) break;
        if (result != Result::written) ++(result == Result::cut_short ? missed_by_sockets_ : bad_offload_);
    }
    const auto count = static_cast<uint16_t>(std::min<size_t>(queue.segments.size(), most));
    std::copy_n(queue.segments.begin(), count, frames);
    queue.segments.erase(queue.segments.begin(), queue.segments.begin() + count);
    queue.received.fetch_add(count, std::memory_order_relaxed);
    return count;
}

uint16_t Port::receive(uint16_t queue, rte_mbuf** frames, uint16_t most) {
    if (auto& receiver = queues_[queue].packet_receiver)
        return receive_from_kernel(queues_[queue], *receiver, frames, most);

    // Many drivers give at most 32 at a call. One that gives fewer has no more.
    uint16_t count = 0;
    uint16_t got = 0;
    do {
        got = rte_eth_rx_burst(id_, queue, frames + count, RTE_ALIGN_CEIL(most, 8) - count);
        count += got;
    } while (got != 0 && got % 32 == 0 && count < most);
    if (count == 0) return 0;
    uint16_t kept = 0;
    for (uint16_t i = 0; i < count; ++i) {
        if (frames[i]->nb_segs == 1) {
            rte_prefetch0(rte_pktmbuf_mtod(frames[i], void*));  // for the first element that reads it
            frames[kept++] = frames[i];
        } else {
            rte_pktmbuf_free(frames[i]);
            ++received_too_long_;
        }
    }
    queues_[queue].received.fetch_add(kept, std::memory_order_relaxed);
    return kept;
}

std::atomic<bool> standby{getenv("ENCLAVEGW_STANDBY") != nullptr};

void Port::send(unsigned number, rte_mbuf** frames, uint16_t count) {
    if (standby.load(std::memory_order_relaxed)) return rte_pktmbuf_free_bulk(frames, count);
    if (longest_to_send_ != 0) {
        rte_mbuf** const end = std::remove_if(frames, frames + count, [&](rte_mbuf* frame) {
            if (frame->pkt_len <= longest_to_send_) return false;
            rte_pktmbuf_free(frame);
            ++too_long_;
            return true;
        });
        count = end - frames;
    }
    const auto queue = static_cast<uint16_t>(number % queues_.size());
    const std::lock_guard held(queues_[queue].sending);
    uint16_t taken = 0;
    for (unsigned attempt = 0; taken < count && attempt < send_attempts; ++attempt) {
        taken += rte_eth_tx_burst(id_, queue, frames + taken, count - taken);
    }
    queues_[queue].sent.fetch_add(taken, std::memory_order_relaxed);
    if (taken < count) {
        rte_pktmbuf_free_bulk(frames + taken, count - taken);
        unsent_ += count - taken;
    }
}

rte_mbuf* Port::copy_to_frame(const uint8_t* data, size_t size) {
    const bool fits = size + RTE_PKTMBUF_HEADROOM <= rte_pktmbuf_data_room_size(pool_);
    rte_mbuf* frame = fits ? rte_pktmbuf_alloc(pool_) : nullptr;
    if (frame == nullptr) {
        ++(fits ? no_buffer_ : too_long_);
        return nullptr;
    }
    memcpy(rte_pktmbuf_append(frame, size), data, size);
    return frame;
}

uint16_t Port::mtu_limit() const {
    return ring_layout_ ? std::min<unsigned>(longest_ - RTE_ETHER_HDR_LEN, max_mtu) : largest_mtu(id_);
}

std::string Port::mac_address() const {
    rte_ether_addr address{};
    rte_eth_macaddr_get(id_, &address);
    char text[RTE_ETHER_ADDR_FMT_SIZE];
    rte_ether_format_addr(text, sizeof text, &address);
    return host::lower_case(text);
}

uint64_t Port::sent() const {
    uint64_t total = 0;
    for (const Queue& queue : queues_) total += queue.sent;
    return total;
}

DropCounts Port::receive_drops() {
    for (const Queue& queue : queues_)
        missed_by_sockets_ += queue.packet_receiver ? queue.packet_receiver->take_drops() : 0;
    const rte_eth_stats device = statistics_of(id_);
    return {{"ring_full", device.imissed + missed_by_sockets_},
            {"no_buffer", device.rx_nombuf + received_no_buffer_},
            {"too_long", received_too_long_},
            {"bad_offload", bad_offload_},
            {"device_error", device.ierrors}};
}

DropCounts Port::send_drops() const {
    return {{"ring_full", unsent_},
            {"no_buffer", no_buffer_},
            {"too_long", too_long_},
            {"device_error", statistics_of(id_).oerrors}};
}

}  // namespace egw::dpdk
