#include "features/clients/ike_feature.hh"

#include <algorithm>

namespace egw::ike::clients {
namespace {

const Applications& applications_of(const Policy& policy) {
    return *policy.attachments.find<Applications>();
}

LeaseReply check_session(const Policy& policy, const ClientSession& session, uint64_t host_time) {
    auto [verdict, application, member] = applications_of(policy).admit(session.certificate);
    if (verdict == Status::ok && !policy.scope.admits(session.certificate.scope)) verdict = Status::withdrawn;
    LeaseReply lease_reply;
    lease_reply.verdict = verdict;
    if (verdict != Status::ok) return lease_reply;

    const ApplicationRules& rules = application->rules;
    const uint64_t now = policy.bound_time(host_time);
    lease_reply = {verdict, 0, rules.name, session.address, rules.subnet, rules.reaches, rules.lease, 0, {}};
    for (const ConfigurationDeadline& deadline : rules.deadlines) {
        lease_reply.newest = deadline.version;
        if (session.lease_request.version >= deadline.version) continue;
        lease_reply.grace =
            std::min(lease_reply.grace.value_or(UINT64_MAX), deadline.time - std::min(deadline.time, now));
    }
    if (lease_reply.grace == uint64_t{0}) lease_reply.verdict = Status::old_configuration;
    if (lease_reply.verdict == Status::ok && session.policy_digest == application->policy_digest)
        lease_reply.spi = session.spi;
    return lease_reply;
}

void send_reply(const Policy& policy, ClientSession& session, const LeaseReply& lease_reply,
                const std::optional<SaDelivery>& sas, ClientReply& reply) {
    const TokenHolder* member = applications_of(policy).admit(session.certificate).member;
    session.spi = lease_reply.spi;  // SAs that have been disallowed stay so
    reply.message = session.records.encrypt(MessageType::reply, encode<SecretBytes>(lease_reply, sas));
    reply.lease_reply = lease_reply;
    reply.client = id_of(session.certificate);
    reply.member = member != nullptr ? member->name : "";
    reply.lease_request = session.lease_request;
}

void receive_lease_request(ClientSession& session, Bytes record) {
    const channel::DecryptedRecord decrypted = session.records.decrypt(MessageType::record, record);
    require(decrypted.number > session.last_received, Status::bad_record);
    session.lease_request = decode<LeaseRequest>(decrypted.content);
    session.last_received = decrypted.number;
}

void receive_proof(ClientSession& session, Bytes message) {
    Reader reader(message.from(sizeof(MessageType)));
    reader.get<Bytes>();
    const Bytes record = reader.rest();
    if (!session.records.keyed()) {
        session.handshake->check_proof(message.first(message.size() - record.size()));
        session.certificate = session.handshake->certificate();
        session.records = std::move(session.handshake->records());
    }
    receive_lease_request(session, record);
    session.handshake = nullptr;
}

}  // namespace

// A client gets the address that it had, if that is free. Otherwise the search starts at a place that its key
// chooses, so that a gateway which has restarted rarely gives away an address that is still in use.
std::optional<Address> ClientFeature::free_address(const Selector& subnet, const ClientSession& session) const {
    const uint64_t hosts = (uint64_t{1} << (32 - subnet.prefix_length)) - 2;
    const Address& wanted = session.lease_request.wanted;
    const uint64_t start = wanted.valid() && subnet.has(wanted) ? ((wanted.high - subnet.prefix.high) >> 32) - 1
                                                                : id_of(session.certificate);
    for (uint64_t tried = 0; tried < hosts; ++tried) {
        const Address address = subnet.prefix.plus(1 + (start % hosts + tried) % hosts);
        const auto lease = leases_.find(address);
        if (lease == leases_.end() || lease->second.holder == session.certificate.key) return address;
    }
    return std::nullopt;
}

void ClientFeature::forget_session(uint64_t id) {
    const auto session = sessions_.find(id);
    if (session == sessions_.end()) return;
    const auto lease = leases_.find(session->second.address);
    if (lease != leases_.end() && --lease->second.sessions == 0) leases_.erase(lease);
    sessions_.erase(session);
}

// Trust rules 5 and 6: each key has one sender, and the gateway's selectors have just the leased address.
void ClientFeature::grant(ClientSession& session, const ClientCall& call, ClientReply& reply) {
    LeaseReply lease_reply = check_session(*state_.policy, session, call.time);
    if (lease_reply.keeps_session()) {
        if (const std::optional<Address> address = free_address(lease_reply.subnet, session)) {
            ++leases_.try_emplace(*address, Lease{session.certificate.key}).first->second.sessions;
            lease_reply.address = session.address = *address;
        } else {
            lease_reply.verdict = Status::no_free_address;
        }
    }
    if (lease_reply.verdict != Status::ok)
        return send_reply(*state_.policy, session, lease_reply, std::nullopt, reply);

    const Application& application = *applications_of(*state_.policy).admit(session.certificate).application;
    SaDelivery ours;
    ours.suite = application.rules.integrity_only ? integrity_only_suite : hop_suite;
    const size_t key_size = suites[ours.suite].key_size + suites[ours.suite].auth_key_size;
    const auto inward = crypto::random<SecretBytes>(key_size);
    const auto outward = crypto::random<SecretBytes>(key_size);
    ours.path = call.path;
    ours.mtu = call.mtu;
    ours.esn = true;
    ours.inbound_spi = ours.outbound_spi = lease_reply.spi = state_.new_child_spi();
    ours.local = lease_reply.reaches;
    ours.remote = {{lease_reply.address, 32}};
    ours.inbound_keys = inward;
    ours.outbound_keys = outward;

    SaDelivery theirs = mirrored(ours);
    theirs.sending = true;
    session.policy_digest = application.policy_digest;
    reply.delivery = state_.esp.encrypt(encode<SecretBytes>(
        SaUpdate{ours, {}},
        SaUpdateTrailer{0, SaExtensionData{client_sa_extension, encode(application.client_subnets)}}));
    send_reply(*state_.policy, session, lease_reply, theirs, reply);
}

// The hello brings the admission service's manifest, which has no version of its own.
Buffer ClientFeature::answer_hello(const ClientCall& call) {
    require(sessions_.count(call.session) == 0, Status::wrong_state);
    require(sessions_.size() < limits::clients * limits::sessions_of_client, Status::too_many_clients);
    const channel::VerifiedManifest& ours = state_.provisioning.manifest();
    channel::VerifiedManifest any_version{{}, ours.tenant, {}};
    any_version.gateway = ours.gateway;
    auto handshake =
        std::make_unique<channel::Responder>(Role::ike, Role::client, &state_.provisioning.identity_key());
    handshake->pin(any_version);
    Buffer answer = handshake->answer(call.data);
    sessions_[call.session].handshake = std::move(handshake);
    return answer;
}

ClientReply ClientFeature::serve(const ClientCall& call) {
    ClientReply reply;
    const bool received = call.intent == ClientIntent::receive;
    if (call.intent == ClientIntent::forget) {
        forget_session(call.session);
        return reply;
    }
    if (received && message_type(call.data) == MessageType::hello) {
        reply.message = answer_hello(call);
        return reply;
    }
    const auto found = sessions_.find(call.session);
    require(found != sessions_.end(), Status::no_such_session);
    ClientSession& session = found->second;
    if (session.handshake != nullptr) {
        require(received && message_type(call.data) == MessageType::proof, Status::wrong_state);
        receive_proof(session, call.data);
        grant(session, call, reply);
        return reply;
    }
    if (received) receive_lease_request(session, call.data);
    if (call.intent == ClientIntent::sas_lost) session.spi = 0;
    send_reply(*state_.policy, session, check_session(*state_.policy, session, call.time), std::nullopt, reply);
    return reply;
}

void ClientFeature::read_policy(Reader& sections, uint16_t format, Policy& policy) const {
    Applications& applications = policy.attachments.get<Applications>();
    if (format >= clients_format) applications = Applications(sections.get<ClientSection>());
    require(!state_.policy || !applications_of(*state_.policy).ahead_of(applications), Status::old_configuration);
}

uint64_t ClientFeature::deadlines_passed() const {
    return applications_of(*state_.policy).deadlines_until(state_.policy->bound_time(0));
}

// As at the time when the policy was signed.
void ClientFeature::list_allowed_sas(std::vector<uint32_t>& spis) const {
    for (const auto& [id, session] : sessions_) {
        if (session.spi != 0 && check_session(*state_.policy, session, 0).spi != 0) spis.push_back(session.spi);
    }
}

}  // namespace egw::ike::clients
