// The ways into EnclaveESP. The host may call any of them, in any order, from many threads.
#include "common/control_call.hh"
#include "common/ring_service.hh"
#include "esp/obedience.hh"
#include "esp/worker.hh"
#include "wire/esp_ecalls.hh"

namespace egw::esp {
namespace {

void become_endpoint(const channel::Mandate& mandate, Bytes provisions);
void apply(SaDatabase::Update update);

// Lock order: `control`, then workers in order, then a Turn, then one SA.
struct State {
    FairSpinLock control;  // held by every call that is not a worker's
    std::atomic<uint32_t> worker_count{0};
    std::unique_ptr<Worker> workers[limits::workers];
    SaDatabase database;
    RingService ring_service;

    // Trust rule 3: for life, it takes manual keys, or is a gateway's, or is an endpoint.
    bool took_manual_key = false;
    channel::Listener local_ike{Role::esp, Role::ike};
    channel::Tenancy tenancy{Role::endpoint, become_endpoint};
    std::optional<Obedience> obedience;  // from the start on
} state;

class AllWorkersOut {
public:
    AllWorkersOut() {
        for (uint32_t i = 0; i < state.worker_count; ++i) state.workers[i]->lock.lock();
    }
    ~AllWorkersOut() {
        for (uint32_t i = 0; i < state.worker_count; ++i) state.workers[i]->lock.unlock();
    }
};

template <typename Call>
uint32_t control_call(bool needs_start, Call call) {
    return egw::control_call(
        state.control, [&] { return needs_start == (state.worker_count != 0) ? call() : Status::wrong_state; });
}

template <typename Plain>
bool read_host_list(std::vector<Plain>& list, const void* host, uint32_t count, size_t limit) {
    if (count > limit) return false;
    list.resize(count);
    return read_host(list.data(), host, count);
}

Status start(uint64_t cpu_features, uint32_t workers, void* protection_out) {
    const Protection protection = platform::protection();
    if (workers == 0 || workers > limits::workers || !write_host(protection_out, &protection))
        return Status::bad_argument;
    crypto::start();
    platform::assume_cpu_features(cpu_features);
    for (uint32_t i = 0; i < workers; ++i) state.workers[i].reset(new Worker);
    state.obedience.emplace(state.tenancy, state.database, state.workers[0]->cipher(), apply);
    state.worker_count = workers;
    return Status::ok;
}

// With the worker's lock held.
Status serve_batch(Worker& worker, uint32_t operation, const void* host_slots, void* outcomes_out, uint32_t count,
                   Turn& turn) {
    Slot slots[limits::batch];
    Outcome outcomes[limits::batch];
    if (operation > static_cast<uint32_t>(Operation::encapsulate) || count > limits::batch ||
        !is_host_array<Outcome>(outcomes_out, count) || !read_host(slots, host_slots, count)) {
        return Status::bad_argument;
    }
    worker.process(static_cast<Operation>(operation), state.database, slots, outcomes, count, turn);
    if (!write_host(outcomes_out, outcomes, count)) return Status::bad_argument;
    return worker.has_events() ? Status::events_waiting : Status::ok;
}

template <typename Work>
Status as_worker(uint32_t number, Work work) {
    if (state.worker_count == 0) return Status::wrong_state;
    if (number >= state.worker_count) return Status::bad_argument;
    return work(*state.workers[number % limits::workers]);  // in bounds under speculation too
}

Status process(uint32_t operation, uint32_t number, const void* host_slots, void* outcomes_out, uint32_t count) {
    return as_worker(number, [&](Worker& worker) {
        const std::lock_guard<FairSpinLock> held(worker.lock);
        Turn any;
        return serve_batch(worker, operation, host_slots, outcomes_out, count, any);
    });
}

Status serve(uint32_t number, void* ring, uint64_t patience) {
    return as_worker(number, [&](Worker& worker) {
        return state.ring_service.run(ring, patience, number, worker.lock, [&](const RingCall& call, Turn& turn) {
            Turn alone;
            return serve_batch(worker, call.operation, call.slots, call.outcomes_out, call.count,
                               state.worker_count > 1 ? turn : alone);
        });
    });
}

Status take_events(uint32_t number, void* events_out, void* count_out) {
    return as_worker(number, [&](Worker& worker) {
        SaEvent events[limits::events];
        const std::lock_guard<FairSpinLock> held(worker.lock);
        const uint32_t count = worker.take_events(events);
        return write_host(events_out, events, count) && write_host(count_out, &count) ? Status::ok
                                                                                      : Status::bad_argument;
    });
}

Status read_manual_sa(const ManualSaRequest* host, SaDatabase::Owner& sa) {
    Secret<ManualSaRequest> request;
    Selectors local;
    Selectors remote;
    if (!read_host(&*request, host) ||
        !read_host_list(local, request->local_selectors, request->local_count, limits::selectors) ||
        !read_host_list(remote, request->remote_selectors, request->remote_count, limits::selectors) ||
        find_fault(request->parameters, local, remote) != nullptr) {
        return Status::bad_argument;
    }
    sa = std::make_unique<Sa>(request->parameters, std::move(local), std::move(remote));
    const CipherEngine& cipher = state.workers[0]->cipher();
    sa->fingerprint = cipher.fingerprint(sa->suite, request->keys);
    return cipher.expand(sa->parameters, request->keys, *sa->keys) ? Status::ok : Status::no_randomness;
}

Status change_sas(const void* host_change, uint32_t& culprit) {
    SaChange change{};
    std::vector<SaId> removals;
    if (!read_host(&change, host_change) ||
        !read_host_list(removals, change.removals, change.removal_count, 2 * limits::sas) ||
        !is_host_array<ManualSaRequest>(change.additions, change.addition_count)) {
        return Status::bad_argument;
    }
    if (change.addition_count > limits::sas) return Status::too_many_sas;
    if (change.addition_count != 0 && (state.local_ike.has_tenant() || state.tenancy.claimed()))
        return Status::has_tenant;

    // Keys are expanded while traffic still flows.
    std::vector<SaDatabase::Owner> additions(change.addition_count);
    for (culprit = 0; culprit < additions.size(); ++culprit) {
        const Status status = read_manual_sa(change.additions + culprit, additions[culprit]);
        if (status != Status::ok) return status;
    }
    const AllWorkersOut stopped;
    const Status status = state.database.change(removals, std::move(additions), change.rehearsal != 0, culprit);
    if (status == Status::ok && change.addition_count != 0 && change.rehearsal == 0) state.took_manual_key = true;
    return status;
}

void apply(SaDatabase::Update update) {
    const AllWorkersOut stopped;
    state.database.update(std::move(update));
}

Buffer listen(Bytes message) {
    require(!state.took_manual_key, Status::has_manual_keys);
    if (state.tenancy.claimed()) return state.obedience->listen_as_endpoint(message);
    return state.obedience->listen_at_gateway(state.local_ike, message);
}

Buffer provision(Bytes message) {
    require(!state.took_manual_key, Status::has_manual_keys);
    require(!state.local_ike.has_tenant(), Status::wrong_role);
    return state.tenancy.take(message);
}

void become_endpoint(const channel::Mandate& mandate, Bytes provisions) {
    state.obedience->become_endpoint(mandate, provisions);
}

Status steer(const void* host_steer) {
    Steer steer;
    if (!read_host(&steer, host_steer)) return Status::bad_argument;
    const AllWorkersOut stopped;
    return state.database.steer(steer);
}

Status report_sas(const void* first_id, SaReport* reports_out, uint32_t capacity, void* count_out) {
    SaId first;
    if (!read_host(&first, first_id) || !is_host_array<SaReport>(reports_out, capacity))
        return Status::bad_argument;
    uint32_t count = 0;
    const auto& sas = state.database.all();
    for (auto entry = sas.lower_bound(first); entry != sas.end() && count < capacity; ++entry) {
        Sa& sa = *entry->second;
        const uint32_t mtu = sa.path_mtu;
        SaReport report{sa.parameters,
                        {},
                        mtu,
                        static_cast<uint32_t>(sa.inner_mtu(mtu)),
                        sa.child,
                        sa.standby,
                        0,
                        sa.outbound_spi,
                        sa.fellowship != nullptr,
                        sa.drops};
        {
            const std::lock_guard<SpinLock> held(sa.lock);
            report.usage = sa.usage;
            report.rekey_due = sa.rekey_due();
        }
        if (!write_host(reports_out + count++, &report)) return Status::bad_argument;
    }
    return write_host(count_out, &count) ? Status::ok : Status::bad_argument;
}

Status set_path_mtu(const void* host_id, uint32_t mtu) {
    SaId id;
    if (!read_host(&id, host_id)) return Status::bad_argument;
    const auto found = state.database.all().find(id);
    if (found == state.database.all().end() || found->second->inbound()) return Status::no_such_sa;
    Sa& sa = *found->second;
    sa.path_mtu = std::min(std::max(mtu, min_mtu(sa.parameters.local.version)), sa.parameters.mtu);
    return Status::ok;
}

}  // namespace
}  // namespace egw::esp

