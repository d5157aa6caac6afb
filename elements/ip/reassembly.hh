// Puts IPv4 and IPv6 fragments back together. No I/O and no clock: fragments and the time come in.
#pragma once

#include <chrono>
#include <list>
#include <map>
#include <vector>

#include "shared/drop_reasons.hh"
#include "wire/ip.hh"

namespace egw {

class Reassembly {
public:
    using Time = std::chrono::steady_clock::time_point;

    static constexpr size_t max_memory = 4 << 20;
    static constexpr size_t max_pieces = 128;  // of one packet; 65,535 bytes at the least MTU are 119
    static constexpr std::chrono::seconds timeout{15};

    // For IPv6, only if the fragment header is the first extension header.
    static bool is_fragment(Bytes packet) {
        if (packet.size() < ipv4_header_size) return false;
        return packet[0] >> 4 == 4 ? (packet.u16(6) & 0x3fff) != 0
                                   : packet[0] >> 4 == 6 && packet[6] == protocol::fragment;
    }

    // The whole packet, if this fragment was the last one missing; otherwise nothing.
    std::vector<uint8_t> add(Bytes fragment, Time now);

    uint64_t completed() const { return completed_; }
    DropCounts drops() const;

private:
    using Key = std::tuple<Address, Address, uint8_t, uint32_t>;  // with protocol and identification

    struct Piece {
        Key key;
        Bytes header;  // what the whole packet will start with, if this is its first piece
        Bytes data;
        size_t offset;
        bool last;
        uint8_t protocol;
        uint8_t ecn;
    };

    struct Partial {
        Key key;
        Time deadline;
        std::vector<uint8_t> header;
        std::map<size_t, std::vector<uint8_t>> pieces;  // by offset; none overlap
        size_t received = 0;
        size_t size = 0;  // 0 until the last piece is here
        uint8_t protocol = 0;
        bool congested = false;  // these two are true if they are of any piece
        bool not_ect = false;
    };
    using Partials = std::list<Partial>;  // the oldest first

    static bool parse(Bytes fragment, Piece& piece);
    static bool fits(const Partial& partial, const Piece& piece);
    static std::vector<uint8_t> join(const Partial& partial);
    size_t remove(Partials::iterator partial);  // returns how many pieces it had

    Partials partials_;
    std::map<Key, Partials::iterator> by_key_;
    size_t memory_ = 0;
    uint64_t completed_ = 0;
    uint64_t malformed_ = 0, duplicate_ = 0, conflict_ = 0, timed_out_ = 0, evicted_ = 0;  // fragments
};

}  // namespace egw
