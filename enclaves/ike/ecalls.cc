// The ways into EnclaveIKE. The host may call any of them, in any order, from many threads.
#include "common/control_call.hh"
#include "ike/chains.hh"
#include "ike/clients.hh"
#include "ike/endpoints.hh"
#include "ike/engine.hh"
#include "ike/update.hh"

namespace egw::ike {
namespace {

FairSpinLock lock;
std::unique_ptr<State> state;

Status start(void* protection_out) {
    const Protection protection = platform::protection();
    require(state == nullptr, Status::wrong_state);
    require(write_host(protection_out, &protection), Status::bad_argument);
    crypto::start();
    state = std::make_unique<State>(
        [](const channel::Mandate& mandate, Bytes provisions) { update_policy(*state, mandate, provisions); },
        [](const channel::Mandate& mandate, Bytes provisions) { check_policy(*state, mandate, provisions); });
    return Status::ok;
}

Buffer provision(Bytes message) {
    return state->tenancy.take(message);
}

Buffer pair(Bytes message) {
    require(state->policy != nullptr, Status::no_policy);
    const channel::Mandate& mandate = state->tenancy.mandate();
    if (message.empty()) return state->esp.hello(mandate);
    const auto orders =
        encode<SecretBytes>(Orders{{}, call_roll(*state)}, Particulars{0, {}, {}, state->policy->entries()});
    Pairing pairing{state->esp.prove(mandate, message), {}};
    try {
        pairing.roll = state->esp.seal(orders);
    } catch (...) {  // no other record may be the first
        state->esp.abandon();
        throw;
    }
    return encode(pairing);
}

Buffer call(Bytes message) {
    require(state->esp.connected(), Status::not_paired);
    return encode(serve(*state, decode<Call>(message)));
}

Buffer link(Bytes message) {
    require(state->esp.connected(), Status::not_paired);
    return encode(endpoints::serve(*state, decode<LinkCall>(message)));
}

Buffer chain(Bytes message) {
    require(state->esp.connected(), Status::not_paired);
    return encode(chains::serve(*state, decode<ChainCall>(message)));
}

Buffer client(Bytes message) {
    require(state->esp.connected(), Status::not_paired);
    return encode(clients::serve(*state, decode<ClientCall>(message)));
}

uint32_t message_call(const void* message, uint32_t size, size_t limit, void* reply_out, Buffer (*answer)(Bytes),
                      size_t reply_size = limits::call_size) {
    return control_call(lock, [&] {
        require(state != nullptr, Status::wrong_state);
        return answer_message(message, size, limit, reply_out, answer, reply_size);
    });
}

}  // namespace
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

uint32_t ike_call(void* message, uint32_t size, void* reply_out) {
    return ike::message_call(message, size, limits::call_size, reply_out, ike::call);
}

uint32_t ike_link(void* message, uint32_t size, void* reply_out) {
    return ike::message_call(message, size, limits::call_size, reply_out, ike::link);
}

uint32_t ike_chain(void* message, uint32_t size, void* reply_out) {
    return ike::message_call(message, size, limits::call_size, reply_out, ike::chain);
}

uint32_t ike_client(void* message, uint32_t size, void* reply_out) {
    return ike::message_call(message, size, limits::call_size, reply_out, ike::client);
}

uint32_t ike_peak_heap(void* size_out) {
    return control_call(ike::lock, [&] { return write_peak_heap(size_out); });
}
