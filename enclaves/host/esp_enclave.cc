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
      workers_(options_.crew.workers != 0 ? options_.crew.workers : threads),
      instance_(std::make_unique<Instance>(options_, workers_.size())),
      protection_(instance_->protection),
      control_calls_(1) {
    if (options_.crew.workers == 0) return;
    crew_ = std::make_unique<Crew>(options_.crew, [this](unsigned worker, Ring* ring, uint64_t patience) {
        return workers_call(worker, &Instance::serve, worker, ring, patience);
    });
}

uint64_t EspEnclave::ecalls() const {
    uint64_t total = control_calls_;
    for (const Worker& worker : workers_) total += worker.calls;
    return total;
}

void EspEnclave::with_workers_out(const std::function<void()>& work) {
    if (crew_) return crew_->with_workers_out(work);
    std::vector<std::unique_lock<std::mutex>> held;
    held.reserve(workers_.size());
    for (Worker& worker : workers_) held.emplace_back(worker.inside);
    work();
}

void EspEnclave::destroy() {
    const std::lock_guard held(control_);
    with_workers_out([&] { instance_->enclave.destroy(); });
}

void EspEnclave::recover() {
    const std::lock_guard held(control_);
    if (!successor_.valid()) {
        successor_ = std::async(std::launch::async,
                                [this] { return std::make_unique<Instance>(options_, workers_.size()); });
    }
    if (successor_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) throw NotReady();
    std::unique_ptr<Instance> other = successor_.get();
    with_workers_out([&] { instance_.swap(other); });
}

std::vector<SaEvent> EspEnclave::process(Operation operation, unsigned worker, std::span<Slot> slots,
                                         Outcome* outcomes) {
    if (worker >= workers_.size()) worker %= workers_.size();
    const Status status = workers_call(worker, &Instance::process, static_cast<uint32_t>(operation), worker,
                                       slots.data(), outcomes, slots.size());
    return conclude(status, worker, {outcomes, slots.size()});
}

void EspEnclave::submit(Operation operation, std::span<Slot> slots, Outcome* outcomes, Ticket& ticket) {
    crew_->submit(
        {static_cast<uint32_t>(operation), static_cast<uint32_t>(slots.size()), slots.data(), outcomes, nullptr},
        ticket);
}

std::vector<SaEvent> EspEnclave::collect(Ticket& ticket, std::span<Outcome> outcomes) {
    const uint64_t receipt = crew_->wait(ticket);
    return conclude(status_of(receipt), worker_of(receipt), outcomes);
}

std::vector<SaEvent> EspEnclave::conclude(Status status, unsigned worker, std::span<Outcome> outcomes) {
    if (status == Status::ok) return {};
    if (status != Status::events_waiting) {
        std::ranges::fill(outcomes, Outcome{0, Verdict::enclave_failed, false, 0});
        return {};
    }
    std::vector<SaEvent> events(limits::events);
    uint32_t count = 0;
    if (crew_) {  // its workers are inside, and hold their TCSs
        control_call<decltype(esp_take_events)>("esp_take_events", worker, events.data(), &count);
    } else {
        workers_call(worker, &Instance::take_events, worker, events.data(), &count);
    }
    events.resize(count);
    return events;
}

void EspEnclave::change(std::span<const SaId> removals, std::span<const ManualSa* const> additions,
                        bool rehearsal) {
    std::vector<ManualSaRequest> requests;
    requests.reserve(additions.size());
    for (const ManualSa* sa : additions) requests.push_back(sa->request());
    SaChange change{removals.data(), requests.data(), static_cast<uint32_t>(removals.size()),
                    static_cast<uint32_t>(requests.size()), rehearsal ? 1U : 0U};
    uint32_t culprit = Refusal::nobody;
    const Status status = control_call<decltype(esp_change_sas)>("esp_change_sas", &change, &culprit);
    require_ok(status, culprit);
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

Status EspEnclave::steer(Steer steer) {
    return control_call<decltype(esp_steer)>("esp_steer", &steer);
}

uint64_t EspEnclave::peak_heap() {
    uint64_t size = 0;
    require_ok(control_call<decltype(esp_peak_heap)>("esp_peak_heap", &size));
    return size;
}

}  // namespace egw::host
