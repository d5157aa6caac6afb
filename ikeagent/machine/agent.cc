#include "machine/agent.hh"

#include <algorithm>
#include <unordered_set>

#include "host/sa_text.hh"

namespace egw::agent {
namespace {

bool covers(const Selectors& selectors, const Address& address) {
    return std::ranges::any_of(selectors, [&](const Selector& one) { return one.has(address); });
}

}  // namespace

Agent::Agent(host::IkeEnclave& enclave, const Settings& settings, uint32_t seed, FindRoute find_route,
             GatewayRole role)
    : context_{enclave, settings, std::move(find_route), std::minstd_rand(seed), role} {}

// The enclave refuses a call when it is out of memory, or when the settings are not the policy's. That costs
// one datagram or one tunnel. A lost enclave is the end of this Agent.
template <typename Work>
std::vector<Action> Agent::collect_actions(Instant now, Work work) {
    context_.now = now.steady;
    context_.current_tunnel = nullptr;
    context_.seconds_since_1970 = now.seconds_since_1970;
    try {
        work();
    } catch (const host::Refusal& refusal) {
        if (refusal.status == Status::enclave_failed) throw;
        log_unknown_peer(refusal.what());
    }
    endpoints_.send_forwarded_sa(context_.actions.size());  // of a Child SA that no tunnel took
    run_queues();
    removed_.remove_if([&](Tunnel& tunnel) {
        if (tunnel.sessions().empty()) scheduled_.erase(&tunnel);
        return tunnel.sessions().empty();
    });
    std::ranges::stable_sort(context_.actions, goes_before);
    return std::exchange(context_.actions, {});
}

template <typename Work>
void Agent::on_tunnel(Tunnel& tunnel, Work work) {
    const size_t first_action = context_.actions.size();
    const bool had_sessions = tunnel.has_sessions();
    context_.current_tunnel = &tunnel.settings().name;
    try {
        work();
        tunnel.advance();
    } catch (const host::Refusal& refusal) {
        if (refusal.status == Status::enclave_failed) throw;
        tunnel.fail(refusal.what());
        tunnel.advance();
    }
    context_.current_tunnel = nullptr;
    endpoints_.send_forwarded_sa(first_action);
    choose_sender(tunnel);
    if (stopping_ && had_sessions && !tunnel.has_sessions()) last_progress_ = context_.now;
    Time& scheduled = scheduled_[&tunnel];
    schedule_.erase({scheduled, &tunnel});
    scheduled = tunnel.deadline();
    if (scheduled != never) schedule_.emplace(scheduled, &tunnel);
    if (tunnel.wants_to_start()) start_queue_.add(tunnel);
}

// Of many tunnels with one peer, a few stand for all: a datagram must not cost more for there being many.
template <typename Visit>
void Agent::for_tunnels_of(const Address& peer, Visit visit) {
    size_t left = 8;
    for (const Address& key : {peer, Address()}) {
        for (auto entry = by_peer_.lower_bound(key); entry != by_peer_.end() && entry->first == key && left != 0;
             ++entry, --left)
            visit(*entry->second);
    }
}

template <typename Visit>
void Agent::with_backups(const std::string& name, Visit visit) {
    if (const auto found = by_name_.find(name); found != by_name_.end()) visit(*found->second);
    if (const auto found = backups_.find(name); found != backups_.end()) {
        for (Tunnel* backup : found->second) visit(*backup);
    }
}

// Of a tunnel and its backups, the first that works sends. If none does, nothing changes. The new one starts before
// the old one stops.
void Agent::choose_sender(Tunnel& tunnel) {
    const TunnelSettings& settings = tunnel.settings();
    const std::string& name = settings.backup_for.empty() ? settings.name : settings.backup_for;
    if (!backups_.contains(name)) return tunnel.stand_by(false);
    Tunnel* chosen = nullptr;
    with_backups(name, [&](Tunnel& one) {
        if (chosen == nullptr && one.working()) chosen = &one;
    });
    if (chosen == nullptr) return;
    chosen->stand_by(false);
    with_backups(name, [&](Tunnel& one) { one.stand_by(&one != chosen); });
}

void Agent::run_queues() {
    while (Tunnel* tunnel = start_queue_.next(context_.now)) {
        if (tunnel->wants_to_start() && !stopping_) on_tunnel(*tunnel, [&] { tunnel->initiate(); });
    }
    while (Tunnel* tunnel = stop_queue_.next(context_.now)) {
        last_progress_ = context_.now;
        on_tunnel(*tunnel, [&] { tunnel->stop(); });
    }
}

std::vector<Action> Agent::configure(Instant now, const TenantSettings& settings) {
    return collect_actions(now, [&] {
        std::unordered_map<std::string, std::list<Tunnel>::iterator> old;
        for (auto tunnel = tunnels_.begin(); tunnel != tunnels_.end(); ++tunnel)
            old[tunnel->settings().name] = tunnel;
        by_name_.clear();
        by_peer_.clear();
        backups_.clear();
        start_queue_.clear();
        std::map<Address, size_t> tunnels_of_peer;
        for (const TunnelSettings& one : settings.tunnels) ++tunnels_of_peer[one.peer];
        for (const TunnelSettings& one : settings.tunnels) {
            const auto kept = old.extract(one.name);
            Tunnel& tunnel = kept ? *kept.mapped() : tunnels_.emplace_back(context_, expiring_sas_, one);
            tunnel.configure(one, tunnels_of_peer[one.peer] > 1);
            by_name_[tunnel.settings().name] = &tunnel;
            by_peer_.emplace(one.peer, &tunnel);
            if (!one.backup_for.empty()) backups_[one.backup_for].push_back(&tunnel);
        }
        for (const auto& [name, tunnel] : old) removed_.splice(removed_.end(), tunnels_, tunnel);
        for (const std::string& name : endpoints_.configure(settings))
            with_backups(name, [](Tunnel& one) { one.rekey_soon(false); });
        if (!attached_) return;
        for (Tunnel& tunnel : removed_) on_tunnel(tunnel, [&] { tunnel.stop(); });
        for (Tunnel& tunnel : tunnels_) on_tunnel(tunnel, [&] { tunnel.review(); });
    });
}

std::vector<Action> Agent::attach(Instant now, const std::vector<InstalledChild>& installed, bool commands_lost) {
    return collect_actions(now, [&] {
        Duration longest{};
        for (const Tunnel& tunnel : tunnels_) longest = std::max(longest, tunnel.settings().esp_lifetime);
        std::unordered_set<uint32_t> spis;
        for (const InstalledChild& child : installed) {
            spis.insert(child.spi);
            if (!child.client && !context_.tunnel_of_child.contains(child.spi) &&
                !context_.protected_children.contains(child.spi))
                expiring_sas_.inherit(child.spi, child.remote, longest);
        }
        if (context_.role == GatewayRole::standby) expiring_sas_.end_inherited({});
        attached_ = true;
        endpoints_.attach(installed);
        clients_.attach(installed);
        for (Tunnel& tunnel : tunnels_)
            on_tunnel(tunnel,
                      [&] { tunnel.reconcile([&](uint32_t spi) { return spis.contains(spi); }, commands_lost); });
    });
}

std::vector<Action> Agent::receive(Instant now, const Datagram& datagram) {
    return collect_actions(now, [&] {
        if (context_.role == GatewayRole::standby) return;
        if (datagram.path.local_port == host::endpoint_port) return receive_from_endpoint(datagram);
        if (!context_.listens_at(datagram.path.local) || datagram.path.remote_port == 0) return;
        if (datagram.path.local_port == nat_traversal_port && host::is_client_frame(datagram.message))
            return clients_.receive(datagram);
        if (const std::optional<ike::Header> header = ike::read_header(datagram.message))
            dispatch(*header, datagram);
    });
}

// An endpoint gets no Child SA that is older than its link, so a new link needs new ones.
void Agent::receive_from_endpoint(const Datagram& datagram) {
    const EndpointLink* made = endpoints_.receive(datagram);
    if (made == nullptr) return;
    for (const auto& [name, hop] : made->hops()) {
        if (hop.forwards) with_backups(name, [&](Tunnel& one) { on_tunnel(one, [&] { one.rekey_soon(false); }); });
    }
}

void Agent::dispatch(const ike::Header& header, const Datagram& datagram) {
    const uint64_t spi = header.receiver_spi();
    if (header.major_version() > 2)
        return answer_unknown_sa(header, datagram, ike::NotifyType::invalid_major_version);
    if (header.major_version() < 2)
        return log_unknown_peer(host::to_text(datagram.path.remote) + " speaks IKEv1: on the peer, choose IKEv2");
    if (header.opens_sa()) return accept(header, datagram);
    if (const auto found = context_.tunnel_of_sa.find(spi); found != context_.tunnel_of_sa.end()) {
        Tunnel& tunnel = *found->second;
        if (!start_queue_.empty() && header.response()) start_queue_.answered(tunnel, context_.now);
        return on_tunnel(tunnel, [&] { tunnel.receive(header, datagram); });
    }
    if (HalfOpen* half_open = half_open_table_.find(spi)) return authenticate(*half_open, header, datagram);
    const bool one_way =
        header.exchange == ike::Exchange::informational && header.first == ike::PayloadType::notify;
    if (one_way) return handle_invalid_spi(header, datagram);  // RFC 7296 1.5
    if (!expiring_sas_.receive(spi, datagram) && spi != 0)
        answer_unknown_sa(header, datagram, ike::NotifyType::invalid_ike_spi);
}

void Agent::accept(const ike::Header& header, const Datagram& datagram) {
    const Address& peer = datagram.path.remote;
    if (!context_.may_begin_sas()) return;
    if (stopping_) return;  // an answer would leave the peer waiting for an IKE_AUTH response that never comes
    if (!by_peer_.contains(peer) && !by_peer_.contains(Address()))
        return log_unknown_peer(host::to_text(peer) + " wants a tunnel, and is no tunnel's peer");
    const auto [first, last] = by_peer_.equal_range(peer);
    if (!by_peer_.contains(Address()) && std::all_of(first, last, [](auto& one) { return one.second->stopped(); }))
        return;              // with an answer, the peer would take a disconnected tunnel for up
    bool force_udp = false;  // which tunnel the peer means is not known yet
    for_tunnels_of(peer, [&](Tunnel& one) { force_udp |= one.settings().forces_udp_to(peer); });
    const std::optional<ike::Failure> failure = half_open_table_.accept(header, datagram, force_udp);
    if (failure && failure->fault != ike::Fault::other_group) log_failure(peer, {}, *failure);
}

void Agent::authenticate(HalfOpen& half_open, const ike::Header& header, const Datagram& datagram) {
    ike::Call call;
    call.sa = half_open.sa;
    call.data = datagram.message;
    call.path = esp_path(datagram.path, half_open.nat);
    const ike::Reply reply = context_.call(call);
    if (reply.receive_result == ike::ReceiveResult::repeated)
        context_.repeat(call.sa, datagram.path, half_open.later_response);
    if (reply.receive_result != ike::ReceiveResult::request) return;

    const auto found = by_name_.find(reply.tunnel);
    if (!reply.new_sa) {  // it goes on counting as half open, as it does in the enclave
        context_.send(datagram.path, reply.messages);
        if (reply.failure) log_failure(half_open.peer, reply.tunnel, *reply.failure);
        half_open.later_response = reply.messages;
        return;
    }
    if (found == by_name_.end()) {
        log_unknown_peer("the policy has a tunnel that the agent's settings lack");
        context_.forget(reply.sa);
    } else {
        Tunnel& tunnel = *found->second;
        on_tunnel(tunnel, [&] {
            tunnel.accept(half_open, header, datagram, reply);
            if (stopping_) tunnel.stop();
        });
    }
    half_open_table_.release(reply.sa);
}

// Until a peer has named itself, its address is all that says which tunnel it meant.
void Agent::log_failure(const Address& peer, const std::string& name, const ike::Failure& failure) {
    const auto record = [&](Tunnel& tunnel) {
        tunnel.event_log().fail(explain(failure, Subject::ike_sa, tunnel.settings()));
    };
    const auto found = by_name_.find(name);
    found != by_name_.end() ? record(*found->second) : for_tunnels_of(peer, record);
}

void Agent::answer_unknown_sa(const ike::Header& header, const Datagram& datagram, ike::NotifyType error) {
    if (context_.knows_every_sa() && !header.response() && unknown_sa_answers_.allow(context_.now))
        context_.send(datagram.path, {ike::unprotected_answer(header, error)});
}

// RFC 7296 1.5: the peer has an SA that we have lost. If we have no IKE SA to check, it is told so in the clear.
void Agent::handle_unknown_spi(const SaEvent& event) {
    if (!context_.knows_every_sa()) return;
    bool down = false;
    for_tunnels_of(event.source, [&](Tunnel& tunnel) {
        down |= !tunnel.has_sessions() && tunnel.settings().start == Start::respond && !tunnel.stopped();
        on_tunnel(tunnel, [&] { tunnel.handle(event); });
    });
    if (!down || event.spi == 0 || !context_.listens_at(event.destination) ||
        !unknown_sa_answers_.allow(context_.now))
        return;
    const Path path = event.port != 0 ? Path{event.destination, event.source, nat_traversal_port, event.port}
                                      : Path{event.destination, event.source, ike::port, ike::port};
    ike::Header header;
    header.exchange = ike::Exchange::informational;
    header.flags = ike::Header::initiator_flag;
    const Buffer spi = encode(static_cast<uint32_t>(event.spi));
    context_.send(path, {ike::PayloadWriter().notify(ike::NotifyType::invalid_spi, spi).message(header)});
}

// After both machines of a pair have been active, a peer may still send under the other one's SAs, while ours
// answer its liveness checks. A peer prefers its newest SA, so a rekey mends that.
void Agent::replace_other_agents_sas(const Address& source) {
    if (!context_.settings.in_pair || !context_.knows_every_sa() || start_queue_.has_tunnels_to(source)) return;
    if (unknown_spi_sources_.size() < timing::sources_of_unknown_spis) unknown_spi_sources_.insert(source);
    if (!unknown_spi_reviews_.allow(context_.now)) return;
    const std::set<Address> sources = std::exchange(unknown_spi_sources_, {});
    for (Tunnel& tunnel : tunnels_) {
        if (const std::optional<KnownPeer> peer = tunnel.known_peer(); peer && sources.contains(peer->address))
            on_tunnel(tunnel, [&] { tunnel.rekey_for_unknown_spi(); });
    }
}

// Anyone could have sent it, so it only starts a liveness check.
void Agent::handle_invalid_spi(const ike::Header& header, const Datagram& datagram) try {
    const ike::Payloads payloads(header.first, Bytes(datagram.message).from(ike::header_size));
    if (payloads.find(ike::NotifyType::invalid_spi) != nullptr && unknown_sa_answers_.allow(context_.now))
        handle_unknown_spi({0, SaEvent::Kind::unknown_spi, 0, datagram.path.remote, datagram.path.local});
} catch (const Malformed&) {
    return;
}

void Agent::log_unknown_peer(const std::string& text) {
    if (unknown_peer_messages_.allow(context_.now)) context_.log(LogMessage::Level::warning, text);
}

std::vector<Action> Agent::handle(Instant now, const SaEvent& event) {
    return collect_actions(now, [&] {
        const auto pass_to = [&](Tunnel& tunnel) { on_tunnel(tunnel, [&] { tunnel.handle(event); }); };
        const auto lacks_sa = [&](Tunnel& tunnel) {
            if (tunnel.settings().start == Start::traffic) {
                on_tunnel(tunnel, [&] { tunnel.handle({0, SaEvent::Kind::no_sa, 0, {}, {}}); });
            } else if (!tunnel.working()) {
                on_tunnel(tunnel, [&] { tunnel.traffic_waits(); });
            }
        };
        if (event.kind == SaEvent::Kind::unknown_spi) {
            handle_unknown_spi(event);
            replace_other_agents_sas(event.source);
        } else if (event.kind == SaEvent::Kind::no_sa) {
            for (Tunnel& tunnel : tunnels_) {
                const TunnelSettings& its = tunnel.settings();
                if (its.start != Start::respond && covers(its.remote, event.destination) &&
                    covers(its.local, event.source))
                    lacks_sa(tunnel);
            }
        } else if (event.kind == SaEvent::Kind::refused) {  // perhaps for want of a Child SA
            const EndpointLink* link = endpoints_.find(event.source);
            if (link == nullptr) return;
            for (const auto& [name, hop] : link->hops()) {
                with_backups(name, lacks_sa);
            }
        } else if (const auto found = context_.tunnel_of_child.find(event.child);
                   found != context_.tunnel_of_child.end()) {
            pass_to(*found->second);
        } else {
            clients_.handle(event);
        }
    });
}

std::vector<Action> Agent::advance(Instant now) {
    return collect_actions(now, [&] {
        half_open_table_.advance();
        expiring_sas_.advance();
        endpoints_.advance();
        clients_.advance();
        std::vector<Tunnel*> due;  // a few at a time, so that datagrams are not kept waiting
        for (auto entry = schedule_.begin();
             entry != schedule_.end() && entry->first <= now.steady && due.size() < 16; ++entry)
            due.push_back(entry->second);
        for (Tunnel* tunnel : due) on_tunnel(*tunnel, [] {});
    });
}

Tunnel& Agent::named(const std::string& name) const {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) throw std::invalid_argument("there is no such tunnel");
    return *found->second;
}

