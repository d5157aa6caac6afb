// EnclaveESP's ECalls, typed. Any thread may call them.
#pragma once

#include <atomic>
#include <future>
#include <mutex>
#include <span>

#include "host/enclave.hh"
#include "host/manual_sa.hh"
#include "wire/batch.hh"
#include "wire/child.hh"
#include "wire/esp_ecalls.hh"

namespace egw::host {

class EspEnclave {
public:
    // `threads` is how many will bring packets.
    EspEnclave(EnclaveOptions options, unsigned threads);

    const EnclaveOptions& options() const { return options_; }
    Protection protection() const { return protection_; }
    uint64_t ecalls() const;

    void destroy();  // as Enclave's

    // One ECall. Threads that give the same `worker` take turns. If the call fails, every verdict is
    // enclave_failed. Only a batch that raises events costs a second ECall, to fetch them. `numbered` is as for
    // esp_process.
    std::vector<SaEvent> process(Operation operation, unsigned worker, std::span<Slot> slots, Outcome* outcomes,
                                 uint32_t interface_id = 0, void* numbered = nullptr);

    // With a worker pool, batches go by these two and not by `process`. The second waits, and ends as `process`
    // does.
    const WorkerPool* worker_pool() const { return worker_pool_.get(); }
    void submit(Operation operation, std::span<Slot> slots, Outcome* outcomes, PendingCall& pending_call,
                uint32_t interface_id = 0);
    std::vector<SaEvent> collect(PendingCall& pending_call, std::span<Outcome> outcomes);

    // These throw Refusal.
    void change(std::span<const SaId> removals, std::span<const ManualSa* const> additions, bool dry_run = false);
    std::vector<SaReport> report(SaId first = {}, size_t most = limits::sas);
    uint64_t peak_heap();

    // So do these. If the enclave is lost, they begin to load an empty one, on another thread so that no other
    // enclave's packets wait, and throw NotReady until that is in its place.
    Buffer process_channel_message(Bytes message) { return exchange("esp_channel_message", message); }
    Buffer provision(Bytes message) { return exchange("esp_provision", message); }

    // One of those two is under way. It can take long, and all calls but the workers' wait for it.
    bool exchanging() const { return exchanging_; }

    Status control_sa(SaCommand command);

    // False if there is no such outbound SA.
    bool set_path_mtu(SaId id, uint32_t mtu);

private:
    struct Instance {
        Instance(const EnclaveOptions& options, unsigned workers);

        Enclave enclave;
        Ecall<decltype(esp_process)> process;
        Ecall<decltype(esp_serve)> serve;
        Ecall<decltype(esp_take_events)> take_events;
        Protection protection = Protection::none;
    };

    struct alignas(64) Worker {
        std::mutex inside;
        std::atomic<uint64_t> calls{0};  // changed only with that held
    };

    template <typename Signature, typename... Arguments>
    Status workers_call(unsigned worker, Ecall<Signature> Instance::*ecall, Arguments... arguments) {
        const std::lock_guard held(workers_[worker].inside);
        std::atomic<uint64_t>& calls = workers_[worker].calls;
        calls.store(calls.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        return instance_->enclave.call(*instance_.*ecall, arguments...);
    }

    std::vector<SaEvent> finish_batch(Status status, unsigned worker, std::span<Outcome> outcomes);
    void with_workers_paused(const std::function<void()>& work);
    Buffer exchange(const char* name, Bytes message);
    void recover();

    // One at a time, so that however many threads make them, they need one TCS.
    template <typename Signature, typename... Arguments>
    Status control_call(const char* name, Arguments... arguments) {
        const std::lock_guard held(control_);
        ++control_calls_;
        return instance_->enclave.call(instance_->enclave.find<Signature>(name), arguments...);
    }

    const EnclaveOptions options_;
    std::vector<Worker> workers_;
    std::mutex control_;
    std::unique_ptr<Instance> instance_;  // replaced only with all of those held
    const Protection protection_;
    std::future<std::unique_ptr<Instance>> successor_;
    std::atomic<uint64_t> control_calls_{0};
    std::atomic<bool> exchanging_{false};
    std::unique_ptr<WorkerPool> worker_pool_;  // last, so that its threads end first
};

}  // namespace egw::host
