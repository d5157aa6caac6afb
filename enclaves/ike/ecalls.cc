// The ECalls of EnclaveIKE's core. The host may call any of them, in any order, from many threads.
#include "common/control_call.hh"
#include "ike/engine.hh"
#include "ike/policy_update.hh"
#include "ike/status.hh"

namespace egw::ike {
namespace {

FairSpinLock lock;
std::unique_ptr<State> state;

Status start(void* protection_out) {
    const Protection protection = platform::protection();
    require(state == nullptr, Status::wrong_state);
    require(write_host(protection_out, &protection), Status::bad_argument);
    crypto::start();
    auto made = std::make_unique<State>([](const channel::VerifiedManifest& manifest,
                                           Bytes provisions) { update_policy(*state, manifest, provisions); },
                                        [](const channel::VerifiedManifest& manifest, Bytes provisions) {
                                            check_policy(*state, manifest, provisions);
                                        });
    made->features = make_features(*made);
    state = std::move(made);
    return Status::ok;
}

Buffer provision(Bytes message) {
    return state->provisioning.process_message(message);
}

Buffer pair(Bytes message) {
    require(state->policy != nullptr, Status::no_policy);
    const channel::VerifiedManifest& manifest = state->provisioning.manifest();
    if (message.empty()) return state->esp.hello(manifest);
    const auto sa_update =
        encode<SecretBytes>(SaUpdate{{}, make_keep_list(*state)}, SaUpdateTrailer{0, {}, state->policy->entries()});
    Pairing pairing{state->esp.prove(manifest, message), {}};
    const EnclaveId last = std::exchange(state->last_esp, state->esp.enclave_id());
    if (last != 0 && last != state->last_esp) ++state->esp_replacements;
    try {
        pairing.keep_list = state->esp.encrypt(sa_update);
    } catch (...) {  // no other record may be the first
        state->esp.abandon();
        throw;
    }
    return encode(pairing);
}

template <typename Serve>
uint32_t message_call(const void* message, uint32_t size, size_t limit, void* reply_out, Serve serve,
                      size_t reply_size = limits::call_size) {
    return control_call(lock, [&] {
        require(state != nullptr, Status::wrong_state);
        return answer_message(message, size, limit, reply_out, serve, reply_size);
    });
}

}  // namespace

uint32_t paired_call(const void* message, uint32_t size, void* reply_out, Buffer (*serve)(State&, Bytes)) {
    return message_call(message, size, limits::call_size, reply_out, [&](Bytes copy) {
        require(state->esp.connected(), Status::not_paired);
        return serve(*state, copy);
    });
}

}  // namespace egw::ike

using namespace egw;

uint32_t ike_start(void* protection_out) {
    return control_call(ike::lock, [&] { return ike::start(protection_out); });
}

uint32_t ike_provision(void* message, uint32_t size, void* reply_out) {
    return ike::message_call(message, size, limits::provisions_size, reply_out, ike::provision);
}

uint32_t ike_pair(void* message, uint32_t size, void* reply_out) {
    return ike::message_call(message, size, limits::call_size, reply_out, ike::pair, limits::pairing_size);
}

uint32_t ike_status(void* message, uint32_t size, void* reply_out) {
    const auto serve = [](Bytes call) { return ike::serve_status(*ike::state, decode<ike::StatusCall>(call)); };
    return ike::message_call(message, size, limits::call_size, reply_out, serve, limits::pairing_size);
}

uint32_t ike_call(void* message, uint32_t size, void* reply_out) {
    return ike::paired_call(message, size, reply_out, [](ike::State& state, Bytes call) {
        return encode(ike::serve(state, decode<ike::Call>(call)));
    });
}

uint32_t ike_peak_heap(void* size_out) {
    return control_call(ike::lock, [&] { return write_peak_heap(size_out); });
}
