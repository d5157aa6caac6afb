// The kernel's offloads, done in software: finishing checksums, cutting a merged packet into its segments (TSO),
// and joining segments again (GRO). All of it parses strangers' packets, and none of it does I/O.
#pragma once

#include <functional>
#include <vector>

#include "wire/ip.hh"

namespace egw::kernel {

// Linux's virtio_net_hdr, whose own header file is not C++. Its numbers are in the CPU's byte order.
struct VirtioHeader {
    static constexpr uint8_t needs_checksum = 1;
    static constexpr uint8_t gso_none = 0, gso_tcp4 = 1, gso_tcp6 = 4, gso_udp = 5, gso_ecn = 0x80;

    uint8_t flags = 0;
    uint8_t gso_type = gso_none;
    uint16_t header_size = 0;
    uint16_t segment_size = 0;  // of the payload
    uint16_t checksum_start = 0;
    uint16_t checksum_offset = 0;  // from there
};

// Gives room for one whole frame of that size, or no bytes to skip it.
using Allocate = std::function<MutableBytes(size_t size)>;

// Writes the frames that a wire would have carried. The IP header is at `ip_offset`. Returns false, and writes
// nothing, if the frame is not what the header says.
bool segment(const VirtioHeader& offload, Bytes frame, size_t ip_offset, const Allocate& allocate);

// One packet for the kernel, in pieces: a whole first segment, and the payload of each further one.
struct MergedPacket {
    VirtioHeader offload;
    std::vector<Bytes> pieces;
};

// Joins consecutive TCP segments, and UDP datagrams of one size. `segment` gives the same packets back, so one with
// a wrong checksum is never joined. The packets of each flow stay in order.
class Coalescer {
public:
    static constexpr size_t most_joined = 64;  // Linux's limit for UDP

    // With `udp`, the kernel takes merged UDP too.
    explicit Coalescer(bool udp) : udp_(udp) {}

    // The packet must stay until `finish`, which may change its headers.
    void add(MutableBytes packet);
    void finish(const std::function<void(const MergedPacket&)>& emit);

private:
    struct Run {
        MergedPacket merged;
        IpPacket first;
        size_t header_size = 0;  // 0 if nothing may join it
        size_t size = 0;
        bool verified = false;  // the first segment's checksum
        uint8_t last_flags = 0;
    };

    Run* last_run_of(const IpPacket& packet);
    size_t joinable_header_size(const IpPacket& packet) const;
    static bool join(Run& run, const IpPacket& packet, size_t header_size);
    static void write_headers(Run& run);

    bool udp_;
    std::vector<Run> runs_;  // those past `count_` only keep their memory
    size_t count_ = 0;
};

}  // namespace egw::kernel