std::vector<Action> Agent::rekey(Instant now, const std::string& name, bool ike_sa) {
    Tunnel& tunnel = named(name);
    if (!tunnel.up()) throw std::invalid_argument("the tunnel is down");
    return collect_actions(now, [&] { on_tunnel(tunnel, [&] { tunnel.rekey_soon(ike_sa); }); });
}

std::vector<Action> Agent::connect(Instant now, const std::string& name, bool wanted) {
    Tunnel& tunnel = named(name);
    return collect_actions(now, [&] {
        if (!wanted)
            expiring_sas_.end_inherited(tunnel.settings().peer);  // an earlier agent's, which may be this tunnel's
        on_tunnel(tunnel, [&] { wanted ? tunnel.resume() : tunnel.stop(); });
    });
}

std::vector<Action> Agent::probe(Instant now, const std::string& name) {
    Tunnel& tunnel = named(name);
    return collect_actions(now, [&] { on_tunnel(tunnel, [&] { tunnel.probe(); }); });
}

std::vector<Action> Agent::check_addresses(Instant now) {
    return collect_actions(now, [&] {
        for (Tunnel& tunnel : tunnels_) on_tunnel(tunnel, [&] { tunnel.check_addresses(); });
    });
}

std::vector<Action> Agent::change_role(Instant now, GatewayRole role) {
    return collect_actions(now, [&] {
        const GatewayRole before = std::exchange(context_.role, role);
        if (role == before) return;
        if (role == GatewayRole::handing_over) clients_.send_away();
        if (role == GatewayRole::standby) {
            endpoints_.reset();
            clients_.end_all();
            expiring_sas_.end_inherited({});
        }
        if (!attached_) return;
        for (Tunnel& tunnel : tunnels_) {
            on_tunnel(tunnel, [&] {
                if (role == GatewayRole::standby) tunnel.drop_sessions();
                // The new agent may have died with SAs that the peer prefers, until it has newer ones.
                if (before == GatewayRole::handing_over) tunnel.rekey_soon(false);
            });
        }
        endpoints_.advance();
    });
}

