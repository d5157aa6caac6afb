// A started rte_ethdev port. It outlives graphs, so frames wait in its queues during a hot-swap.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "dpdk/af_packet.hh"
#include "dpdk/doorbell.hh"
#include "drop_reasons.hh"

struct rte_mbuf;
struct rte_mempool;

namespace egw::dpdk {

constexpr uint16_t max_burst = 256;
constexpr uint16_t max_queues = 64;

struct PortSettings {
    uint16_t queues = 1;
    uint16_t descriptors = 1024;
    uint16_t mtu = 0;  // 0 leaves the device's
    bool promiscuous = true;

    bool operator==(const PortSettings&) const = default;
};

// A port's number, or its device's name. Throws std::invalid_argument.
uint16_t parse_port(std::string_view text);

class Port {
public:
    // The port as it is running, or else started with these settings, or the defaults.
    // Throws std::runtime_error if it cannot start, or is running with other settings.
    static std::shared_ptr<Port> open(uint16_t id, const std::optional<PortSettings>& settings, unsigned threads);

    Port(uint16_t id, const PortSettings& settings, unsigned threads);
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port();

    // One thread at a time reads a queue. Each frame is in one piece.
    uint16_t receive(uint16_t queue, rte_mbuf** frames, uint16_t most);
    Doorbell& doorbell(uint16_t queue) { return *queues_[queue].doorbell; }

    // For any thread. Frames that the device does not take are freed and counted.
    void send(unsigned thread, rte_mbuf** frames, uint16_t count);

    // A frame with a copy of the data, or nullptr, counted as a drop.
    rte_mbuf* copy_to_frame(const uint8_t* data, size_t size);

    std::string mac_address() const;
    uint64_t received(uint16_t queue) const { return queues_[queue].received; }
    uint64_t sent() const;
    DropCounts receive_drops();
    DropCounts send_drops() const;

private:
    struct alignas(64) Queue {
        std::optional<Doorbell> doorbell;
        std::atomic<uint64_t> received{0};
        alignas(64) std::mutex sending;
        std::atomic<uint64_t> sent{0};
    };

    void start(bool with_interrupts, unsigned threads);
    void make_pool(unsigned threads, uint16_t descriptors);
    void check(int result, const char* doing) const;

    uint16_t id_;
    PortSettings settings_;
    rte_mempool* pool_ = nullptr;
    std::deque<Queue> queues_;
    std::optional<PacketSockets> packet_sockets_;
    std::atomic<uint64_t> missed_by_sockets_{0};
    std::atomic<uint64_t> received_in_pieces_{0};
    std::atomic<uint64_t> unsent_{0};
    std::atomic<uint64_t> too_long_{0};
    std::atomic<uint64_t> no_buffer_{0};
};

}  // namespace egw::dpdk
