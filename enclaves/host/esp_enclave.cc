#include "host/esp_enclave.hh"

#include <intel-ipsec-mb.h>

#include <algorithm>

namespace egw::host {
namespace {

std::string explain(Status status) {
    switch (status) {
        case Status::unsupported_cpu:
            return "the crypto library needs a CPU with AES-NI, PCLMULQDQ and SSE4.2";
        case Status::no_randomness:
            return "the enclave could get no random numbers";
        case Status::out_of_memory:
            return "the enclave is out of memory; start it with a higher CAPACITY";
        case Status::too_many_sas:
            return "an enclave holds at most " + std::to_string(limits::sas) + " SAs";
        case Status::too_many_keys:
            return "an enclave takes at most " + std::to_string(limits::remembered_keys) +
                   " manual keys in its life";
        case Status::duplicate_sa:
            return "SPI: expected a new one, but an SA with this SPI and direction exists";
        case Status::second_sender:
            return "KEY: expected a key of its own, but another SA has used this one, and two senders repeat "
                   "nonces";
        case Status::enclave_failed:
            return "the enclave is lost; restart the router";
        default:
            return "the enclave refused the call, with status " + std::to_string(static_cast<uint32_t>(status));
    }
}

void require_ok(Status status, size_t culprit = Refusal::nobody) {
    if (status != Status::ok) throw Refusal(status, culprit);
}

bool fits(Backend backend, Protection protection) {
    if (backend == Backend::sgx)
        return protection == Protection::hardware || protection == Protection::debug_hardware;
    return protection == (backend == Backend::soft ? Protection::none : Protection::simulated);
}

}  // namespace

Refusal::Refusal(Status status, size_t culprit)
    : std::runtime_error(explain(status)), status(status), culprit(culprit) {}

EspEnclave::EspEnclave(EnclaveOptions options, unsigned workers)
    : enclave_("esp", std::move(options)),
      process_(enclave_.find<decltype(esp_process)>("esp_process")),
      batch_calls_(workers) {
    if (workers > limits::workers) {
        throw std::runtime_error("an enclave serves at most " + std::to_string(limits::workers) +
                                 " threads, and the router has " + std::to_string(workers));
    }
    require_ok(control_call<decltype(esp_start)>("esp_start", imb_get_feature_flags(), workers, &protection_));
    if (!fits(enclave_.options().backend, protection_)) {
        throw std::runtime_error(std::string("the image is not for backend ") +
                                 name_of(enclave_.options().backend) + ": " + describe(protection_));
    }
}

uint64_t EspEnclave::ecalls() const {
    uint64_t total = control_calls_;
    for (const CallCount& calls : batch_calls_) total += calls.value;
    return total;
}

void EspEnclave::process(Operation operation, unsigned worker, std::span<Slot> slots, Outcome* outcomes) {
    if (worker >= batch_calls_.size()) worker %= batch_calls_.size();
    batch_calls_[worker].value.fetch_add(1, std::memory_order_relaxed);
    if (enclave_.call(process_, static_cast<uint32_t>(operation), worker, slots.data(), outcomes, slots.size()) !=
        Status::ok) {
        std::fill_n(outcomes, slots.size(), Outcome{0, Verdict::enclave_failed, 0});
    }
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

}  // namespace egw::host
