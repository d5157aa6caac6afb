// The ways into EnclaveIKE. The host may call any of them, in any order, from many threads.
#include "common/control_call.hh"
#include "ike/engine.hh"

namespace egw::ike {
namespace {

FairSpinLock lock;
std::unique_ptr<State> state;

Status start(void* protection_out) {
    const Protection protection = platform::protection();
    require(state == nullptr, Status::wrong_state);
    require(write_host(protection_out, &protection), Status::bad_argument);
    crypto::start();
    state = std::make_unique<State>();
    return Status::ok;
}

Buffer provision(Bytes message) {
    require(state->policy == nullptr, Status::has_policy);
    return state->tenant.take(message, [](Bytes content) {
        state->policy = std::make_unique<Policy>(state->tenant.mandate(), decode<Provisions>(content));
    });
}

Buffer pair(Bytes message) {
    require(state->policy != nullptr, Status::no_policy);
    const channel::Mandate& mandate = state->tenant.mandate();
    return message.empty() ? state->esp.hello(mandate) : state->esp.prove(mandate, message);
}

Buffer call(Bytes message) {
    require(state->esp.connected(), Status::not_paired);
    return encode(serve(*state, decode<Call>(message)));
}

uint32_t message_call(const void* message, uint32_t size, size_t limit, void* reply_out, Buffer (*answer)(Bytes)) {
    return control_call(lock, [&] {
        require(state != nullptr, Status::wrong_state);
        return answer_message(message, size, limit, reply_out, answer);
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
    return ike::message_call(message, size, limits::call_size, reply_out, ike::pair);
}

uint32_t ike_call(void* message, uint32_t size, void* reply_out) {
    return ike::message_call(message, size, limits::call_size, reply_out, ike::call);
}

uint32_t ike_peak_heap(void* size_out) {
    return control_call(ike::lock, [&] { return write_peak_heap(size_out); });
}
