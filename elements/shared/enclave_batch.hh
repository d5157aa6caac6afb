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
    // The packet itself if the result can be written over it, as with any from a port; otherwise a copy.
    // Each fragment grows as a whole packet does.
    static WritablePacket* with_room(Packet* packet, bool fragmenting) {
        const size_t size = packet->length();
        const auto may_be_fragmented = [&] {
            return fragmenting && size > ipv4_header_size && packet->data()[0] >> 4 == 4 &&
                   (bytes_of(packet).u16(6) & ipv4_dont_fragment) == 0;
        };
        const size_t spare = packet->shared() ? 0 : packet->tailroom();
        if (spare >= limits::esp_growth + size / 4 || (spare >= limits::esp_growth && !may_be_fragmented()))
            return static_cast<WritablePacket*>(packet);
        WritablePacket* copy = Packet::make(link_headroom, packet->data(), size,
                                            limits::esp_growth + (may_be_fragmented() ? size / 2 : 0));
        if (copy != nullptr) copy->copy_annotations(packet);
        return copy;
    }
};

}  // namespace egw
