// The ways into a function's enclave. The host may call any of them, in any order, from many threads.
#include "common/control_call.hh"
#include "common/ring_service.hh"
#include "function/batch.hh"
#include "function/migration.hh"
#include "function/reports.hh"

namespace egw::function {
namespace {

void apply_provisions(const channel::VerifiedManifest& manifest, Bytes provisions);

FairSpinLock lock;  // held by every call, and by the worker for each batch

struct {
    RingService ring_service;
    std::unique_ptr<Instance> instance;
    channel::Provisioning provisioning{Role::function, apply_provisions};
    channel::Responder gateway{Role::function, Role::ike};
    MigrationSource migration_source;
    MigrationTarget migration_target;
} state;

Status liveness() {
    if (state.migration_source.retired()) return Status::retired;
    return state.instance == nullptr || state.migration_target.under_way() ? Status::wrong_state : Status::ok;
}

Instance& live() {
    require(liveness() == Status::ok, liveness());
    return *state.instance;
}

Instance& changing() {
    ++live().changes;
    return *state.instance;
}

Buffer start(Bytes message) {
    require(state.instance == nullptr && !state.migration_source.retired(), Status::wrong_state);
    const auto setup = decode<Setup>(message);
    crypto::start();
    platform::assume_cpu_features(setup.cpu_features);
    start_gcm();
    state.instance = std::make_unique<Instance>(setup);
    return encode(platform::protection());
}

Status process(const void* host_request) {
    return liveness() != Status::ok ? liveness() : serve_batch(*state.instance, host_request);
}

Buffer load(Bytes message) {
    Reader reader(message);
    const auto dry_run = reader.get<std::optional<uint16_t>>();
    require(same(reader.take(rule_set_label.size()), text_bytes(rule_set_label)), Status::bad_rules);
    require(reader.get<uint16_t>() == rule_set_format, Status::bad_version);
    changing().load(decode<RuleSet>(reader.rest()), dry_run);
    return {};
}

void apply_provisions(const channel::VerifiedManifest& manifest, Bytes provisions) {
    state.instance->provision(manifest, decode<Provisions>(provisions));
}

// It seals nothing to disk: its rules come signed, and MACsec's keys must never come twice.
Buffer provision(Bytes message) {
    require(changing().state.mode != Mode::stage && message_type(message) != MessageType::restore,
            Status::wrong_role);
    Reader request(message);
    auto step = request.get<MessageType>();
    if (step == MessageType::with_target) request.get<Report>(), step = request.get<MessageType>();

    // The channel pins whoever proves a hello, so one whose rules would be refused must get no further.
    if (step == MessageType::hello && request.get<uint16_t>() == channel_version) {
        const auto claims = request.get<Claims>();
        state.instance->check_owner(claims.tenant, claims.gateway);
    }
    return state.provisioning.process_message(message);
}

Buffer process_channel_message(Bytes message) {
    require(changing().state.mode != Mode::alone, Status::wrong_role);
    state.gateway.set_enclave_id(live().state.random_id);  // which stays through an upgrade
    if (message_type(message) == MessageType::hello) return state.gateway.answer(message);
    if (message_type(message) == MessageType::proof) {
        state.gateway.check_proof(message);
    } else if (const std::optional<SecretBytes> content = state.gateway.decrypt(message)) {
        state.instance->join_chain(state.gateway.manifest(), decode<StageSaUpdate>(*content));
    }
    return {};
}

Buffer query(Bytes message) {
    return answer(live(), decode<Query>(message));
}

Buffer add_keys(Bytes message) {
    changing().function->add_keys(message);
    return {};
}

Buffer export_state(Bytes message) {
    Buffer reply = state.migration_source.take(live(), message);
    if (state.migration_source.retired()) state.instance = nullptr;
    return reply;
}

Buffer import_state(Bytes message) {
    require(state.instance != nullptr, Status::wrong_state);
    return state.migration_target.take(*state.instance, message);
}

uint32_t message_call(const void* message, uint32_t size, size_t limit, void* reply_out, Buffer (*serve)(Bytes)) {
    return control_call(lock, [&] { return answer_message(message, size, limit, reply_out, serve); });
}

}  // namespace
}  // namespace egw::function

using namespace egw;

uint32_t function_start(void* message, uint32_t size, void* reply_out) {
    return function::message_call(message, size, limits::call_size, reply_out, function::start);
}

uint32_t function_process(void* batch_request) {
    const std::lock_guard<FairSpinLock> held(function::lock);
    return static_cast<uint32_t>(function::process(batch_request));
}

uint32_t function_serve(void* ring, uint64_t max_idle_polls) {
    const auto serve = [](const RingCall& call, BatchOrder& /*order*/) { return function::process(call.slots); };
    return static_cast<uint32_t>(function::state.ring_service.run(ring, max_idle_polls, 0, function::lock, serve));
}

uint32_t function_set_outputs(uint32_t outputs) {
    return control_call(function::lock, [&] {
        require(outputs <= limits::function_ports, Status::bad_argument);
        function::changing().context.setup.outputs = outputs;
        return Status::ok;
    });
}

uint32_t function_load(void* message, uint32_t size, void* reply_out) {
    return function::message_call(message, size, limits::rule_set_size, reply_out, function::load);
}

uint32_t function_provision(void* message, uint32_t size, void* reply_out) {
    return function::message_call(message, size, limits::rule_set_size, reply_out, function::provision);
}

uint32_t function_channel_message(void* message, uint32_t size, void* reply_out) {
    return function::message_call(message, size, limits::call_size, reply_out, function::process_channel_message);
}

uint32_t function_query(void* message, uint32_t size, void* reply_out) {
    return function::message_call(message, size, limits::call_size, reply_out, function::query);
}

uint32_t function_add_keys(void* message, uint32_t size, void* reply_out) {
    return function::message_call(message, size, limits::call_size, reply_out, function::add_keys);
}

uint32_t function_export_state(void* message, uint32_t size, void* reply_out) {
    return function::message_call(message, size, limits::call_size, reply_out, function::export_state);
}

uint32_t function_import_state(void* message, uint32_t size, void* reply_out) {
    return function::message_call(message, size, limits::call_size, reply_out, function::import_state);
}

uint32_t function_peak_heap(void* size_out) {
    return control_call(function::lock, [&] { return write_peak_heap(size_out); });
}
