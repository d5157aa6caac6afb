#include "io/status.hh"

#include "host/sa_text.hh"
#include "host/text.hh"

namespace egw::agent {
namespace {

using Json = nlohmann::json;

double seconds(Time from, Time to) {
    return std::chrono::duration_cast<Duration>(to - from).count() / 1000.0;
}

Json status_of(const Session& session, const IkeSa& sa, Time now) {
    Json children = Json::array();
    for (const Child& child : session.children().all()) {
        children.push_back({{"spi", child.spi},
                            {"suite", to_text(child.suite)},
                            {"local", host::to_text(child.local)},
                            {"remote", host::to_text(child.remote)},
                            {"sending", child.sending == Child::Sending::yes},
                            {"rekey_in", seconds(now, child.rekey_at)}});
    }
    return {
        {"spi", host::to_hex(encode(sa.spi))},
        {"suite", to_text(sa.suite)},
        {"peer", host::to_text(session.path().remote)},
        {"peer_port", session.path().remote_port},
        {"initiator", session.initiator()},
        {"local_nat", session.nat().local},
        {"remote_nat", session.nat().remote},
        {"last_heard", seconds(session.last_heard(), now)},
        {"age", seconds(session.established(), now)},
        {"rekey_in", seconds(now, sa.rekey_at)},
        {"peer_certificate_expires", session.certificate_expires() ? Json(*session.certificate_expires()) : Json()},
        {"children", children}};
}

Json status_of(const EventLog& event_log) {
    const bool failed = !event_log.last_error.empty();
    return {{"last_error", failed ? Json(event_log.last_error) : Json()},
            {"last_error_time", failed ? Json(event_log.last_error_time) : Json()},
            {"errors", event_log.error_count},
            {"connections", event_log.connections},
            {"retransmissions", event_log.retransmissions}};
}

Json status_of(const EndpointLink& link) {
    Json status = status_of(link.event_log());
    status.update({{"state", link.linked() ? "up" : "down"},
                   {"address", host::to_text(link.settings().address)},
                   {"hops", Json::object()}});
    for (const auto& [tunnel, hop] : link.hops()) status["hops"][tunnel] = hop.spi != 0 ? Json(hop.spi) : Json();
    return status;
}

// The pairs of a local and a remote subnet that a working tunnel has no Child SA for.
Json missing_subnets(const Tunnel& tunnel) {
    Json missing = Json::array();
    const TunnelSettings& settings = tunnel.settings();
    if (!tunnel.working() || settings.any_subnets) return missing;
    for (const Selector& local : settings.local) {
        for (const Selector& remote : settings.remote) {
            const auto has = [&](const Session& one) { return one.children().overlaps({local}, {remote}); };
            if (compatible(local, remote) && std::ranges::none_of(tunnel.sessions(), has))
                missing.push_back(
                    {{"local", host::to_text(Selectors{local})}, {"remote", host::to_text(Selectors{remote})}});
        }
    }
    return missing;
}

Json status_of(const Tunnel& tunnel, Time now) {
    Json sessions = Json::array();
    for (const Session& session : tunnel.sessions()) {
        if (const IkeSa* sa = session.active()) sessions.push_back(status_of(session, *sa, now));
    }
    Json status = status_of(tunnel.event_log());
    status.update(
        {{"state", tunnel.working()       ? "up"
                   : tunnel.negotiating() ? "connecting"
                                          : "down"},
         {"peer", tunnel.settings().peer == Address() ? "any" : host::to_text(tunnel.settings().peer)},
         {"ppk", tunnel.settings().has_ppk},
         {"disconnected", tunnel.stopped()},
         {"backup_for", tunnel.settings().backup_for.empty() ? Json() : Json(tunnel.settings().backup_for)},
         {"standby", tunnel.standing_by()},
         {"sessions", tunnel.sessions().size()},
         {"action", host::name_of(tunnel.settings().action)},
         {"ike_rekeys", tunnel.event_log().ike_rekeys},
         {"child_rekeys", tunnel.event_log().child_rekeys},
         {"missing_subnets", missing_subnets(tunnel)},
         {"ike_sas", sessions}});
    status.update(tunnel.settings().expiry);
    return status;
}

Json status_of(const Clients::Session& session, Time now) {
    const LeaseReply& lease_reply = session.lease_reply;
    const bool blocked = lease_reply.verdict != Status::ok;
    return {{"id", host::to_hex(encode(session.client))},
            {"state", blocked            ? "blocked"
                      : session.spi != 0 ? "up"
                                         : "connecting"},
            {"application", host::printable(text_bytes(lease_reply.application))},
            {"token", host::printable(text_bytes(session.member))},
            {"address", host::to_text(lease_reply.address)},
            {"peer", host::to_text(session.path.remote) + ":" + std::to_string(session.path.remote_port)},
            {"spi", session.spi},
            {"version", session.version},
            {"newest_version", lease_reply.newest},
            {"blocked_in", lease_reply.grace && !blocked ? Json(seconds(now, session.blocked_at)) : Json()},
            {"expires_in", seconds(now, session.expires)}};
}

}  // namespace

Json status_of(const Agent& agent, Time now, const std::optional<std::string>& only_tunnel) {
    Json status{{"half_open", agent.half_open_table().size()},
                {"cookies_sent", agent.half_open_table().cookies_sent()},
                {"tunnels", Json::object()},
                {"endpoints", Json::object()},
                {"clients", Json::array()}};
    for (const Tunnel& tunnel : agent.tunnels()) {
        const std::string& name = tunnel.settings().name;
        if (!only_tunnel || strcasecmp(name.c_str(), only_tunnel->c_str()) == 0)
            status["tunnels"][name] = status_of(tunnel, now);
    }
    for (const auto& [name, link] : agent.endpoints().links()) status["endpoints"][name] = status_of(link);
    if (only_tunnel) return status;
    for (const Clients::Session* session : agent.clients().all())
        status["clients"].push_back(status_of(*session, now));
    return status;
}

Json status_of(const Chains& chains) {
    Json status = Json::object();
    for (const auto& [tunnel, chain] : chains.all()) {
        status[tunnel] = {{"functions", chain.functions},
                          {"state", chain.up() ? "up" : "down"},
                          {"last_error", chain.error.empty() ? Json() : Json(chain.error)}};
    }
    return status;
}

}  // namespace egw::agent
