// The enclave's side of a Ring. Its counts only choose a cell, and what is in the cell is copied and checked as an
// ECall's arguments are. So a host that forges them gets nothing that it could not get by ECalls.
#pragma once

#include <mutex>

#include "common/batch_order.hh"
#include "common/cache_aligned.hh"
#include "common/host_memory.hh"
#include "common/spin_lock.hh"
#include "wire/ring.hh"

namespace egw {

class RingService {
public:
    // Serves calls until the ring says to stop, or has looked `max_idle_polls` times in a row and found none.
    //
    // A worker takes a call only once it has its own lock. So whoever gathers all workers' locks can keep none
    // from releasing the next batch in order.
    template <typename Serve>
    Status run(void* host_ring, uint64_t max_idle_polls, uint32_t worker, FairSpinLock& workers_lock, Serve serve) {
        if (reinterpret_cast<uintptr_t>(host_ring) % alignof(Ring) != 0 || !is_host_array<Ring>(host_ring, 1))
            return Status::bad_argument;
        platform::stop_speculation();
        Ring* ring = static_cast<Ring*>(host_ring);
        for (uint64_t idle = 0; idle < max_idle_polls && read_host_word(&ring->stop) == 0; ++idle) {
            if (read_host_word(&ring->taken) == read_host_word(&ring->submitted)) {
                platform::spin();
                continue;
            }
            const std::lock_guard<FairSpinLock> held(workers_lock);
            RingCall call;
            uint64_t ticket = 0;
            if (!take(ring, call, ticket)) continue;
            BatchOrder order(serving_, ticket);
            if (!is_host_word(call.completion_out)) return Status::bad_argument;
            platform::stop_speculation();
            write_host_word(call.completion_out, make_completion(worker, serve(call, order)));
            idle = 0;
        }
        return Status::ok;
    }

private:
    bool take(Ring* ring, RingCall& call, uint64_t& ticket) {
        const std::lock_guard<SpinLock> held(taking_);
        const uint64_t taken = read_host_word(&ring->taken);
        if (taken == read_host_word(&ring->submitted) ||
            !read_host(&call, &ring->calls[taken % limits::ring_calls]))
            return false;
        write_host_word(&ring->taken, taken + 1);
        ticket = tickets_++;
        return true;
    }

    alignas(cache_line) SpinLock taking_;
    uint64_t tickets_ = 0;
    alignas(cache_line) std::atomic<uint64_t> serving_{0};
};

}  // namespace egw
