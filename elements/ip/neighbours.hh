// ARP for one link (RFC 826, RFC 5227). No I/O and no clock: frames and the time come in, and frames go out.
#pragma once

#include <array>
#include <deque>
#include <string>
#include <unordered_map>

#include "shared/drop_reasons.hh"
#include "wire/bytes.hh"

namespace egw {

using MacAddress = std::array<uint8_t, 6>;

constexpr size_t ethernet_header_size = 14;
constexpr uint16_t ethertype_ipv4 = 0x0800, ethertype_arp = 0x0806;

inline void write_ethernet_header(MutableBytes frame, const MacAddress& to, const MacAddress& from, uint16_t type) {
    frame.set(0, to);
    frame.set(6, from);
    frame.set_u16(12, type);
}

class Neighbours {
public:
    static constexpr size_t max_entries = 65536;
    static constexpr size_t max_waiting = 2048, max_waiting_bytes = 4 << 20;
    static constexpr unsigned max_requests = 4;  // a second apart

    // In seconds since a neighbour was heard, or since an address became ours.
    static constexpr unsigned recheck_after = 15, forget_after = 300;
    static constexpr std::array<unsigned, 3> announce_again_after{2, 4, 8};  // a NIC's link is slow to come up

    struct Interface {
        std::vector<uint32_t> addresses;  // requests come from the first
        MacAddress mac{};
        std::string link;
        bool answers = true;
    };

    // Announces the addresses that are new on this link.
    void set_interface(const Interface& interface);
    void announce_all() {
        for (const uint32_t address : interface_.addresses) announce(address);
    }

    // Where to send a packet for this next hop, or nullptr if the packet must be given to `hold`.
    // The pointer lasts until the next call of any other function but `hold`.
    const MacAddress* find(uint32_t hop);
    void hold(uint32_t hop, Bytes packet);

    void receive(Bytes frame);

    // Call it at least once in each second.
    void advance(uint64_t second);

    // ARP's own frames, and those of packets that have waited.
    std::vector<Buffer> take_frames() { return std::exchange(frames_, {}); }

    void insert_permanent(uint32_t address, const MacAddress& mac);
    void erase(uint32_t address) { entries_.erase(address); }
    void clear() { entries_.clear(); }

    std::string table() const;
    size_t size() const { return entries_.size() + unresolved_.size(); }
    size_t waiting() const { return waiting_.size(); }
    uint64_t requests() const { return requests_; }
    uint64_t replies() const { return replies_; }
    DropCounts drops() const;

private:
    struct Entry {
        MacAddress mac{};
        bool used = false;  // since it was heard
        bool permanent = false;
        unsigned age = 0;
        unsigned requests = 0;
    };
    struct Unresolved {
        unsigned requests = 0;
        size_t packets = 0;  // in `waiting_`, and never 0
    };
    struct Waiting {
        uint32_t hop;
        Buffer frame;  // a copy, since a port has few buffers and may close in a hot-swap
    };

    void learn(uint32_t address, const MacAddress& mac);
    void drop_oldest();
    void retry_unresolved();
    bool keep(uint32_t address, Entry& entry);
    void request(uint32_t address, const MacAddress& to);
    void announce(uint32_t address);
    void send(uint16_t operation, const MacAddress& to, uint32_t sender, uint32_t target);

    Interface interface_;
    std::unordered_map<uint32_t, unsigned> own_ages_;
    std::unordered_map<uint32_t, Entry> entries_;
    std::unordered_map<uint32_t, Unresolved> unresolved_;
    std::deque<Waiting> waiting_;  // the oldest first
    size_t waiting_bytes_ = 0;
    std::vector<Buffer> frames_;
    MacAddress group_{};
    uint64_t second_ = 0;
    uint64_t requests_ = 0, replies_ = 0;
    uint64_t timed_out_ = 0, evicted_ = 0, no_next_hop_ = 0;  // packets
};

std::string ipv4_text(uint32_t address);

}  // namespace egw
