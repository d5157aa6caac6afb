#include "host/esp_enclave.hh"

#include <intel-ipsec-mb.h>

#include <algorithm>

namespace egw::host {

EspEnclave::Instance::Instance(const EnclaveOptions& options, unsigned workers)
    : enclave("esp", options),
      process(enclave.find<decltype(esp_process)>("esp_process")),
      serve(enclave.find<decltype(esp_serve)>("esp_serve")),
      take_events(enclave.find<decltype(esp_take_events)>("esp_take_events")) {
    if (workers > limits::workers) {
        throw std::runtime_error("an enclave serves at most " + std::to_string(limits::workers) +
                                 " threads, and the router has " + std::to_string(workers));
    }
    require_ok(enclave.call(enclave.find<decltype(esp_start)>("esp_start"), imb_get_feature_flags(), workers,
                            &protection));
    enclave.check(protection);
}

EspEnclave::EspEnclave(EnclaveOptions options, unsigned threads)
    : options_(std::move(options)),
      workers_(options_.worker_pool.workers != 0 ? options_.worker_pool.workers : threads),
      instance_(std::make_unique<Instance>(options_, workers_.size())),
      protection_(instance_->protection),
      control_calls_(1) {
    if (options_.worker_pool.workers == 0) return;
    worker_pool_ = std::make_unique<WorkerPool>(
        options_.worker_pool, [this](unsigned worker, Ring* ring, uint64_t max_idle_polls) {
            return workers_call(worker, &Instance::serve, worker, ring, max_idle_polls);
        });
}

uint64_t EspEnclave::ecalls() const {
    uint64_t total = control_calls_;
    for (const Worker& worker : workers_) total += worker.calls;
    return total;
}

void EspEnclave::with_workers_paused(const std::function<void()>& work) {
    if (worker_pool_) return worker_pool_->with_workers_paused(work);
    std::vector<std::unique_lock<std::mutex>> held;
    held.reserve(workers_.size());
    for (Worker& worker : workers_) held.emplace_back(worker.inside);
    work();
}

void EspEnclave::destroy() {
    const std::lock_guard held(control_);
    with_workers_paused([&] { instance_->enclave.destroy(); });
}

void EspEnclave::recover() {
    const std::lock_guard held(control_);
    if (!successor_.valid()) {
        successor_ = std::async(std::launch::async,
                                [this] { return std::make_unique<Instance>(options_, workers_.size()); });
    }
    if (successor_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) throw NotReady();
    std::unique_ptr<Instance> other = successor_.get();
    with_workers_paused([&] { instance_.swap(other); });
}

std::vector<SaEvent> EspEnclave::process(Operation operation, unsigned worker, std::span<Slot> slots,
                                         Outcome* outcomes, uint32_t interface_id, void* numbered) {
    if (worker >= workers_.size()) worker %= workers_.size();
    const Status status = workers_call(worker, &Instance::process, static_cast<uint32_t>(operation), worker,
                                       slots.data(), outcomes, slots.size(), interface_id, numbered);
    return finish_batch(status, worker, {outcomes, slots.size()});
}

void EspEnclave::submit(Operation operation, std::span<Slot> slots, Outcome* outcomes, PendingCall& pending_call,
                        uint32_t interface_id) {
    worker_pool_->submit({static_cast<uint32_t>(operation), static_cast<uint32_t>(slots.size()), slots.data(),
                          outcomes, nullptr, interface_id},
                         pending_call);
}

std::vector<SaEvent> EspEnclave::collect(PendingCall& pending_call, std::span<Outcome> outcomes) {
    const uint64_t completion = worker_pool_->wait(pending_call);
    return finish_batch(status_of(completion), worker_of(completion), outcomes);
}

std::vector<SaEvent> EspEnclave::finish_batch(Status status, unsigned worker, std::span<Outcome> outcomes) {
    if (status == Status::ok) return {};
    if (status != Status::events_waiting) {
        std::ranges::fill(outcomes, Outcome{0, Verdict::enclave_failed, false, 0, 0, 0, 0});
        return {};
    }
    std::vector<SaEvent> events(limits::events);
    uint32_t count = 0;
    if (worker_pool_) {               // its workers are inside, and hold their TCSs
        if (exchanging()) return {};  // they wait for the next batch
        control_call<decltype(esp_take_events)>("esp_take_events", worker, events.data(), &count);
    } else {
        workers_call(worker, &Instance::take_events, worker, events.data(), &count);
    }
    events.resize(count);
    return events;
}

void EspEnclave::change(std::span<const SaId> removals, std::span<const ManualSa* const> additions, bool dry_run) {
    std::vector<ManualSaRequest> requests;
    requests.reserve(additions.size());
    for (const ManualSa* sa : additions) requests.push_back(sa->request());
    SaChange change{removals.data(), requests.data(), static_cast<uint32_t>(removals.size()),
                    static_cast<uint32_t>(requests.size()), dry_run ? 1U : 0U};
    uint32_t failed_index = Refusal::no_index;
    const Status status = control_call<decltype(esp_change_sas)>("esp_change_sas", &change, &failed_index);
    require_ok(status, failed_index);
}

std::vector<SaReport> EspEnclave::report(SaId first, size_t most) {
    constexpr size_t page = 1024;
    std::vector<SaReport> reports;
    for (bool more = true; more;) {
        // Each page starts with the last SA of the one before, if that is still there.
        if (!reports.empty()) {
            first = reports.back().parameters.id();
            reports.pop_back();
        }
        const size_t start = reports.size();
        const auto room = static_cast<uint32_t>(std::min(page, most - start));
        uint32_t count = 0;
        reports.resize(start + room);
        require_ok(control_call<decltype(esp_report_sas)>("esp_report_sas", &first, &reports[start], room, &count));
        reports.resize(start + count);
        more = count == room && reports.size() < most;
    }
    return reports;
}

bool EspEnclave::set_path_mtu(SaId id, uint32_t mtu) {
    return control_call<decltype(esp_set_path_mtu)>("esp_set_path_mtu", &id, mtu) == Status::ok;
}

Buffer EspEnclave::exchange(const char* name, Bytes message) {
    const auto attempt = [&] {
        const std::lock_guard held(control_);
        ++control_calls_;
        exchanging_ = true;
        const std::shared_ptr<void> until_return(nullptr, [this](void*) { exchanging_ = false; });
        return instance_->enclave.exchange(name, message);
    };
    try {
        return attempt();
    } catch (const Refusal& refusal) {
        if (refusal.status != Status::enclave_failed) throw;
    }
    recover();
    return attempt();
}

Status EspEnclave::control_sa(SaCommand command) {
    return control_call<decltype(esp_control_sa)>("esp_control_sa", &command);
}

uint64_t EspEnclave::peak_heap() {
    uint64_t size = 0;
    require_ok(control_call<decltype(esp_peak_heap)>("esp_peak_heap", &size));
    return size;
}

}  // namespace egw::host
