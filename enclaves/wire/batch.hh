// The descriptors of one batch of packets, and what became of each.
#pragma once

#include <cstddef>
#include <cstdint>

namespace egw {

enum class Operation : uint8_t { decapsulate, encapsulate };

// A packet in host memory. The result is written over it; a rejected packet is left as it was.
struct Slot {
    uint8_t* data;
    uint32_t size;
    uint32_t capacity;  // `size` and limits::esp_growth are always enough; fragments need more
};

// docs/esp.md describes each. The names below are public, in this order.
enum class Verdict : uint8_t {
    ok,
    bad_buffer,
    bad_ip_header,
    fragment,
    not_esp,
    keepalive,
    bad_length,
    unknown_spi,
    replay,
    authentication,
    bad_padding,
    dummy,
    bad_inner_packet,
    selector,
    congestion,
    no_sa,
    too_big,
    expired,
    refused,
    enclave_failed,
    no_tunnel,   // no_sa, and counted as that, for a packet that no tunnel of the policy covers
    fragmented,  // only inside the enclave: ok, and already encrypted
};

inline constexpr const char* verdict_names[] = {
    "ok",          "bad_buffer", "bad_ip_header",  "fragment",    "not_esp", "keepalive",        "bad_length",
    "unknown_spi", "replay",     "authentication", "bad_padding", "dummy",   "bad_inner_packet", "selector",
    "congestion",  "no_sa",      "too_big",        "expired",     "refused", "enclave_failed",
};
constexpr size_t verdict_count = sizeof verdict_names / sizeof verdict_names[0];
static_assert(verdict_count == static_cast<size_t>(Verdict::enclave_failed) + 1);

struct Outcome {
    uint32_t size;  // of the result: a packet, or one after another for the fragments of one
    Verdict verdict;
    bool onward;            // the result is ESP from `forward` or `relay`
    uint16_t mtu;           // with too_big, the largest inner packet; with a new ESP packet, its path's MTU
    uint32_t interface_id;  // for a packet that has arrived through a route-based tunnel; otherwise 0
    uint32_t received_by;   // these two name SAs from EnclaveIKE, as in a SaCommand; otherwise 0
    uint32_t sent_by;
};

}  // namespace egw
