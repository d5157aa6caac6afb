// What DPDK's af_packet driver lacks, made up for through its sockets: a way to wake a sleeping thread,
// a count of drops, and fragments as they arrived.
#pragma once

#include <cstdint>
#include <vector>

struct rte_eth_dev_info;

namespace egw::dpdk {

class PacketSockets {
public:
    // For an af_packet port that is not running.
    explicit PacketSockets(const rte_eth_dev_info& device);

    // The size of a slot in its rings, which a buffer must be able to hold.
    unsigned frame_size() const { return frame_size_; }

    // The kernel cuts a longer frame to fill the slot after its own 66 bytes, and the driver does not tell.
    unsigned longest_whole_frame() const { return frame_size_ - 66 - 1; }

    // By queue. Empty if they cannot be told from the process's other sockets.
    const std::vector<int>& descriptors() const { return sockets_; }

    // Frames that found a ring full since the last call.
    uint64_t take_drops() const;

private:
    void replace(int socket, unsigned interface_index, uint16_t& group) const;

    unsigned block_size_;
    unsigned frame_size_;
    unsigned frame_count_;
    std::vector<int> sockets_;
};

}  // namespace egw::dpdk
