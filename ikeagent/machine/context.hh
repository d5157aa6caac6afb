// What the state machines share: the enclave, the time, and what they want done.
#pragma once

#include <algorithm>
#include <functional>
#include <random>
#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "host/bridge_link.hh"
#include "host/ike_enclave.hh"
#include "machine/rate_limit.hh"
#include "machine/timing.hh"
#include "machine/trace.hh"
#include "wire/ip.hh"

namespace egw::agent {

using host::Datagram;
using host::Hold;

struct Install {
    Buffer delivery;
    uint32_t child = 0;     // none for a hop
    std::string account{};  // its tunnel's name
};

// Has the router delete a Child SA after this long, should the agent not be there to do it.
struct Expire {
    uint32_t child;
    Duration after;
};

// A datagram for an endpoint.
struct EndpointDatagram {
    Datagram datagram;
};

struct LogMessage {
    enum class Level { debug, info, warning };

    Level level;
    std::string text;
};

// To be carried out in order. An SA is installed, or has stopped sending, before an endpoint hears of it; that
// is before the packets that were held for it go on; and the peer hears last.
using Action = std::variant<Install, Expire, SaCommand, LogMessage, EndpointDatagram, Hold, Datagram>;

inline bool goes_before(const Action& one, const Action& other) {
    constexpr size_t unordered = 3;
    return std::max(one.index(), unordered) < std::max(other.index(), unordered);
}

// A Child SA that the router has.
struct InstalledChild {
    uint32_t spi;
    Address remote;
    egw::Action action = egw::Action::terminate;
    bool client = false;
};

struct Instant {
    Time steady;
    uint64_t seconds_since_1970;
};

struct Route {
    Address source;
    uint32_t mtu;
};

// Asks the kernel. With no source, the kernel chooses one. There is no route from an address that it lacks.
using FindRoute = std::function<std::optional<Route>(const Address& source, const Address& destination)>;

class Tunnel;

struct Context {
    bool may_begin_sas() const { return agent::may_begin_sas(role); }

    // In an upgrade, an SA that one agent does not know may be the other's.
    bool knows_every_sa() const { return role == GatewayRole::active; }

    bool listens_at(const Address& address) const {
        return settings.addresses.empty() || std::ranges::count(settings.addresses, address) != 0;
    }

    // The kernel's choice comes first, if we listen there.
    std::optional<Address> source_for(const Address& peer) const {
        if (const auto route = find_route ? find_route({}, peer) : std::nullopt; route && listens_at(route->source))
            return route->source;
        for (const Address& own : settings.addresses) {
            if (own.version == peer.version && (!find_route || find_route(own, peer))) return own;
        }
        return std::nullopt;
    }

    uint32_t mtu_of(const Path& path) const {
        const auto route = find_route && path.remote.valid() ? find_route(path.local, path.remote) : std::nullopt;
        return route ? std::min(std::max(route->mtu, min_mtu(path.remote.version)), settings.mtu) : settings.mtu;
    }

    ike::Reply call(ike::Call call) {
        call.mtu = mtu_of(call.path);
        call.time = seconds_since_1970;
        call.trace = tracing();
        ike::Reply reply = enclave.call(call);
        for (const ike::TracedMessage& message : reply.trace) {
            for (const std::string& line : describe(message, call.path.remote))
                trace(current_tunnel != nullptr ? *current_tunnel : reply.tunnel, call.path.remote, line);
        }
        if (!reply.new_child) return reply;
        for (const ike::ForwardedSa& forwarded_sa : reply.new_child->forwarded_sas)
            forwarded_sas.emplace_back(reply.new_child->child, forwarded_sa);
        return reply;
    }
    void forget(uint64_t sa) {
        ike::Call forgetting;
        forgetting.intent = ike::Intent::forget;
        forgetting.sa = sa;
        tunnel_of_sa.erase(sa);
        repeats.erase(sa);
        call(forgetting);
    }

    void send(const Path& path, const std::vector<Buffer>& messages) {
        for (const Buffer& message : messages) actions.emplace_back(Datagram{path, message});
    }
    void repeat(uint64_t sa, const Path& path, const std::vector<Buffer>& response) {
        if (repeats.try_emplace(sa, timing::repeated_answers, 1s).first->second.allow(now)) send(path, response);
    }
    void control_sa(uint32_t child, SaCommandType what) {
        actions.emplace_back(SaCommand{child, what, 0, {}});
        if (what == SaCommandType::remove) protected_children.erase(child);
    }
    void expire(uint32_t child, Time when) {
        actions.emplace_back(Expire{child, std::chrono::ceil<Duration>(std::max(when, now) - now)});
    }
    void log(LogMessage::Level level, std::string text) {
        actions.emplace_back(LogMessage{level, std::move(text)});
    }

    bool tracing() { return traces.any(now) || logs_messages; }
    void trace(const std::string& tunnel, const Address& peer, const std::string& line) {
        traces.add(now, tunnel, peer, line);
        if (logs_messages) log(LogMessage::Level::debug, (tunnel.empty() ? "" : tunnel + ": ") + line);
    }

    // So that two ends with the same settings rarely act at once.
    Time random_time(Duration soonest, Duration latest) {
        return now + Duration(std::uniform_int_distribution(soonest.count(), latest.count())(random));
    }

    host::IkeEnclave& enclave;
    Settings settings;
    FindRoute find_route;  // none in port mode
    std::minstd_rand random;
    GatewayRole role = GatewayRole::active;
    Time now{};
    uint64_t seconds_since_1970 = 0;
    RateLimit warnings{timing::warnings, timing::repeated_message};
    RateLimit urgent_checks{timing::urgent_checks, 1s};
    Traces traces{};
    bool logs_messages = false;                   // every IKE message, as a trace has it
    const std::string* current_tunnel = nullptr;  // on which the agent is working
    std::vector<Action> actions{};
    std::unordered_map<uint64_t, RateLimit> repeats{};
    std::unordered_map<uint64_t, Tunnel*> tunnel_of_sa{};
    std::unordered_map<uint32_t, Tunnel*> tunnel_of_child{};
    std::unordered_set<uint32_t> protected_children{};  // and hops, for as long as the router has them
    std::vector<std::pair<uint32_t, ike::ForwardedSa>>
        forwarded_sas{};  // of new Child SAs; each must go, since records open in turn
};

}  // namespace egw::agent
