// The ECalls of EnclaveESP's core. The host may call any of them, in any order, from many threads.
#include "common/control_call.hh"
#include "esp/state.hh"
#include "wire/esp_ecalls.hh"

namespace egw::esp {
namespace {

State state;

void apply(SaDatabase::Update update) {
    state.database.update(std::move(update), [] { return WorkersPaused(state); });
}

Status start(uint64_t cpu_features, uint32_t workers, void* protection_out) {
    const Protection protection = platform::protection();
    if (state.worker_count != 0) return Status::wrong_state;
    if (workers == 0 || workers > limits::workers || !write_host(protection_out, &protection))
        return Status::bad_argument;
    crypto::start();
    platform::assume_cpu_features(cpu_features);
    for (uint32_t i = 0; i < workers; ++i) state.workers[i].reset(new Worker(workers > 1));
    state.installer =
        std::make_unique<SaInstaller>(state.database, state.workers[0]->cipher(), apply, make_sa_extension);
    state.sources = make_sa_sources(state);
    state.worker_count = workers;
    return Status::ok;
}

// With the worker's lock held.
Status serve_batch(Worker& worker, const RingCall& call, BatchOrder& order) {
    const uint32_t count = call.count;
    Slot slots[limits::batch];
    Outcome outcomes[limits::batch];
    if (call.operation > static_cast<uint32_t>(Operation::encapsulate) || count > limits::batch ||
        !is_host_array<Outcome>(call.outcomes_out, count) || !read_host(slots, call.slots, count)) {
        return Status::bad_argument;
    }
    if (count != 0)
        worker.process(static_cast<Operation>(call.operation), call.interface_id, state.database, slots, outcomes,
                       count, order);
    if (!write_host(call.outcomes_out, outcomes, count)) return Status::bad_argument;
    return worker.has_events() ? Status::events_waiting : Status::ok;
}

template <typename Work>
Status as_worker(uint32_t number, Work work) {
    if (state.worker_count == 0) return Status::wrong_state;
    if (number >= state.worker_count) return Status::bad_argument;
    return work(*state.workers[number % limits::workers]);  // in bounds under speculation too
}

Status process(uint32_t number, const RingCall& call, void* numbered) {
    if (numbered != nullptr && !is_host_word(numbered)) return Status::bad_argument;
    return as_worker(number, [&](Worker& worker) {
        const std::lock_guard<FairSpinLock> held(worker.lock);
        BatchOrder order(numbered);
        return serve_batch(worker, call, order);
    });
}

Status serve(uint32_t number, void* ring, uint64_t max_idle_polls) {
    return as_worker(number, [&](Worker& worker) {
        return state.ring_service.run(ring, max_idle_polls, number, worker.lock,
                                      [&](const RingCall& call, BatchOrder& order) {
                                          BatchOrder alone;
                                          return serve_batch(worker, call, state.worker_count > 1 ? order : alone);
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

Buffer process_channel_message(Bytes message) {
    if (SaSource* source = state.source_in_use()) return source->process_channel_message(message);
    channel::Responder& ike = state.local_ike;
    if (message_type(message) == MessageType::hello) {
        require(from_this_machine(message), Status::no_policy);
        return ike.answer(message);
    }
    if (message_type(message) == MessageType::proof) {
        ike.check_proof(message);
        return ike.records().encrypt(MessageType::reply, encode(ike.last_received()));
    }
    const std::optional<SecretBytes> content = ike.decrypt(message);
    std::optional<Digest> nonce;
    try {
        if (content) nonce = state.installer->install(*content).nonce;
    } catch (...) {  // the first record has the keep list, and no later one may pass it
        if (ike.last_received() == 1) ike.records() = {};
        throw;
    }
    return nonce ? ike.records().encrypt(MessageType::reply, encode(state.installer->status(*nonce))) : Buffer();
}

Status control_sa(const void* host_command) {
    SaCommand command;
    if (!read_host(&command, host_command)) return Status::bad_argument;
    const WorkersPaused paused(state);
    return state.database.control_sa(command);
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
                        sa.extension != nullptr ? sa.extension->type : 0,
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

uint32_t started_call(const std::function<Status(State&)>& work) {
    return control_call(state.control, [&] { return state.worker_count != 0 ? work(state) : Status::wrong_state; });
}

}  // namespace egw::esp

using namespace egw;

uint32_t esp_start(uint64_t cpu_features, uint32_t workers, void* protection_out) {
    return control_call(esp::state.control, [&] { return esp::start(cpu_features, workers, protection_out); });
}

uint32_t esp_process(uint32_t operation, uint32_t worker, void* slots, void* outcomes_out, uint32_t count,
                     uint32_t interface_id, void* numbered) {
    return static_cast<uint32_t>(
        esp::process(worker, {operation, count, slots, outcomes_out, nullptr, interface_id}, numbered));
}

uint32_t esp_serve(uint32_t worker, void* ring, uint64_t max_idle_polls) {
    return static_cast<uint32_t>(esp::serve(worker, ring, max_idle_polls));
}

uint32_t esp_report_sas(void* first_id, void* reports_out, uint32_t capacity, void* count_out) {
    return esp::started_call([&](esp::State&) {
        return esp::report_sas(first_id, static_cast<SaReport*>(reports_out), capacity, count_out);
    });
}

uint32_t esp_set_path_mtu(void* id, uint32_t mtu) {
    return esp::started_call([&](esp::State&) { return esp::set_path_mtu(id, mtu); });
}

uint32_t esp_channel_message(void* message, uint32_t size, void* reply_out) {
    return esp::started_call([&](esp::State&) {
        return answer_message(message, size, limits::pairing_size, reply_out, esp::process_channel_message);
    });
}

uint32_t esp_control_sa(void* command) {
    return esp::started_call([&](esp::State&) { return esp::control_sa(command); });
}

uint32_t esp_take_events(uint32_t worker, void* events_out, void* count_out) {
    return static_cast<uint32_t>(esp::take_events(worker, events_out, count_out));
}

uint32_t esp_peak_heap(void* size_out) {
    return esp::started_call([&](esp::State&) { return write_peak_heap(size_out); });
}
