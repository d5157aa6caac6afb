#include "host/esp_enclave.hh"

#include <intel-ipsec-mb.h>

#include <algorithm>

namespace egw::host {

EspEnclave::EspEnclave(EnclaveOptions options, unsigned workers)
    : enclave_("esp", std::move(options)),
      process_(enclave_.find<decltype(esp_process)>("esp_process")),
      take_events_(enclave_.find<decltype(esp_take_events)>("esp_take_events")),
      batch_calls_(workers) {
    if (workers > limits::workers) {
        throw std::runtime_error("an enclave serves at most " + std::to_string(limits::workers) +
                                 " threads, and the router has " + std::to_string(workers));
    }
    require_ok(control_call<decltype(esp_start)>("esp_start", imb_get_feature_flags(), workers, &protection_));
    enclave_.check(protection_);
}

uint64_t EspEnclave::ecalls() const {
    uint64_t total = control_calls_;
    for (const CallCount& calls : batch_calls_) total += calls.value;
    return total;
}

std::vector<SaEvent> EspEnclave::process(Operation operation, unsigned worker, std::span<Slot> slots,
                                         Outcome* outcomes) {
    if (worker >= batch_calls_.size()) worker %= batch_calls_.size();
    batch_calls_[worker].value.fetch_add(1, std::memory_order_relaxed);
    const Status status =
        enclave_.call(process_, static_cast<uint32_t>(operation), worker, slots.data(), outcomes, slots.size());
    if (status == Status::events_waiting) return take_events(worker);
    if (status != Status::ok) std::fill_n(outcomes, slots.size(), Outcome{0, Verdict::enclave_failed, 0});
    return {};
}

std::vector<SaEvent> EspEnclave::take_events(unsigned worker) {
    std::vector<SaEvent> events(limits::events);
    uint32_t count = 0;
    batch_calls_[worker].value.fetch_add(1, std::memory_order_relaxed);
    enclave_.call(take_events_, worker, events.data(), &count);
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

Buffer EspEnclave::listen(Bytes message) {
    const std::lock_guard held(control_);
    ++control_calls_;
    return enclave_.exchange("esp_listen", message);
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
