#include "io/status.hh"

#include <algorithm>

#include "host/sa_text.hh"
#include "host/text.hh"

namespace egw::agent {
namespace {

using host::JsonList;
using host::JsonObject;
using host::JsonWriter;
using host::only_if;

double seconds(Time from, Time to) {
    return std::chrono::duration_cast<Duration>(to - from).count() / 1000.0;
}

void write_child(JsonWriter& json, const Child& child, Time now) {
    json.member("spi", child.spi);
    json.member("suite", to_text(child.suite));
    json.member("local", host::to_text(child.local));
    json.member("remote", host::to_text(child.remote));
    json.member("sending", child.sending == Child::Sending::yes);
    json.member("rekey_in", seconds(now, child.rekey_at));
}

void write_ike_sa(JsonWriter& json, const Session& session, const IkeSa& sa, Time now) {
    json.member("spi", host::to_hex(encode(sa.spi)));
    json.member("suite", to_text(sa.suite));
    json.member("peer", host::to_text(session.path().remote));
    json.member("peer_port", session.path().remote_port);
    json.member("initiator", session.initiator());
    json.member("local_nat", session.nat().local);
    json.member("remote_nat", session.nat().remote);
    json.member("last_heard", seconds(session.last_heard(), now));
    json.member("age", seconds(session.established(), now));
    json.member("rekey_in", seconds(now, sa.rekey_at));
    json.member("peer_certificate_expires", session.certificate_expires());
    const auto children = [&] {
        for (const Child& child : session.children().all())
            json.item(JsonObject([&] { write_child(json, child, now); }));
    };
    json.member("children", JsonList(children));
}

void write_event_log(JsonWriter& json, const EventLog& event_log) {
    const bool failed = !event_log.last_error.empty();
    json.member("last_error", only_if(failed, event_log.last_error));
    json.member("last_error_time", only_if(failed, event_log.last_error_time));
    json.member("errors", event_log.error_count);
    json.member("connections", event_log.connections);
    json.member("retransmissions", event_log.retransmissions);
}

void write_endpoint(JsonWriter& json, const EndpointLink& link) {
    write_event_log(json, link.event_log());
    json.member("state", link.linked() ? "up" : "down");
    json.member("address", host::to_text(link.settings().address));
    const auto hops = [&] {
        for (const auto& [tunnel, hop] : link.hops()) json.member(tunnel, only_if(hop.spi != 0, hop.spi));
    };
    json.member("hops", JsonObject(hops));
}

// The pairs of a local and a remote subnet that a working tunnel has no Child SA for.
void write_missing_subnets(JsonWriter& json, const Tunnel& tunnel) {
    const TunnelSettings& settings = tunnel.settings();
    if (!tunnel.working() || settings.any_subnets) return;
    for (const Selector& local : settings.local) {
        for (const Selector& remote : settings.remote) {
            const auto has = [&](const Session& one) { return one.children().overlaps({local}, {remote}); };
            if (!compatible(local, remote) || std::ranges::any_of(tunnel.sessions(), has)) continue;
            json.item(JsonObject([&] {
                json.member("local", host::to_text(Selectors{local}));
                json.member("remote", host::to_text(Selectors{remote}));
            }));
        }
    }
}

void write_tunnel(JsonWriter& json, const Tunnel& tunnel, Time now) {
    const TunnelSettings& settings = tunnel.settings();
    write_event_log(json, tunnel.event_log());
    json.member("state", tunnel.working() ? "up" : tunnel.negotiating() ? "connecting" : "down");
    json.member("peer", settings.peer == Address() ? "any" : host::to_text(settings.peer));
    json.member("ppk", settings.has_ppk);
    json.member("disconnected", tunnel.stopped());
    json.member("backup_for", only_if(!settings.backup_for.empty(), settings.backup_for));
    json.member("standby", tunnel.standing_by());
    json.member("sessions", tunnel.sessions().size());
    json.member("action", host::name_of(settings.action));
    json.member("ike_rekeys", tunnel.event_log().ike_rekeys);
    json.member("child_rekeys", tunnel.event_log().child_rekeys);
    json.member("missing_subnets", JsonList([&] { write_missing_subnets(json, tunnel); }));
    const auto ike_sas = [&] {
        for (const Session& session : tunnel.sessions()) {
            if (const IkeSa* sa = session.active())
                json.item(JsonObject([&] { write_ike_sa(json, session, *sa, now); }));
        }
    };
    json.member("ike_sas", JsonList(ike_sas));
    for (const auto& [key, end] : settings.expiry) json.member(key, end);
}

void write_client(JsonWriter& json, const Clients::Session& session, Time now) {
    const LeaseReply& lease_reply = session.lease_reply;
    const bool blocked = lease_reply.verdict != Status::ok;
    json.member("id", host::to_hex(encode(session.client)));
    json.member("state", blocked ? "blocked" : session.spi != 0 ? "up" : "connecting");
    json.member("application", host::printable(text_bytes(lease_reply.application)));
    json.member("token", host::printable(text_bytes(session.member)));
    json.member("address", host::to_text(lease_reply.address));
    json.member("peer", host::to_text(session.path.remote) + ":" + std::to_string(session.path.remote_port));
    json.member("spi", session.spi);
    json.member("version", session.version);
    json.member("newest_version", lease_reply.newest);
    json.member("blocked_in", only_if(lease_reply.grace && !blocked, seconds(now, session.blocked_at)));
    json.member("expires_in", seconds(now, session.expires));
}

// In the order of their names.
std::vector<const Tunnel*> chosen_tunnels(const Agent& agent, const std::optional<std::string>& only_tunnel) {
    std::vector<const Tunnel*> chosen;
    for (const Tunnel& tunnel : agent.tunnels()) {
        if (!only_tunnel || strcasecmp(tunnel.settings().name.c_str(), only_tunnel->c_str()) == 0)
            chosen.push_back(&tunnel);
    }
    std::ranges::sort(chosen, {},
                      [](const Tunnel* tunnel) -> const std::string& { return tunnel->settings().name; });
    return chosen;
}

}  // namespace

void write_status(JsonWriter& json, const Agent& agent, Time now, const std::optional<std::string>& only_tunnel) {
    const auto tunnels = [&] {
        for (const Tunnel* tunnel : chosen_tunnels(agent, only_tunnel))
            json.member(tunnel->settings().name, JsonObject([&] { write_tunnel(json, *tunnel, now); }));
    };
    const auto endpoints = [&] {
        for (const auto& named : agent.endpoints().links())
            json.member(named.first, JsonObject([&] { write_endpoint(json, named.second); }));
    };
    const auto clients = [&] {
        if (only_tunnel) return;
        for (const Clients::Session* session : agent.clients().all())
            json.item(JsonObject([&] { write_client(json, *session, now); }));
    };
    json.member("half_open", agent.half_open_table().size());
    json.member("cookies_sent", agent.half_open_table().cookies_sent());
    json.member("tunnels", JsonObject(tunnels));
    json.member("endpoints", JsonObject(endpoints));
    json.member("clients", JsonList(clients));
}

void write_status(JsonWriter& json, const Chains& chains) {
    for (const auto& named : chains.all()) {
        const auto& chain = named.second;
        const auto functions = [&] {
            for (const std::string& function : chain.functions) json.item(function);
        };
        const auto members = [&] {
            json.member("functions", JsonList(functions));
            json.member("state", chain.up() ? "up" : "down");
            json.member("last_error", only_if(!chain.error.empty(), chain.error));
        };
        json.member(named.first, JsonObject(members));
    }
}

void write_peers(host::JsonWriter& json, const Agent& agent) {
    json.member("tunnels", host::JsonObject([&] {
                    for (const Tunnel& tunnel : agent.tunnels()) {
                        const std::optional<KnownPeer> peer = tunnel.known_peer();
                        if (!peer) continue;
                        const auto both = [&] {
                            json.item(host::to_text(peer->address))
                                .item(peer->port)
                                .item(tunnel.settings().start == Start::respond);
                        };
                        json.member(tunnel.settings().name, host::JsonList(both));
                    }
                }));
    json.member("unsettled", host::JsonList([&] {
                    for (const Tunnel& tunnel : agent.tunnels()) {
                        if (tunnel.working() && std::ranges::none_of(tunnel.sessions(), &Session::settled))
                            json.item(tunnel.settings().name);
                    }
                }));
    json.member("endpoints", host::JsonList([&] {
                    for (const auto& [name, link] : agent.endpoints().links()) {
                        const auto sends = [](const auto& hop) { return hop.second.spi != 0; };
                        if (link.linked() && std::ranges::all_of(link.hops(), sends)) json.item(name);
                    }
                }));
    json.member("clients", agent.clients().all().size());
}

}  // namespace egw::agent
