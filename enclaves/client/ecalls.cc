// The ways into a client's or a program's enclave. The host may call any of them, in any order, from many threads.
#include "client/chain.hh"
#include "client/inside.hh"
#include "client/session.hh"
#include "common/control_call.hh"
#include "esp/obedience.hh"

namespace egw::client {
namespace {

void take_provisions(const channel::Mandate& mandate, Bytes provisions);
void change_sas(esp::SaDatabase::Update update);

// Trust rule 3: for life, it is an endpoint or a client.
struct State {
    explicit State(Setup setup)
        : endpoint(setup.endpoint),
          grounds{std::move(setup.arguments)},
          tenancy(endpoint ? Role::endpoint : Role::client, take_provisions) {}

    void attach() {
        if (const std::optional<Attachment> attachment = grounds.paths.attachment()) inside->attach(*attachment);
    }

    const bool endpoint;
    Grounds grounds;
    std::unique_ptr<Inside> inside = make_inside(grounds);
    channel::Tenancy tenancy;
    esp::Obedience obedience{tenancy, grounds.paths.tunnel, grounds.paths.cipher(), change_sas};
    Sessions sessions{tenancy, grounds.paths};
    std::optional<Chain> chain;  // once it is admitted
    Buffer arrival = Buffer(limits::packet_size + limits::esp_growth);
};

FairSpinLock lock;
std::unique_ptr<State> state;

State& started() {
    if (state == nullptr) throw Refused{Status::wrong_state};
    return *state;
}

Buffer start(Bytes message) {
    require(state == nullptr, Status::wrong_state);
    auto setup = decode<Setup>(message);
    crypto::start();
    platform::assume_cpu_features(setup.cpu_features);
    auto made = std::make_unique<State>(std::move(setup));
    state = std::move(made);
    return encode(platform::protection());
}

// A client is admitted once, or the version of one application's configuration could pass for another's.
void take_provisions(const channel::Mandate& mandate, Bytes provisions) {
    if (state->endpoint) {
        state->obedience.become_endpoint(mandate, provisions);
    } else {
        require(!state->chain, Status::admitted_before);
        state->chain.emplace(mandate.tenant, decode<Admission>(provisions), state->grounds.paths);
    }
    state->grounds.tenant = mandate.tenant;
}

void change_sas(esp::SaDatabase::Update update) {
    state->grounds.paths.tunnel.update(std::move(update));
    state->attach();
}

Buffer provision(Bytes message) {
    return started().tenancy.take(message);
}

Buffer listen(Bytes message) {
    require(started().endpoint, Status::wrong_role);
    return state->obedience.listen_as_endpoint(message);
}

void serve(const Call& call, Sessions& sessions, Chain& chain, Reply& reply) {
    switch (call.intent) {
        case Intent::call:
            return reply.messages.push_back(sessions.call());
        case Intent::hear_call:
            return sessions.hear_call(call.data, chain.version(), reply);
        case Intent::hear:
            reply.notice = sessions.hear(call.data);
            return;
        case Intent::plead:
        case Intent::leave:
            return reply.messages.push_back(sessions.plead(chain.version(), call.intent == Intent::leave));
        case Intent::configure:
            return chain.configure(decode<Configuration>(call.data));
        case Intent::call_stage:
            return reply.messages.push_back(chain.call_stage());
        case Intent::prove_stage:
            return reply.messages.push_back(chain.prove_stage(call.data));
        case Intent::lay:
            reply.messages = chain.lay();
            return;
    }
    throw Refused{Status::bad_argument};
}

Buffer call(Bytes message) {
    require(!started().endpoint, Status::wrong_role);
    if (!state->chain) throw Refused{Status::no_policy};
    Reply reply;
    serve(decode<Call>(message), state->sessions, *state->chain, reply);
    if (reply.notice) state->attach();
    reply.mtu = state->grounds.paths.attachment().value_or(Attachment()).mtu;
    reply.version = state->chain->version();
    return encode(reply);
}

bool take_packet(const Slot& slot, bool plain) {
    const MutableBytes room(state->arrival);
    if (slot.size < ipv4_header_size || slot.size > limits::packet_size ||
        !read_host(room.data(), slot.data, slot.size)) {
        return false;
    }
    if (plain) return state->inside->take_from_host(room.first(slot.size));
    const std::optional<Bytes> packet = state->grounds.paths.receive(room, slot.size);
    if (packet && !packet->empty()) state->inside->deliver(*packet);
    return packet.has_value();
}

Status process(const void* host_errand) {
    Grounds& grounds = started().grounds;
    Errand errand;
    Slot slots[limits::batch];
    require(read_host(&errand, host_errand) && errand.count <= limits::batch &&
                is_host_array<uint8_t>(errand.cargo_out, cargo_size) &&
                is_host_array<Result>(errand.result_out, 1) && read_host(slots, errand.slots, errand.count),
            Status::bad_argument);

    Result result;
    grounds.now = std::max(grounds.now, errand.time);
    for (size_t i = 0; i < errand.count; ++i) result.refused += take_packet(slots[i], errand.plain != 0) ? 0 : 1;
    if (!grounds.outbox.backlogged()) state->inside->turn(result);
    if (grounds.outbox.backlogged()) result = {0, 0, still_running, result.refused};

    const Bytes page = grounds.outbox.first_page();
    result.size = page.size();
    const bool written = write_host(errand.cargo_out, page.data(), page.size());
    grounds.outbox.turn_page();
    return written && write_host(errand.result_out, &result) ? Status::ok : Status::bad_argument;
}

uint32_t message_call(const void* message, uint32_t size, void* reply_out, Buffer (*answer)(Bytes)) {
    return control_call(lock, [&] { return answer_message(message, size, limits::call_size, reply_out, answer); });
}

}  // namespace
}  // namespace egw::client

using namespace egw;

uint32_t client_start(void* message, uint32_t size, void* reply_out) {
    return client::message_call(message, size, reply_out, client::start);
}

uint32_t client_provision(void* message, uint32_t size, void* reply_out) {
    return client::message_call(message, size, reply_out, client::provision);
}

uint32_t client_listen(void* message, uint32_t size, void* reply_out) {
    return client::message_call(message, size, reply_out, client::listen);
}

uint32_t client_call(void* message, uint32_t size, void* reply_out) {
    return client::message_call(message, size, reply_out, client::call);
}

uint32_t client_process(void* errand) {
    return control_call(client::lock, [&] { return client::process(errand); });
}
