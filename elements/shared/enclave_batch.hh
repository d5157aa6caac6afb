// The packets of one call into an enclave, as the graph has them and as the enclave is told of them.
#pragma once

#include "host/worker_pool.hh"
#include "shared/ip_packet.hh"
#include "wire/function_ecalls.hh"

namespace egw {

struct EnclaveBatch {
    // Takes at most `most` of the linked packets, and returns the first of the rest.
    Packet* take(Packet* first, size_t most, bool fragmenting = false) {
        size_t taken = 0;
        for (; first != nullptr && taken < most; first = first->next(), ++taken) {
            WritablePacket* result = with_room(first, fragmenting);
            arrivals[taken] = first;
            results[taken] = result;
            slots[taken] = {nullptr, first->length(), 0};
            if (result != nullptr)
                slots[taken] = {result->data(), result->length(), result->length() + result->tailroom()};
        }
        count = taken;
        return first;
    }

    // Takes all the linked packets, which have their results in them already.
    void adopt(Packet* first) {
        for (count = 0; first != nullptr; first = first->next(), ++count)
            arrivals[count] = results[count] = static_cast<WritablePacket*>(first);
    }

    // Whether a result can be written over the packet. Each fragment grows as a whole packet does.
    static bool has_room(Bytes packet, size_t tailroom, bool fragmenting) {
        return tailroom >= limits::esp_growth + packet.size() / 4 ||
               (tailroom >= limits::esp_growth && !(fragmenting && may_be_fragmented(packet)));
    }

    host::PendingCall pending_call;
    size_t count;
    Packet* arrivals[limits::batch];
    WritablePacket* results[limits::batch];
    alignas(64) Slot slots[limits::batch];
    union {
        Outcome outcomes[limits::batch];
        function::PacketVerdict verdicts[limits::batch];
    };
    function::BatchRequest batch_request;  // this and the rest only for a function
    std::unique_ptr<uint8_t[]> copies;
    size_t copies_size = 0;

private:
    static bool may_be_fragmented(Bytes packet) {
        return packet.size() > ipv4_header_size && packet[0] >> 4 == 4 && (packet.u16(6) & ipv4_dont_fragment) == 0;
    }

    // The packet itself if it has room, as any from a port has; otherwise a copy.
    static WritablePacket* with_room(Packet* packet, bool fragmenting) {
        const Bytes bytes = bytes_of(packet);
        if (!unlikely(packet->shared() || !has_room(bytes, packet->tailroom(), fragmenting)))
            return static_cast<WritablePacket*>(packet);
        const size_t for_fragments = fragmenting && may_be_fragmented(bytes) ? bytes.size() / 2 : 0;
        WritablePacket* copy =
            Packet::make(link_headroom, bytes.data(), bytes.size(), limits::esp_growth + for_fragments);
        if (copy != nullptr) copy->copy_annotations(packet);
        return copy;
    }
};

}  // namespace egw
