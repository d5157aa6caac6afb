// Reassembles copies of IP fragments. The fragments themselves pass, but for the one that completes a datagram,
// which passes only if that datagram does; without it the rest are of no use.
#pragma once

#include "function/table.hh"

namespace egw::function {

class Fragments {
public:
    explicit Fragments(FunctionContext& context)
        : context_(context), partial_(context, limits::datagrams), unfinished_(context, limits::datagrams) {}

    // Fills `whole` if it is now complete. A fragment that overlaps another spoils their datagram (RFC 5722).
    Reason add(const Datagram& datagram, Buffer& whole);

    // Of a complete datagram that has passed. One that has not stays spoiled, so that its last fragment cannot come
    // again alone.
    void forget(const FlowKey& datagram);

private:
    struct Piece {
        uint32_t offset = 0;
        Buffer data;

        auto fields() { return std::tie(offset, data); }
    };

    struct Partial {
        std::vector<Piece> pieces;
        uint32_t received = 0;
        uint32_t size = 0;  // 0 until the last fragment has come
        uint8_t protocol = 0;
        bool overlapped = false;

        auto fields() { return std::tie(pieces, received, size, protocol, overlapped); }
    };

    bool has_room(bool new_datagram, size_t size);

    FunctionContext& context_;
    Table<FlowKey, Partial> partial_;
    Table<Address, uint32_t> unfinished_;  // by each source, since its count began
    size_t memory_ = 0;                    // at most; it is counted anew when it seems too much
    Time counted_ = 0;
};

}  // namespace egw::function
