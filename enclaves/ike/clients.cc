#include "ike/clients.hh"

#include <algorithm>

namespace egw::ike::clients {
namespace {

Notice judge(const Policy& policy, const ClientSession& session, uint64_t host_time) {
    const auto [verdict, application, member] = policy.applications().admit(session.certificate);
    Notice notice;
    notice.verdict = verdict;
    if (verdict != Status::ok) return notice;

    const ApplicationRules& rules = application->rules;
    const uint64_t now = policy.bound_time(host_time);
    notice = {verdict, 0, rules.name, session.address, rules.subnet, rules.reaches, rules.lease, 0, {}};
    for (const Deadline& deadline : rules.deadlines) {
        notice.newest = deadline.version;
        if (session.plea.version >= deadline.version) continue;
        notice.grace = std::min(notice.grace.value_or(UINT64_MAX), deadline.time - std::min(deadline.time, now));
    }
    if (notice.grace == uint64_t{0}) notice.verdict = Status::old_configuration;
    if (notice.verdict == Status::ok && session.plan == application->plan) notice.spi = session.spi;
    return notice;
}

// The one that it had, if it can be. Else the search starts at a place that its key chooses, so that a gateway
// which has restarted seldom gives away an address that is still in use.
std::optional<Address> free_address(const State& state, const Selector& subnet, const ClientSession& session) {
    const uint64_t hosts = (uint64_t{1} << (32 - subnet.prefix_length)) - 2;
    const Address& wanted = session.plea.wanted;
    const uint64_t start = wanted.valid() && subnet.has(wanted) ? ((wanted.high - subnet.prefix.high) >> 32) - 1
                                                                : id_of(session.certificate);
    for (uint64_t tried = 0; tried < hosts; ++tried) {
        const Address address = instance_address(subnet.prefix, 1 + (start % hosts + tried) % hosts);
        const auto lease = state.leases.find(address);
        if (lease == state.leases.end() || lease->second.holder == session.certificate.key) return address;
    }
    return std::nullopt;
}

void forget_session(State& state, uint64_t id) {
    const auto session = state.clients.find(id);
    if (session == state.clients.end()) return;
    const auto lease = state.leases.find(session->second.address);
    if (lease != state.leases.end() && --lease->second.sessions == 0) state.leases.erase(lease);
    state.clients.erase(session);
}

void tell(const State& state, ClientSession& session, const Notice& notice, const std::optional<Delivery>& sas,
          ClientReply& reply) {
    const Member* member = state.policy->applications().admit(session.certificate).member;
    session.spi = notice.spi;  // SAs that have been disallowed stay so
    reply.message = session.records.seal(Step::reply, encode<SecretBytes>(notice, sas));
    reply.notice = notice;
    reply.client = id_of(session.certificate);
    reply.member = member != nullptr ? member->name : "";
    reply.plea = session.plea;
}

// Trust rules 5 and 6: each key has one sender, and the gateway's selectors have just the leased address.
void grant(State& state, ClientSession& session, const ClientCall& call, ClientReply& reply) {
    Notice notice = judge(*state.policy, session, call.time);
    if (notice.lasts()) {
        if (const std::optional<Address> address = free_address(state, notice.subnet, session)) {
            ++state.leases.try_emplace(*address, Lease{session.certificate.key}).first->second.sessions;
            notice.address = session.address = *address;
        } else {
            notice.verdict = Status::no_free_address;
        }
    }
    if (notice.verdict != Status::ok) return tell(state, session, notice, std::nullopt, reply);

    const Application& application = *state.policy->applications().admit(session.certificate).application;
    Delivery ours;
    ours.suite = application.rules.integrity_only ? integrity_only_suite : hop_suite;
    const size_t key_size = suites[ours.suite].key_size + suites[ours.suite].auth_key_size;
    const auto inward = crypto::random<SecretBytes>(key_size);
    const auto outward = crypto::random<SecretBytes>(key_size);
    ours.path = call.path;
    ours.mtu = call.mtu;
    ours.esn = true;
    ours.inbound_spi = ours.outbound_spi = notice.spi = state.new_child_spi();
    ours.local = notice.reaches;
    ours.remote = {{notice.address, 32}};
    ours.inbound_keys = inward;
    ours.outbound_keys = outward;

    Delivery theirs = mirrored(ours);
    theirs.sending = true;
    session.plan = application.plan;
    reply.delivery =
        state.esp.seal(encode<SecretBytes>(Orders{ours, {}}, Particulars{0, {}, application.fellowship}));
    tell(state, session, notice, theirs, reply);
}

// The hello brings the admission service's manifest, which has no version of its own.
Buffer answer_hello(State& state, const ClientCall& call) {
    require(state.clients.count(call.session) == 0, Status::wrong_state);
    require(state.clients.size() < limits::clients * limits::sessions_of_client, Status::too_many_clients);
    const channel::Mandate& ours = state.tenancy.mandate();
    channel::Mandate any_version{ours.tenant, {}, {}};
    any_version.manifest.gateway = ours.manifest.gateway;
    auto handshake = std::make_unique<channel::Listener>(Role::ike, Role::client, &state.tenancy.passport());
    handshake->pin(any_version);
    Buffer answer = handshake->answer(call.data);
    state.clients[call.session].handshake = std::move(handshake);
    return answer;
}

void take_plea(ClientSession& session, Bytes record) {
    const channel::Opened opened = session.records.open(Step::record, record);
    require(opened.number > session.last_opened, Status::bad_record);
    session.plea = decode<Plea>(opened.content);
    session.last_opened = opened.number;
}

void take_proof(ClientSession& session, Bytes message) {
    Reader reader(message.from(sizeof(Step)));
    reader.get<Bytes>();
    const Bytes record = reader.rest();
    if (!session.records.keyed()) {
        session.handshake->check_proof(message.first(message.size() - record.size()));
        session.certificate = session.handshake->certificate();
        session.records = std::move(session.handshake->records());
    }
    take_plea(session, record);
    session.handshake = nullptr;
}

}  // namespace

ClientReply serve(State& state, const ClientCall& call) {
    ClientReply reply;
    const bool received = call.intent == ClientIntent::receive;
    if (call.intent == ClientIntent::forget) {
        forget_session(state, call.session);
        return reply;
    }
    if (received && step_of(call.data) == Step::hello) {
        reply.message = answer_hello(state, call);
        return reply;
    }
    const auto found = state.clients.find(call.session);
    require(found != state.clients.end(), Status::no_such_session);
    ClientSession& session = found->second;
    if (session.handshake != nullptr) {
        require(received && step_of(call.data) == Step::proof, Status::wrong_state);
        take_proof(session, call.data);
        grant(state, session, call, reply);
        return reply;
    }
    if (received) take_plea(session, call.data);
    if (call.intent == ClientIntent::bereave) session.spi = 0;
    tell(state, session, judge(*state.policy, session, call.time), std::nullopt, reply);
    return reply;
}

bool keeps_sas(const Policy& policy, const ClientSession& session) {
    return session.spi != 0 && judge(policy, session, 0).spi != 0;
}

}  // namespace egw::ike::clients
