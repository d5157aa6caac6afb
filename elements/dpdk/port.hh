// A started rte_ethdev port. It outlives graphs, so frames wait in its queues during a hot-swap.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "dpdk/af_packet.hh"
#include "dpdk/device.hh"
#include "dpdk/rx_notifier.hh"
#include "shared/drop_reasons.hh"

struct rte_mbuf;
struct rte_mempool;

namespace egw::dpdk {

constexpr uint16_t max_burst = 256;
constexpr uint16_t max_queues = 64;

struct PortSettings {
    uint16_t queues = 1;
    uint16_t descriptors = 1024;
    uint16_t mtu = 0;  // until it is given, or is that of `default_mtu`
    bool promiscuous = true;
    bool by_addresses = false;  // ports play no part in choosing a queue, so fragments stay with their flow

    bool operator==(const PortSettings&) const = default;
};

// A port's number, or its device's name. Throws std::invalid_argument.
uint16_t parse_port(std::string_view text);

// How many of a port's frames can be away from it at once.
struct BufferDemand {
    unsigned threads;
    unsigned in_send_rings;  // of all ports: a NIC keeps what it has sent until its ring is nearly full
};

// The numbers of all ports.
std::vector<uint16_t> all_ports();

// Whether frames stay in its rings. An af_packet port copies them to and from the kernel's.
bool holds_frames(uint16_t id);

// On the standby of a pair, no port sends. It is true at first if $ENCLAVEGW_STANDBY is set.
extern std::atomic<bool> standby;

class Port {
public:
    // The port as it is running, or else started with these settings, or the defaults.
    // Throws std::runtime_error if it cannot start, or is running with other settings.
    static std::shared_ptr<Port> open(uint16_t id, const std::optional<PortSettings>& settings,
                                      BufferDemand demand);

    Port(uint16_t id, const PortSettings& settings, BufferDemand demand);
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port();

    // One thread at a time reads a queue. Each frame is whole and in one piece. `frames` has room for `most`
    // rounded up to a multiple of 8, which is all that some drivers can be asked for.
    uint16_t receive(uint16_t queue, rte_mbuf** frames, uint16_t most);
    RxNotifier& rx_notifier(uint16_t queue) { return *queues_[queue].rx_notifier; }

    // For any thread. `number` is reduced to that of a queue. Frames that the device does not take are freed and
    // counted.
    void send(unsigned number, rte_mbuf** frames, uint16_t count);

    // A frame with a copy of the data, or nullptr, counted as a drop.
    rte_mbuf* copy_to_frame(const uint8_t* data, size_t size);

    uint16_t queue_count() const { return settings_.queues; }
    uint16_t mtu_limit() const;  // the most that its settings may have
    std::string mac_address() const;
    uint64_t received(uint16_t queue) const { return queues_[queue].received; }
    uint64_t sent() const;
    DropCounts receive_drops();
    DropCounts send_drops() const;

private:
    struct alignas(64) Queue {
        std::optional<PacketReceiver> packet_receiver;  // of an af_packet port
        std::deque<rte_mbuf*> segments;  // that it has written, and that did not fit in the last batch
        std::unique_ptr<RxNotifier> rx_notifier;
        std::atomic<uint64_t> received{0};
        alignas(64) std::mutex sending;
        std::atomic<uint64_t> sent{0};
    };

    bool start_with_fallback(BufferDemand demand);  // returns whether it is with interrupts
    void start(uint16_t mtu, bool with_interrupts, BufferDemand demand);
    void make_pool(uint16_t mtu, BufferDemand demand, uint16_t descriptors);
    uint16_t receive_from_kernel(Queue& queue, PacketReceiver& receiver, rte_mbuf** frames, uint16_t most);
    void check(int result, const char* doing) const;

    uint16_t id_;
    PortSettings settings_;
    unsigned longest_ = UINT16_MAX;  // that an af_packet port takes
    unsigned longest_to_send_ = 0;   // for a driver that stops at a longer one, and so would lose the rest
    rte_mempool* pool_ = nullptr;
    std::deque<Queue> queues_;
    std::optional<RingLayout> ring_layout_;  // of an af_packet port
    std::atomic<uint64_t> missed_by_sockets_{0};
    std::atomic<uint64_t> received_too_long_{0};
    std::atomic<uint64_t> received_no_buffer_{0};
    std::atomic<uint64_t> bad_offload_{0};
    std::atomic<uint64_t> unsent_{0};
    std::atomic<uint64_t> too_long_{0};
    std::atomic<uint64_t> no_buffer_{0};
};

}  // namespace egw::dpdk
