// The host's side of a Ring: threads that each enter an enclave once and serve calls there, and sleep outside it
// while none come. Any thread may call these.
#pragma once

#include <sched.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "wire/ring.hh"

namespace egw::host {

struct WorkerPoolSettings {
    unsigned workers = 0;
    bool poll = false;           // never sleep
    std::vector<unsigned> cpus;  // one for each worker, or none

    bool operator==(const WorkerPoolSettings&) const = default;
};

// Follows one call. It, and all that the call points to, must stay until the call has finished.
struct alignas(64) PendingCall {
    uint64_t completion = 0;
    uint64_t failures = 0;  // before it was submitted
};

// All but those of a fault, which are the SDK's to handle.
sigset_t outside_signals();

// A thread inherits its maker's CPUs, and DPDK pins the router's threads to one each. These are then the others.
cpu_set_t cpus_for_new_thread();

class WorkerPool {
public:
    // The ECall in which a worker serves the ring.
    using Enter = std::function<Status(unsigned worker, Ring* ring, uint64_t max_idle_polls)>;

    // Throws std::runtime_error if a worker cannot be started, or put on its CPU.
    WorkerPool(const WorkerPoolSettings& settings, Enter enter);
    WorkerPool(const WorkerPool&) = delete;
    WorkerPool& operator=(const WorkerPool&) = delete;
    ~WorkerPool() { stop(); }

    // Waits only if the ring is full.
    void submit(RingCall call, PendingCall& pending_call);
    bool finished(PendingCall& pending_call) const;

    // Returns the completion. If the enclave was lost first, its status is enclave_failed.
    uint64_t wait(PendingCall& pending_call);

    // Does the work with no worker in the enclave. Calls wait meanwhile.
    void with_workers_paused(const std::function<void()>& work);

    unsigned awake() const;
    std::chrono::nanoseconds waited() const { return std::chrono::nanoseconds(waited_); }

private:
    void work(unsigned worker);
    void stop();
    bool calls_waiting();
    void tell_workers();

    template <typename Condition>
    void wait_until(Condition condition);

    Ring ring_;
    const bool poll_;
    const Enter enter_;
    std::atomic<uint64_t> failures_{0};

    alignas(64) mutable std::mutex mutex_;  // guards these, and all that the host writes in the ring
    std::condition_variable wanted_;
    std::condition_variable all_out_;
    unsigned inside_ = 0;
    unsigned kept_out_ = 0;
    bool failed_ = false;  // a worker's ECall has, and others are still inside
    bool lost_ = false;    // since then, even polling workers wait for a call before they try again
    bool stopping_ = false;

    std::atomic<uint64_t> waited_{0};
    std::vector<std::thread> threads_;
};

}  // namespace egw::host
