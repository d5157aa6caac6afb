// The exitless way in: a ring in host memory, of calls that workers inside the enclave take and serve.
#pragma once

#include "wire/limits.hh"
#include "wire/status.hh"

namespace egw {

// The arguments that the batch's ECall would have had, and where to say that it has been served.
struct RingCall {
    uint32_t operation;
    uint32_t count;
    void* slots;
    void* outcomes_out;
    void* completion_out;  // one aligned word, which is written last
    uint32_t interface_id = 0;
};

// No completion is 0.
constexpr uint64_t make_completion(uint32_t worker, Status status) {
    return (uint64_t{worker} + 1) << 32 | static_cast<uint32_t>(status);
}
constexpr uint32_t worker_of(uint64_t completion) {
    return (completion >> 32) - 1;
}
constexpr Status status_of(uint64_t completion) {
    return static_cast<Status>(static_cast<uint32_t>(completion));
}

// Call n is at n modulo the size. Calls are waiting while the two counts differ.
struct Ring {
    alignas(64) uint64_t submitted = 0;  // the host writes these two
    uint64_t stop = 0;                   // unless it is 0, every worker leaves
    alignas(64) uint64_t taken = 0;      // the workers write this
    alignas(64) RingCall calls[limits::ring_calls] = {};
};

}  // namespace egw
