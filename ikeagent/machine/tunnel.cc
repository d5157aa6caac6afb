#include "machine/tunnel.hh"

#include <algorithm>

#include "host/sa_text.hh"

namespace egw::agent {

void Tunnel::configure(const TunnelSettings& settings, bool shares_peer) {
    shares_peer_ = shares_peer;
    // A peer may compare IDr with its own DN byte by byte, and we do not know how it has encoded that.
    shared_.omits_responder_id = settings.remote_is_dn() && !shares_peer;
    const bool other_subnets = encode(settings.local, settings.remote) != encode(settings_.local, settings_.remote);
    if (settings.start != settings_.start) wanted_ = settings.start == Start::always;
    const SelectorCoverage::Subnets before{settings_.local, settings_.remote};
    settings_ = settings;
    if (!settings.peer_error.empty()) event_log_.fail(settings.peer_error);
    pause_ = timing::first_pause;
    start_at_ = std::min(start_at_, shared_.context.now + pause_);
    for (Session& session : sessions_) {
        if (other_subnets) session.cover_soon(before);
    }
}

void Tunnel::review() {
    for (Session& session : sessions_) session.review();
}

std::pair<Address, uint16_t> Tunnel::peer_to_call() const {
    const auto [address, port] = known_peer_.value_or(KnownPeer{settings_.peer});
    return {address, port != 0 ? port : settings_.peer_port};
}

void Tunnel::initiate() {
    if (!shared_.context.may_begin_sas()) return;
    const auto [peer, port] = peer_to_call();
    known_peer_.reset();
    had_viable_session_ = true;
    renewing_ = false;
    started_at_ = shared_.context.now;
    const std::optional<Address> source = shared_.context.source_for(peer);
    if (!source) return event_log_.fail("this machine has no route to " + host::to_text(peer));
    sessions_.emplace_back(shared_).initiate(*source, peer, port);
}

// With another session sending, the new one may send only once the peer shows that it has it.
void Tunnel::accept(const HalfOpen& half_open, const ike::Header& header, const Datagram& datagram,
                    const ike::Reply& reply) {
    const bool rival = up();
    known_peer_.reset();
    had_viable_session_ = true;
    Session& session = sessions_.emplace_back(shared_);
    session.accept(half_open, header, datagram, reply);
    if (stopped_) {
        const Time now = shared_.context.now;
        session.close(std::max(now, refuse_at_));
        if (refuse_at_ <= now + timing::between_refusals)
            refuse_at_ = std::max(now, refuse_at_) + timing::between_refusals;
    }
    resolve_sessions();
    if (rival && std::ranges::count_if(sessions_, &Session::up) > 1) session.probe_soon();
}

void Tunnel::receive(const ike::Header& header, const Datagram& datagram) {
    for (Session& session : sessions_) {
        const bool was_up = session.up();
        if (!session.receive(header, datagram)) continue;
        if (session.take_rejection()) shared_.omits_responder_id = !shared_.omits_responder_id && !shares_peer_;
        if (was_up && session.closed_by_peer() && !up()) event_log_.fail("the peer closed the tunnel");
        return;
    }
}

void Tunnel::handle(const SaEvent& event) {
    const bool peer_sends = event.kind == SaEvent::Kind::unknown_spi && settings_.start == Start::traffic;
    if ((event.kind == SaEvent::Kind::no_sa || peer_sends) && !had_viable_session_) wanted_ = true;
    if (event.kind == SaEvent::Kind::no_sa || event.kind == SaEvent::Kind::unanswered) traffic_waits();
    if (event.kind == SaEvent::Kind::no_sa && wants_to_start()) initiate();  // traffic waits in no queue
    for (Session& session : sessions_) {
        if (session.up()) session.handle(event);
    }
}

void Tunnel::reconcile(const std::function<bool(uint32_t)>& installed, bool commands_lost) {
    for (Session& session : sessions_) session.reconcile(installed, commands_lost);
}

void Tunnel::rekey_soon(bool ike_sa) {
    for (Session& session : sessions_) session.rekey_soon(ike_sa);
}

void Tunnel::rekey_for_unknown_spi() {
    for (Session& session : sessions_) session.rekey_for_unknown_spi();
}

void Tunnel::stop() {
    stopped_ = true;
    refuse_at_ = {};
    for (Session& session : sessions_) session.close();
}

void Tunnel::resume() {
    stopped_ = false;
    pause_ = timing::first_pause;
    if (working()) return probe();
    const bool calls = settings_.peer != Address() && settings_.peer_error.empty();
    for (Session& session : sessions_) {  // so that the outcome is this attempt's
        if (session.over() || (calls && !session.children().any_stays())) session.close();
    }
    if (calls) initiate();
    if (!settings_.peer_error.empty()) event_log_.fail(settings_.peer_error);
}

void Tunnel::probe() {
    for (Session& session : sessions_) {
        if (session.up()) session.probe_soon();
    }
}

// A peer that refuses us is not hurried.
void Tunnel::traffic_waits() {
    traffic_waits_until_ = shared_.context.now + timing::urgent_overdue + timing::longest_wait_for_traffic;
    for (Session& session : sessions_) {
        if (session.unanswered() || (peer_silent_ && session.starting())) session.retransmit_often();
    }
}

// A new address may be what the last attempt lacked, so the next one comes soon.
void Tunnel::check_addresses() {
    pause_ = timing::first_pause;
    start_at_ = std::min(start_at_, shared_.context.now + pause_);
    for (Session& session : sessions_) session.check_local_address();
}

void Tunnel::stand_by(bool wanted) {
    if (wanted == standing_by()) return;
    shared_.sending = wanted ? SaCommandType::stand_by : SaCommandType::send;
    for (Session& session : sessions_) session.children().update_senders();
    if (up()) event_log_.info(wanted ? "stands by" : "takes the traffic");
}

void Tunnel::fail(const std::string& error) {
    event_log_.fail(error);
    had_viable_session_ = true;
    drop_sessions();
}

void Tunnel::drop_sessions() {
    for (Session& session : sessions_) session.drop();
}

void Tunnel::call_once(const std::optional<KnownPeer>& known) {
    const bool any_peer = settings_.peer == Address();
    known_peer_ = known && (any_peer || known->address == settings_.peer) ? known : std::nullopt;
    const bool can_call = settings_.peer_error.empty() && (known_peer_ || !any_peer);
    wanted_ = settings_.start == Start::always || (can_call && (known_peer_ || settings_.start == Start::respond));
    pause_ = timing::first_pause;
    start_at_ = {};
}

std::optional<KnownPeer> Tunnel::known_peer() const {
    for (auto session = sessions_.rbegin(); session != sessions_.rend(); ++session) {
        if (!session->up() || !session->viable() || !session->children().any_stays()) continue;
        const bool mapped = session->nat().remote && settings_.start == Start::respond;
        return KnownPeer{session->path().remote, mapped ? session->path().remote_port : uint16_t{0}};
    }
    return std::nullopt;
}

// When both ends started at once, both sessions work, and after a while the lower is closed by its initiator.
// Waiting leaves a peer that has a rule of its own time to apply it, so that never are both closed.
bool Tunnel::duplicate(const Session& session) const {
    return session.up() && session.initiator() && std::ranges::any_of(sessions_, [&](const Session& other) {
               return other.up() && !other.stale() && other.rank() > session.rank() &&
                      other.last_heard() >=
                          std::max(session.established(), other.established()) + timing::duplicate_settles &&
                      other.children().carries_all(session.children());
           });
}

// RFC 7296 2.4: INITIAL_CONTACT speaks for the time when its sender began. What has come up since is not stale.
void Tunnel::resolve_sessions() {
    for (Session& session : sessions_) {
        const bool initial_contact = session.take_initial_contact();
        for (Session& other : sessions_) {
            if (&other == &session || !session.up()) continue;
            if (initial_contact && other.established() < session.began()) other.drop();
            if (other.starting() && session.viable() && !session.stale()) other.close();
            if (other.established() < session.began() && session.viable() &&
                session.children().carries_all(other.children()))
                other.expire_if_unknown_to_peer();
        }
        if (duplicate(session)) {
            session.children().replace();  // the peer may send on them until our Delete arrives
            session.close();
        }
    }
    if (sessions_.size() > timing::sessions) sessions_.front().drop();
}

// A peer that we cannot call, or that did not answer the last time, is asked to authenticate again itself.
void Tunnel::renew_stale_sessions() {
    for (Session& old : sessions_) {
        if (!old.stale()) continue;
        const auto replaces = [&](const Session& one) {
            return one.up() && one.viable() && one.began() > old.established() && one.children().any_stays() &&
                   one.children().carries_all(old.children());
        };
        if (std::ranges::any_of(sessions_, replaces)) {
            old.replace_soon();
        } else if (old.take_turn_to_renew()) {
            const bool can_call = settings_.peer != Address() && settings_.peer_error.empty();
            if (!old.initiator() && (!can_call || old.turns_to_renew() > 1)) old.ask_peer_to_renew();
            const auto newer = [&](const Session& one) { return !one.over() && one.began() > old.established(); };
            renewing_ |= can_call && std::ranges::none_of(sessions_, newer);
        }
    }
    renewing_ &= std::ranges::any_of(sessions_, &Session::stale);
}

void Tunnel::resolve_senders() {
    const auto carried = [&](const Child& child) {
        return std::ranges::any_of(sessions_, [&](const Session& one) { return one.children().carries(child); });
    };
    for (Session& session : sessions_) session.children().start_senders(carried);
    for (Session& session : sessions_) session.children().stop_senders();
}

// Senders are settled before a Delete goes out, and again for what `advance` has given up.
void Tunnel::advance() {
    resolve_sessions();
    resolve_senders();
    renew_stale_sessions();
    for (Session& session : sessions_) session.advance();
    resolve_senders();
    const bool silent = !sessions_.empty() && sessions_.back().unanswered();
    sessions_.remove_if([](const Session& session) { return session.finished(); });

    const bool viable = std::ranges::any_of(sessions_, &Session::viable);
    if (viable && up() && !negotiating()) pause_ = timing::first_pause;
    if (std::exchange(had_viable_session_, viable) && !viable) {
        wanted_ = settings().start == Start::always || (settings().start == Start::traffic && up());
        start_at_ = shared_.context.random_time(pause_ / 2, pause_);
        pause_ = std::min(2 * pause_, timing::longest_pause);
        peer_silent_ = silent;
    }
    if (peer_silent_ && shared_.context.now < traffic_waits_until_)
        start_at_ = std::min(start_at_, started_at_ + timing::longest_wait_for_traffic);
}

Time Tunnel::start_time() const {
    if (!shared_.context.may_begin_sas()) return never;
    if (renewing_ && !stopped_) return {};
    return wanted_ && !stopped_ && !had_viable_session_ ? start_at_ : never;
}

Time Tunnel::deadline() const {
    Time next = wants_to_start() ? never : start_time();  // once it is due, the agent gives it a turn
    for (const Session& session : sessions_) next = std::min(next, session.deadline());
    return next;
}

bool Tunnel::negotiating() const {
    return std::ranges::any_of(sessions_, [](const Session& session) { return !session.up() && !session.over(); });
}

bool Tunnel::working() const {
    return std::ranges::any_of(sessions_, [](const Session& session) {
        return session.up() && session.viable() && session.children().any_stays();
    });
}

bool Tunnel::up() const {
    return std::ranges::any_of(
        sessions_, [](const Session& session) { return session.up() && session.children().any_stays(); });
}

}  // namespace egw::agent