std::vector<Action> Agent::call_peers(Instant now, const KnownPeers& known_peers) {
    return collect_actions(now, [&] {
        for (Tunnel& tunnel : tunnels_) {
            const auto found = known_peers.find(tunnel.settings().name);
            const auto known = found != known_peers.end() ? std::optional(found->second) : std::nullopt;
            if (!tunnel.working() && !tunnel.negotiating()) on_tunnel(tunnel, [&] { tunnel.call_once(known); });
        }
    });
}

std::vector<Action> Agent::stop(Instant now) {
    return collect_actions(now, [&] {
        endpoints_.stop();
        clients_.stop();
        stopping_ = true;
        last_progress_ = context_.now;
        for (Tunnel& tunnel : tunnels_) tunnel.has_sessions() ? stop_queue_.add(tunnel) : tunnel.stop();
    });
}

Time Agent::deadline() const {
    return std::min({half_open_table_.deadline(), expiring_sas_.deadline(),
                     schedule_.empty() ? never : schedule_.begin()->first, start_queue_.deadline(),
                     stop_queue_.deadline(), endpoints_.deadline(), clients_.deadline()});
}

bool Agent::idle() const {
    return removed_.empty() && half_open_table_.size() == 0 &&
           std::ranges::none_of(tunnels_, &Tunnel::has_sessions);
}

}  // namespace egw::agent
