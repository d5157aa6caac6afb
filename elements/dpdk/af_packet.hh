// The receiving half of an af_packet port. DPDK's driver cuts the kernel's merged packets short, leaves checksums
// unfinished, has the kernel reassemble fragments, counts no drops and cannot wake a thread. So it only sends.
#pragma once

#include <optional>

#include "host/descriptor.hh"
#include "kernel/offload.hh"

struct rte_eth_dev_info;
struct tpacket2_hdr;

namespace egw::dpdk {

// The layout of an af_packet device's rings, from its arguments.
struct RingLayout {
    explicit RingLayout(const rte_eth_dev_info& device);

    // The driver's own header takes 66 bytes of a slot.
    unsigned longest_frame() const { return frame_size - 66 - 1; }

    unsigned block_size;
    unsigned frame_size;
    unsigned frame_count;
};

// Keeps the driver's own sockets from receiving.
void stop_driver_receiving(const rte_eth_dev_info& device);

// How the kernel spreads frames over the queues of one port. The first queue makes the group.
struct Fanout {
    bool by_addresses;
    std::optional<uint16_t> group;
};

// One receive queue. Its methods are for one thread at a time.
class PacketReceiver {
public:
    // Throws std::system_error.
    PacketReceiver(unsigned interface_index, const RingLayout& layout, Fanout* fanout);
    PacketReceiver(const PacketReceiver&) = delete;
    PacketReceiver& operator=(const PacketReceiver&) = delete;
    ~PacketReceiver();

    int descriptor() const { return socket_.get(); }

    enum class Result { none_waiting, written, cut_short, bad_offload };

    // Takes one arrival, and writes the frames that a wire would have carried.
    Result receive(const kernel::Allocate& allocate);

    // Frames that found the ring full since the last call. Any thread may ask.
    uint64_t take_drops() const;

private:
    Result write_frames(const tpacket2_hdr& header, MutableBytes slot, const kernel::Allocate& allocate);

    const RingLayout layout_;
    host::Descriptor socket_;
    MutableBytes ring_;
    unsigned next_ = 0;
    Buffer whole_;  // for an arrival that does not fit in its slot
};

}  // namespace egw::dpdk
