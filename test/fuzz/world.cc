#include "world.hh"

#include "../unit/ike/end.hh"
#include "client/chain.hh"
#include "features/chains/policy.hh"
#include "linked.hh"

namespace egw::fuzz {
namespace {

const Buffer secret(32, 5);
const Path client_path{host::parse_address("192.0.2.1"), host::parse_address("192.0.2.9"), 4500, 4500};

// A switch's, which ages nothing.
Buffer switch_rules() {
    return encode(uint64_t{1} << 40, true, true, uint32_t{0});
}

}  // namespace

Buffer usual_provisions() {
    const test::Plan plan = test::Plan(1).protect(Action::relay, 1);
    const ChainSection chains{
        {{"edge", "firewall rules", FunctionRig::capacity, {host::parse_address("127.1.0.1"), 2, 9}, {}, secret}},
        {{0, {0}}}};
    const ApplicationRules application{"staff",
                                       host::parse_selectors("10.8.0.0/30")[0],
                                       host::parse_selectors("10.0.0.0/8"),
                                       {test::measurement_of("client")},
                                       {{"tag", "member"}},
                                       false,
                                       60,
                                       {{0, 1}}};
    const Buffer rules = encode(plan.policy(), plan.paths, chains, ClientSection{{application}, {1}});
    return encode(ike::Provisions{rules, {{secret, {}, {}}}});
}

Signed World::sign_manifest(Bytes rules) const {
    Manifest manifest = tenant_.manifest;
    manifest.rules = crypto::sha256(rules);
    Buffer content = encode(manifest);
    for (int format = chains_format; format <= std::min(manifest.format, clients_format); ++format)
        content = join(content, encode(manifest.ike_measurements));
    if (manifest.format == policy_format) content = join(content, encode(CertificateScope()));
    return {content, tenant_.sign(manifest_label, content)};
}

Buffer World::certify(const Ecall& enclave, Role role, const std::string& name, Bytes provisions) {
    const Buffer answer = enclave(meddle(tenant_.hello_with(manifest_)));
    const Buffer header = tenant_.provisioning_header(enclave(meddle(tenant_.proof(answer))), role, name);
    const Buffer record = meddle(tenant_.encrypt_record(join(header, provisions)));
    const Buffer sealed = decode<Receipt>(enclave(record)).sealed_state;
    enclave(meddle(encode(MessageType::with_target, Report(), MessageType::attest, Digest())));
    return join(encode(MessageType::restore, sealed), record);
}

Buffer World::provision(Bytes provisions, uint16_t format) {
    tenant_.seal = true;
    tenant_.manifest.format = format;
    ++tenant_.manifest.serial;
    manifest_ = sign_manifest(Reader(provisions).get<Bytes>());
    return certify([&](Bytes message) { return ike.provision(message); }, Role::ike, "", provisions);
}

void World::pair() {
    const ike::Pairing pairing = ike.pair(meddle(esp().process_channel_message(meddle(ike.hello()))));
    esp().process_channel_message(meddle(pairing.proof));
    esp().process_channel_message(meddle(pairing.keep_list));
    const Buffer reply = meddle(esp().process_channel_message(meddle(ike.status({}))));
    ike.status({{}, true, Bytes(reply)});
}

// Each calls its own gateway.
void World::start_tunnels() {
    const std::vector<ike::TunnelRules> tunnels = state_of(ike.enclave()).policy->rules_;
    for (const ike::TunnelRules& tunnel : std::span(tunnels).first(std::min<size_t>(tunnels.size(), 2))) {
        ike::Call call{ike::Intent::start, 0, text_bytes(tunnel.name), client_path, 1500};
        if (tunnel.peer.valid()) call.path.remote = tunnel.peer;
        const ike::Reply started = ike.call(call);
        Buffer message = started.messages.at(0);
        message[0] ^= 1;
        call = {ike::Intent::receive, 0, message, call.path, 1500};
        const ike::Reply answered = ike.call(call);
        if (answered.messages.empty()) continue;
        message = answered.messages[0];
        message[0] ^= 1;
        ike.call({ike::Intent::receive, started.sa, message, call.path, 1500});
    }
}

void World::link_endpoint() {
    const ike::Policy& policy = *state_of(ike.enclave()).policy;
    const auto& endpoints = policy.attachments.find<ike::EndpointSection>()->endpoints;
    if (endpoints.empty() || policy.rules_.empty()) return;
    const ike::EndpointRules endpoint = endpoints[0];
    const auto query = [&](ike::EndpointIntent intent, Bytes data = {}) {
        return ike.endpoint(
            {intent, endpoint.name, data, host::parse_address("10.1.0.1"), 1500, std::vector<uint32_t>()});
    };
    const auto send = [&](const Buffer& message) {
        return query(ike::EndpointIntent::receive, meddle(vm_->process_channel_message(meddle(message))));
    };
    vm_.emplace();
    certify([&](Bytes message) { return vm_->provision(message); }, Role::endpoint, endpoint.name + endpoint.tag,
            {});
    send(send(query(ike::EndpointIntent::connect).message).message);
    send(query(ike::EndpointIntent::probe).message);
    const ike::EndpointReply hop = query(ike::EndpointIntent::new_hop, text_bytes(policy.rules_[0].name));
    esp().process_channel_message(meddle(hop.delivery));
    esp().control_sa({hop.hop, SaCommandType::send, 0, {}});
    send(hop.message);
}

void World::activate_chain() {
    const ike::Policy& policy = *state_of(ike.enclave()).policy;
    const auto chained = std::ranges::find_if(
        policy.tunnels(), [](const auto& one) { return !ike::chains::stages_of(one.second).empty(); });
    if (chained == policy.tunnels().end()) return;
    const std::string tunnel(chained->first);
    for (const FunctionRules* function : ike::chains::stages_of(chained->second)) {
        for (uint32_t i = 0; i < function->split.instances; ++i) {
            host::Enclave& stage = stages_.try_emplace({function->name, i}, "firewall").first->second.enclave;
            const Buffer hello = ike.chain({ike::ChainIntent::connect, function->name, i}).message;
            const Buffer answer = meddle(stage.exchange("function_channel_message", meddle(hello)));
            stage.exchange("function_channel_message",
                           meddle(ike.chain({ike::ChainIntent::prove, function->name, i, answer}).message));
        }
    }
    const ike::ChainReply chain_sas = ike.chain({ike::ChainIntent::make_sas, tunnel});
    for (const auto& [name, instance, record] : chain_sas.records)
        stages_.at({name, instance}).enclave.exchange("function_channel_message", meddle(record));
    for (const Buffer& delivery : chain_sas.deliveries) esp().process_channel_message(meddle(delivery));
}

void World::admit_client() {
    using client::Intent;
    client_ = std::make_unique<host::ClientEnclave>("tun", test::options(), client::Setup());
    certify([&](Bytes message) { return client_->provision(message); }, Role::client, "tag",
            encode(client::Admission{tenant_.manifest.gateway, join<SecretBytes>(secret)}));
    const auto send = [&](const client::Reply& said, Intent intent) {
        const Buffer message = meddle(said.messages.at(0));
        const ike::ClientReply reply = ike.client({ike::ClientIntent::receive, 1, message, client_path, 1500, 5});
        client::Reply heard = client_->call(intent, meddle(reply.message));
        if (!reply.delivery.empty()) esp().process_channel_message(meddle(reply.delivery));
        return heard;
    };
    if (const client::Reply proof = send(client_->call(Intent::connect), Intent::receive_handshake);
        !proof.messages.empty())
        send(proof, Intent::receive_handshake);

    const Buffer plan = meddle(encode(
        client::Plan{{{"edge", "firewall rules", FunctionRig::capacity, host::parse_address("127.1.0.1")}}, true}));
    client_->call(Intent::configure, encode(client::Configuration{sign_manifest(plan), plan}));
    FunctionRig stage("firewall");
    const Buffer answer =
        stage.enclave.exchange("function_channel_message", client_->call(Intent::connect_stage).messages.at(0));
    stage.enclave.exchange("function_channel_message",
                           client_->call(Intent::prove_stage, meddle(answer)).messages.at(0));
    stage.enclave.exchange("function_channel_message",
                           meddle(client_->call(Intent::activate_chain).messages.at(0)));
    send(client_->call(Intent::keepalive), Intent::receive);
}

void World::provision_and_upgrade_function() {
    FunctionRig old("switch");
    FunctionRig next("switch");
    const Buffer body = join(Digest{}, switch_rules());
    const Buffer frame{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5};
    tenant_.manifest.gateway = old.title;
    tenant_.manifest.format = chains_format;
    manifest_ = sign_manifest(body);
    certify([&](Bytes message) { return old.enclave.exchange("function_provision", message); }, Role::function, "",
            encode(function::Provisions{secret, body}));
    old.process({frame});
    Buffer reply;
    for (int left = 10; left != 0 && (left == 10 || !reply.empty()); --left)
        reply = meddle(next.enclave.exchange("function_import_state",
                                             meddle(old.enclave.exchange("function_export_state", reply))));
    next.process({frame}, 1);
    const SecretBytes key = crypto::hmac("SHA256", secret, join(text_bytes(std::string_view("query")), Digest()));
    const Buffer request = crypto::aead_encrypt("AES-256-GCM", key, Buffer(12), {},
                                                meddle(encode(function::ReportRequest{0, 999, true})));
    next.enclave.exchange("function_query", encode(function::Query{function::QueryType::report, 0, {}, request}));
}

// Through whatever SAs all that has left.
void World::send_packets() {
    std::vector<Buffer> sealed;
    if (vm_) sealed.push_back(vm_->encapsulate(test::datagram("10.1.0.11", "10.2.0.9")).packet);
    for (const char* own : {"10.8.0.1", "10.8.0.2"}) {
        if (!client_) break;
        Buffer packet = test::datagram(own, "10.8.0.1");
        const Slot slot{packet.data(), 100, 100};
        client_->process(0, {&slot, 1}, true,
                         [&](client::OutputType, Bytes bytes) { sealed.push_back(copy_of(bytes)); });
        esp().encapsulate(test::datagram("10.1.0.5", own));
    }
    if (!esp_) return;
    for (const Buffer& packet : sealed) {
        const Buffer onward = esp_->decapsulate(packet).packet;
        for (auto& [name, stage] : stages_) stage.process({onward});
    }
    esp_->report();
}

}  // namespace egw::fuzz
