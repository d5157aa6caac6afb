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
    return {{"spi", host::to_hex(encode(sa.spi))},
            {"suite", to_text(sa.suite)},
            {"peer", host::to_text(session.path().remote)},
            {"peer_port", session.path().remote_port},
            {"initiator", session.initiator()},
            {"local_nat", session.nat().local},
            {"remote_nat", session.nat().remote},
            {"age", seconds(session.established(), now)},
            {"rekey_in", seconds(now, sa.rekey_at)},
            {"children", children}};
}

}  // namespace

Json status_of(const Tunnel& tunnel, Time now) {
    Json sessions = Json::array();
    for (const Session& session : tunnel.sessions()) {
        if (const IkeSa* sa = session.active()) sessions.push_back(status_of(session, *sa, now));
    }
    const Journal& journal = tunnel.journal();
    const bool failed = !journal.last_error.empty();
    return {{"state", tunnel.up()            ? "up"
                      : tunnel.negotiating() ? "connecting"
                                             : "down"},
            {"last_error", failed ? Json(journal.last_error) : Json()},
            {"last_error_time", failed ? Json(journal.last_error_time) : Json()},
            {"connections", journal.connections},
            {"ike_rekeys", journal.ike_rekeys},
            {"child_rekeys", journal.child_rekeys},
            {"retransmissions", journal.retransmissions},
            {"ike_sas", sessions}};
}

}  // namespace egw::agent
