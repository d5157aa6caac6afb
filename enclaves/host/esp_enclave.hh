// EnclaveESP's ECalls, typed. Any thread may call them.
#pragma once

#include <atomic>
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
    // `workers` is how many threads will bring packets.
    EspEnclave(EnclaveOptions options, unsigned workers);

    const EnclaveOptions& options() const { return enclave_.options(); }
    Protection protection() const { return protection_; }
    uint64_t ecalls() const;

    // One ECall. Threads that give the same `worker` take turns. If the call fails, every verdict is
    // enclave_failed. Only a batch that raises events costs a second ECall, to fetch them.
    std::vector<SaEvent> process(Operation operation, unsigned worker, std::span<Slot> slots, Outcome* outcomes);

    // These throw Refusal.
    void change(std::span<const SaId> removals, std::span<const ManualSa* const> additions, bool rehearsal = false);
    std::vector<SaReport> report(SaId first = {}, size_t most = limits::sas);
    Buffer listen(Bytes message);
    uint64_t peak_heap();

    Status steer(Steer steer);

    // False if there is no such outbound SA.
    bool set_path_mtu(SaId id, uint32_t mtu);

private:
    struct alignas(64) CallCount {
        std::atomic<uint64_t> value{0};
    };

    std::vector<SaEvent> take_events(unsigned worker);

    // One at a time, so that however many threads make them, they need one TCS.
    template <typename Signature, typename... Arguments>
    Status control_call(const char* name, Arguments... arguments) {
        const std::lock_guard held(control_);
        ++control_calls_;
        return enclave_.call(enclave_.find<Signature>(name), arguments...);
    }

    Enclave enclave_;
    Ecall<decltype(esp_process)> process_;
    Ecall<decltype(esp_take_events)> take_events_;
    Protection protection_ = Protection::none;
    std::vector<CallCount> batch_calls_;
    std::atomic<uint64_t> control_calls_{0};
    std::mutex control_;
};

}  // namespace egw::host
