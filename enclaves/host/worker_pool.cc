#include "host/worker_pool.hh"

#include <pthread.h>
#include <x86intrin.h>

#include <string>
#include <utility>

namespace egw::host {
namespace {

// Each look costs a PAUSE, so this is 0.1 to 0.5 ms, by the CPU: long beside a transition and a wake-up.
constexpr uint64_t looks_before_sleep = 8192;

// After these, a thread that waits offers its core, which the worker may be waiting for.
constexpr unsigned looks_before_yield = 512;

std::atomic_ref<uint64_t> shared(uint64_t& word) {
    return std::atomic_ref(word);
}

cpu_set_t cpus_for(const WorkerPoolSettings& settings, unsigned worker) {
    if (settings.cpus.empty()) return cpus_for_new_thread();
    cpu_set_t cpus{};
    CPU_SET(settings.cpus.at(worker), &cpus);
    return cpus;
}

}  // namespace

cpu_set_t cpus_for_new_thread() {
    cpu_set_t cpus{};
    sched_getaffinity(0, sizeof cpus, &cpus);
    if (CPU_COUNT(&cpus) != 1) return cpus;
    cpu_set_t others{};
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!CPU_ISSET(cpu, &cpus)) CPU_SET(cpu, &others);
    }
    return others;
}

sigset_t outside_signals() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP}) sigdelset(&signals, fault);
    return signals;
}

WorkerPool::WorkerPool(const WorkerPoolSettings& settings, Enter enter)
    : poll_(settings.poll), enter_(std::move(enter)) {
    try {
        for (unsigned worker = 0; worker < settings.workers; ++worker) {
            const pthread_t thread = threads_.emplace_back([this, worker] { work(worker); }).native_handle();
            pthread_setname_np(thread, ("egw-worker-" + std::to_string(worker)).c_str());
            const cpu_set_t cpus = cpus_for(settings, worker);
            if (pthread_setaffinity_np(thread, sizeof cpus, &cpus) != 0 && !settings.cpus.empty()) {
                throw std::runtime_error("WORKER_CPUS: expected CPUs that this process may use, which " +
                                         std::to_string(settings.cpus[worker]) + " is not");
            }
        }
    } catch (...) {
        stop();
        throw;
    }
}

void WorkerPool::stop() {
    {
        const std::lock_guard held(mutex_);
        stopping_ = true;
        tell_workers();
    }
    for (std::thread& thread : threads_) thread.join();
}

void WorkerPool::tell_workers() {
    shared(ring_.stop) = stopping_ || failed_ || kept_out_ != 0 ? 1 : 0;
    wanted_.notify_all();
}

bool WorkerPool::calls_waiting() {
    return shared(ring_.taken) != ring_.submitted;
}

void WorkerPool::work(unsigned worker) {
    const sigset_t routers_own = outside_signals();
    pthread_sigmask(SIG_BLOCK, &routers_own, nullptr);

    std::unique_lock held(mutex_);
    while (true) {
        wanted_.wait(held,
                     [&] { return stopping_ || (ring_.stop == 0 && ((poll_ && !lost_) || calls_waiting())); });
        if (stopping_) return;
        ++inside_;
        held.unlock();
        const Status status = enter_(worker, &ring_, poll_ ? ~uint64_t{0} : looks_before_sleep);
        held.lock();
        if (status != Status::ok && !std::exchange(failed_, true)) tell_workers();
        if (--inside_ != 0) continue;
        all_out_.notify_all();
        if (std::exchange(failed_, false)) {  // now nothing will write to what the unserved calls point to
            shared(ring_.taken) = ring_.submitted;
            ++failures_;
            lost_ = true;
            tell_workers();
        }
    }
}

void WorkerPool::with_workers_paused(const std::function<void()>& work) {
    std::unique_lock held(mutex_);
    ++kept_out_;
    tell_workers();
    all_out_.wait(held, [&] { return inside_ == 0; });
    work();
    --kept_out_;
    lost_ = false;  // the work may have been to replace the enclave
    tell_workers();
}

void WorkerPool::submit(RingCall call, PendingCall& pending_call) {
    std::unique_lock held(mutex_, std::defer_lock);
    uint64_t waiting = 0;
    wait_until([&] {
        held.lock();
        waiting = ring_.submitted - shared(ring_.taken);
        if (waiting == limits::ring_calls) held.unlock();
        return held.owns_lock();
    });
    pending_call = {0, failures_};
    call.completion_out = &pending_call.completion;
    ring_.calls[ring_.submitted % limits::ring_calls] = call;
    shared(ring_.submitted).store(ring_.submitted + 1, std::memory_order_release);

    // A worker that is on its way out looks at the ring again before it sleeps.
    if (inside_ == 0 || (waiting != 0 && inside_ < threads_.size())) {
        held.unlock();
        wanted_.notify_one();
    }
}

bool WorkerPool::finished(PendingCall& pending_call) const {
    return shared(pending_call.completion).load(std::memory_order_acquire) != 0 ||
           pending_call.failures != failures_;
}

uint64_t WorkerPool::wait(PendingCall& pending_call) {
    wait_until([&] { return finished(pending_call); });
    const uint64_t completion = shared(pending_call.completion);
    return completion != 0 ? completion : make_completion(0, Status::enclave_failed);
}

template <typename Condition>
void WorkerPool::wait_until(Condition condition) {
    if (condition()) return;
    const auto start = std::chrono::steady_clock::now();
    for (uint64_t looks = 0; !condition(); ++looks)
        looks < looks_before_yield ? _mm_pause() : std::this_thread::yield();
    waited_.fetch_add(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count(),
                      std::memory_order_relaxed);
}

unsigned WorkerPool::awake() const {
    const std::lock_guard held(mutex_);
    return inside_;
}

}  // namespace egw::host
