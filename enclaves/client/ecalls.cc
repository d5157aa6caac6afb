// The ways into a client's or a program's enclave. The host may call any of them, in any order, from many threads.
#include "client/chain.hh"
#include "client/plaintext_end.hh"
#include "client/session.hh"
#include "common/control_call.hh"
#include "features/endpoints/gateway_channel.hh"

namespace egw::client {
namespace {

void take_provisions(const channel::VerifiedManifest& manifest, Bytes provisions);
void change_sas(esp::SaDatabase::Update update);

// Trust rule 3: for life, it is an endpoint or a client.
struct State {
    explicit State(Setup setup)
        : endpoint(setup.endpoint),
          runtime{std::move(setup.arguments)},
          provisioning(endpoint ? Role::endpoint : Role::client, take_provisions) {}

    void configure_interface() {
        if (const std::optional<InterfaceConfig> interface_config = runtime.data_path.interface_config())
            plaintext_end->configure_interface(*interface_config);
    }

    const bool endpoint;
    Runtime runtime;
    std::unique_ptr<PlaintextEnd> plaintext_end = make_plaintext_end(runtime);
    channel::Provisioning provisioning;
    esp::SaInstaller installer{runtime.data_path.tunnel, runtime.data_path.cipher(), change_sas};
    esp::endpoints::GatewayChannel gateway_channel{provisioning, installer};  // for an endpoint
    Sessions sessions{provisioning, runtime.data_path};
    std::unique_ptr<Chain> chain;  // once it is admitted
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

// Once it has been provisioned, its program may have started with the arguments that it has.
void check_policy(const PublicKey& tenant, const Arguments& fixed) {
    state->plaintext_end->check_policy(tenant, fixed);
    const std::vector<std::string>& present = state->runtime.arguments;
    require(!fixed || *fixed == present || (present.empty() && !state->provisioning.provisioned()),
            Status::wrong_arguments);
}

// A client is admitted once, or the version of one application's configuration could pass for another's.
void take_provisions(const channel::VerifiedManifest& manifest, Bytes provisions) {
    Arguments fixed;
    if (state->endpoint) {
        if (!provisions.empty()) fixed = decode<std::vector<std::string>>(provisions);
        check_policy(manifest.tenant, fixed);
        state->gateway_channel.on_provisioned(manifest);
    } else {
        require(!state->chain, Status::admitted_before);
        auto admission = decode<Admission>(provisions);
        check_policy(manifest.tenant, fixed = admission.arguments);
        state->sessions.least_policy = admission.least_policy;
        state->chain = std::make_unique<Chain>(manifest.tenant, std::move(admission), state->runtime.data_path);
    }
    state->runtime.tenant = manifest.tenant;
    state->runtime.arguments_from_policy = fixed.has_value();
    if (fixed) state->runtime.arguments = std::move(*fixed);
}

void change_sas(esp::SaDatabase::Update update) {
    state->runtime.data_path.tunnel.update(std::move(update));
    state->configure_interface();
}

Buffer provision(Bytes message) {
    return started().provisioning.process_message(message);
}

Buffer process_channel_message(Bytes message) {
    require(started().endpoint, Status::wrong_role);
    return state->gateway_channel.process_channel_message(message);
}

void serve(const Call& call, Sessions& sessions, Chain& chain, Reply& reply) {
    switch (call.intent) {
        case Intent::connect:
            return reply.messages.push_back(sessions.connect());
        case Intent::receive_handshake:
            return sessions.receive_handshake(call.data, chain.version(), reply);
        case Intent::receive:
            reply.lease_reply = sessions.receive(call.data);
            return;
        case Intent::keepalive:
        case Intent::leave:
            return reply.messages.push_back(sessions.keepalive(chain.version(), call.intent == Intent::leave));
        case Intent::configure:
            return chain.configure(decode<Configuration>(call.data));
        case Intent::connect_stage:
            return reply.messages.push_back(chain.connect_stage());
        case Intent::prove_stage:
            return reply.messages.push_back(chain.prove_stage(call.data));
        case Intent::activate_chain:
            reply.messages = chain.activate();
            return;
    }
    throw Refused{Status::bad_argument};
}

Buffer call(Bytes message) {
    require(!started().endpoint, Status::wrong_role);
    if (!state->chain) throw Refused{Status::no_policy};
    Reply reply;
    serve(decode<Call>(message), state->sessions, *state->chain, reply);
    if (reply.lease_reply) state->configure_interface();
    reply.mtu = state->runtime.data_path.interface_config().value_or(InterfaceConfig()).mtu;
    reply.version = state->chain->version();
    return encode(reply);
}

bool take_packet(const Slot& slot, bool plain) {
    const MutableBytes room(state->arrival);
    if (slot.size < ipv4_header_size || slot.size > limits::packet_size ||
        !read_host(room.data(), slot.data, slot.size)) {
        return false;
    }
    if (plain) return state->plaintext_end->take_from_host(room.first(slot.size));
    const std::optional<Bytes> packet = state->runtime.data_path.receive(room, slot.size);
    if (packet && !packet->empty()) state->plaintext_end->deliver(*packet);
    return packet.has_value();
}

Status process(const void* host_request) {
    Runtime& runtime = started().runtime;
    BatchRequest batch_request;
    Slot slots[limits::batch];
    require(read_host(&batch_request, host_request) && batch_request.count <= limits::batch &&
                is_host_array<uint8_t>(batch_request.items_out, output_size) &&
                is_host_array<Result>(batch_request.result_out, 1) &&
                read_host(slots, batch_request.slots, batch_request.count),
            Status::bad_argument);

    Result result;
    runtime.now = std::max(runtime.now, batch_request.time);
    for (size_t i = 0; i < batch_request.count; ++i)
        result.refused += take_packet(slots[i], batch_request.plain != 0) ? 0 : 1;
    if (!runtime.output_queue.backlogged()) state->plaintext_end->run(result);
    if (runtime.output_queue.backlogged()) result = {0, 0, still_running, result.refused};

    const Bytes page = runtime.output_queue.first_page();
    result.size = page.size();
    const bool written = write_host(batch_request.items_out, page.data(), page.size());
    runtime.output_queue.pop_page();
    return written && write_host(batch_request.result_out, &result) ? Status::ok : Status::bad_argument;
}

uint32_t message_call(const void* message, uint32_t size, void* reply_out, Buffer (*answer)(Bytes)) {
    return control_call(lock, [&] { return answer_message(message, size, limits::call_size, reply_out, answer); });
}

}  // namespace

void stop() {
    state = nullptr;
}

}  // namespace egw::client

using namespace egw;

uint32_t client_start(void* message, uint32_t size, void* reply_out) {
    return client::message_call(message, size, reply_out, client::start);
}

uint32_t client_provision(void* message, uint32_t size, void* reply_out) {
    return client::message_call(message, size, reply_out, client::provision);
}

uint32_t client_channel_message(void* message, uint32_t size, void* reply_out) {
    return client::message_call(message, size, reply_out, client::process_channel_message);
}

uint32_t client_call(void* message, uint32_t size, void* reply_out) {
    return client::message_call(message, size, reply_out, client::call);
}

uint32_t client_process(void* batch_request) {
    return control_call(client::lock, [&] { return client::process(batch_request); });
}
