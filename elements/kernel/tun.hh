// An open TUN device with the kernel's offloads on. It outlives graphs, so packets wait in its queue during a
// hot-swap.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <string>

#include "host/descriptor.hh"
#include "kernel/handover.hh"
#include "shared/drop_reasons.hh"

namespace egw::kernel {

class Tun {
public:
    // Makes the device if there is none. Throws std::runtime_error.
    Tun(const std::string& name, bool carrier);

    int descriptor() const { return descriptor_.get(); }
    Handover& handover() { return handover_; }

    // Reads one packet, and writes its segments. Returns false if none was waiting. One thread at a time may read.
    bool read(const Allocate& allocate);

    // For any thread. It may change the packets' headers.
    void write(std::span<const MutableBytes> packets);

    bool exists() const { return !deleted_; }
    uint64_t written() const { return written_; }
    DropCounts drop_counts() const;

private:
    void open_device(const std::string& name, bool carrier);
    bool set_offloads();  // returns whether UDP's are among them

    Handover handover_;
    host::Descriptor descriptor_;
    Buffer arrival_ = Buffer(sizeof(VirtioHeader) + ipv6_header_size + limits::packet_size);
    std::mutex writing_;
    Coalescer coalescer_{false};
    std::atomic<bool> deleted_{false};
    std::atomic<uint64_t> written_{0}, bad_offload_{0}, down_{0}, refused_{0};
};

}  // namespace egw::kernel
