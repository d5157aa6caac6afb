#include "ike/status.hh"

#include "ike/exchanges.hh"
#include "ike/policy_update.hh"

namespace egw::ike {
namespace {

std::vector<TunnelStatus> describe_tunnels(const State& state, const EspStatus& esp) {
    std::map<std::string_view, TunnelStatus> by_name;
    for (const auto& [name, tunnel] : state.policy->tunnels())
        by_name[name] = {tunnel.rules.name, tunnel.action, static_cast<uint32_t>(tunnel.sessions)};
    std::set<const Session*> seen;
    for (const auto& [spi, sa] : state.sas) {
        const Session* session = sa.session.get();
        if (session == nullptr || !session->allowed()) continue;
        TunnelStatus& tunnel = by_name[session->tunnel().rules.name];
        const Proposal suite = sa.encrypted_payload.suite().transforms();
        if (sa.phase == IkeSa::Phase::established &&
            std::count(tunnel.ike_suites.begin(), tunnel.ike_suites.end(), suite) == 0)
            tunnel.ike_suites.push_back(suite);
        if (!seen.insert(session).second) continue;
        if (session->chain)
            tunnel.certificate_expires = std::max(tunnel.certificate_expires.value_or(0), session->expires());
        for (const Child& one : session->children) {
            if (const InstalledSa* installed = find_installed(esp.sas, one.inbound_spi))
                tunnel.children.push_back(
                    {one.inbound_spi, child::name_of(one.suite), one.local, one.remote, installed->sending});
        }
    }
    std::vector<TunnelStatus> tunnels;
    tunnels.reserve(by_name.size());
    for (auto& [name, tunnel] : by_name) tunnels.push_back(std::move(tunnel));
    return tunnels;
}

uint32_t count_inherited(const State& state, const EspStatus& esp) {
    const std::vector<uint32_t> listed = make_keep_list(state).children;
    const std::set<uint32_t> own(listed.begin(), listed.end());
    return std::count_if(esp.sas.begin(), esp.sas.end(),
                         [&](const InstalledSa& sa) { return own.count(sa.child) == 0; });
}

}  // namespace

// A new policy ends the channel, and the next channel starts with the keep list. So a reply shows that the
// EnclaveESP which is paired now has applied the policy.
Buffer serve_status(State& state, const StatusCall& call) {
    require(state.policy != nullptr, Status::no_policy);
    if (!call.esp_reply) {
        require(state.esp.connected(), Status::not_paired);
        SaUpdateTrailer trailer;
        trailer.nonce = call.nonce;
        return state.esp.encrypt(encode(SaUpdate{}, trailer));
    }
    GatewayStatus status{std::nullopt, state.esp_replacements};
    EspStatus esp;
    if (!call.esp_reply->empty()) {
        esp = decode<EspStatus>(state.esp.decrypt(*call.esp_reply));
        require(esp.nonce == call.nonce, Status::bad_record);
        status.esp_serial = esp.serial;
    }
    status.inherited_sas = count_inherited(state, esp);
    if (call.with_tunnels) status.tunnels = describe_tunnels(state, esp);
    Writer<> description;
    description.put(status);
    for (const auto& feature : state.features) feature->describe(esp, description);
    return state.provisioning.sign_status(call.nonce, description.finish());
}

}  // namespace egw::ike