using namespace egw;

uint32_t esp_start(uint64_t cpu_features, uint32_t workers, void* protection_out) {
    return esp::control_call(false, [&] { return esp::start(cpu_features, workers, protection_out); });
}

uint32_t esp_process(uint32_t operation, uint32_t worker, void* slots, void* outcomes_out, uint32_t count) {
    return static_cast<uint32_t>(esp::process(operation, worker, slots, outcomes_out, count));
}

uint32_t esp_serve(uint32_t worker, void* ring, uint64_t patience) {
    return static_cast<uint32_t>(esp::serve(worker, ring, patience));
}

uint32_t esp_change_sas(void* change, void* culprit_out) {
    return esp::control_call(true, [&] {
        uint32_t culprit = ~uint32_t{0};
        if (!write_host(culprit_out, &culprit)) return Status::bad_argument;
        const Status status = esp::change_sas(change, culprit);
        return write_host(culprit_out, &culprit) ? status : Status::bad_argument;
    });
}

uint32_t esp_report_sas(void* first_id, void* reports_out, uint32_t capacity, void* count_out) {
    return esp::control_call(
        true, [&] { return esp::report_sas(first_id, static_cast<SaReport*>(reports_out), capacity, count_out); });
}

uint32_t esp_set_path_mtu(void* id, uint32_t mtu) {
    return esp::control_call(true, [&] { return esp::set_path_mtu(id, mtu); });
}

uint32_t esp_listen(void* message, uint32_t size, void* reply_out) {
    return esp::control_call(
        true, [&] { return answer_message(message, size, limits::pairing_size, reply_out, esp::listen); });
}

uint32_t esp_provision(void* message, uint32_t size, void* reply_out) {
    return esp::control_call(
        true, [&] { return answer_message(message, size, limits::call_size, reply_out, esp::provision); });
}

uint32_t esp_steer(void* steer) {
    return esp::control_call(true, [&] { return esp::steer(steer); });
}

uint32_t esp_take_events(uint32_t worker, void* events_out, void* count_out) {
    return static_cast<uint32_t>(esp::take_events(worker, events_out, count_out));
}

uint32_t esp_peak_heap(void* size_out) {
    return esp::control_call(true, [&] { return write_peak_heap(size_out); });
}
