#include "machine/session.hh"

#include <algorithm>

#include "host/sa_text.hh"

namespace egw::agent {

using ike::Intent;
using State = IkeSa::State;

void Session::initiate(const Address& source, const Address& peer, uint16_t port) {
    initiator_ = true;
    began_ = shared_.context.now;
    path_ = {source, peer, port == ike::port ? ike::port : nat_traversal_port, port};
    ike::Call call = call_for({});
    call.intent = Intent::start;
    call.data = text_bytes(shared_.settings.name);
    const ike::Reply reply = shared_.context.call(call);
    IkeSa& sa = sas_.emplace_back(IkeSa{reply.sa});
    first_spi_ = sa.spi;
    shared_.context.tunnel_of_sa[sa.spi] = shared_.tunnel;
    await(sa, {}, reply);
}

ike::Call Session::call_for(const IkeSa& sa) const {
    ike::Call call;
    call.sa = sa.spi;
    call.wrapped_key = sa.wrapped_key;
    call.path = sa.state == State::starting     ? path_
                : children_path_.remote.valid() ? children_path_
                                                : esp_path(path_, nat_);
    call.force_udp = shared_.settings.forces_udp_to(path_.remote);
    call.omit_responder_id = shared_.omits_responder_id;
    call.omit_initial_contact = !shared_.context.knows_every_sa();
    return call;
}

void Session::send_request(IkeSa& sa, RequestParameters parameters) {
    ike::Call call = call_for(sa);
    call.intent = parameters.intent;
    call.child = parameters.child;
    call.group = parameters.group;
    call.data = parameters.cookie;
    call.local = parameters.subnets.local;
    call.remote = parameters.subnets.remote;
    const ike::Reply reply = shared_.context.call(call);
    if (reply.failure && reply.failure->fault == ike::Fault::disallowed && sa.state == State::active)
        return review();
    if (reply.failure) return failed(sa, parameters, *reply.failure);
    await(sa, std::move(parameters), reply);
}

void Session::await(IkeSa& sa, RequestParameters parameters, const ike::Reply& reply) {
    const Time now = shared_.context.now;
    shared_.context.send(path_, reply.messages);
    sa.request =
        IkeSa::Request{std::move(parameters), reply.messages, EarlyPacketHold(shared_.context, reply.offered_child),
                       now, now + shared_.settings.timeout};
}

// False when it is time to give up.
bool Session::retransmit(const IkeSa& sa, IkeSa::Request& request) {
    const Time now = shared_.context.now;
    if (now < std::min(request.resend, request.give_up)) return true;
    request.overdue = request.overdue || now >= request.give_up || now >= request.overdue_at;
    if (request.overdue && sa.state != State::retired && !std::exchange(request.explained, true)) {
        std::string error = "no answer from " + peer_text();
        if (sa.state == State::authenticating && nat_.any() && shared_.settings.peer_port == ike::port) {
            error += " on UDP port 4500, though it answers on port 500";
            if (!nat_.local && !nat_.remote) error += "; encap = false does without that port";
        }
        shared_.event_log.fail(error);
        unanswered_ = true;
    }
    if (now >= request.give_up) return false;
    const bool urgent = request.urgent && !request.overdue;
    request.wait =
        urgent ? request.wait * 9 / 8 : std::clamp(request.wait * 3 / 2, timing::first_wait, timing::longest_wait);
    request.resend = std::min(now + request.wait, urgent ? request.overdue_at : never);
    request.last_sent = now;
    ++shared_.event_log.retransmissions;
    if (shared_.context.tracing())
        shared_.context.trace(shared_.settings.name, path_.remote, "sent the request again");
    shared_.context.send(path_, request.messages);
    return true;
}

void Session::make_urgent(IkeSa::Request& request) const {
    if (request.overdue || std::exchange(request.urgent, true)) return;
    const Time now = shared_.context.now;
    request.wait = timing::urgent_first_wait;
    request.overdue_at = std::min(request.overdue_at, now + timing::urgent_overdue);
    const Duration patience = std::max(std::min(round_trip_, timing::urgent_overdue / 4) * 5 / 4, request.wait);
    request.resend = std::max(now, request.last_sent + patience);
}

bool Session::rekeying() const {
    return std::ranges::any_of(sas_, [](const IkeSa& sa) { return sa.asks(Intent::rekey); });
}

// While a rekey of ours is out, it is not known which IKE SA will survive.
bool Session::may_send_request() const {
    const IkeSa* sa = active();
    return sa != nullptr && !sa->request && !rekeying();
}

void Session::send_next_request(IkeSa& sa) {
    const Time now = shared_.context.now;
    if (std::exchange(path_unchecked_, false)) return send_request(sa, {Intent::check_return_routability});
    if (const Child* child = children_.to_delete()) return send_request(sa, {Intent::delete_child, child->spi});
    if (sa.rekey_at <= now) return send_request(sa, {Intent::rekey});
    if (const Child* child = children_.to_rekey()) return send_request(sa, {Intent::rekey_child, child->spi});
    if (const auto subnets = coverage_.next()) return send_request(sa, {Intent::create_child, 0, *subnets});
    if (std::exchange(ask_to_renew_, false)) return send_request(sa, {Intent::ask_to_reauthenticate});
    if (probe_at_ <= now) send_request(sa, {Intent::probe});
}

// A session with no Child SA to be had starts again, since IKE_AUTH may succeed where CREATE_CHILD_SA cannot.
void Session::check_alive() {
    const auto keeps_alive = [](const IkeSa& sa) { return sa.state != State::retired || sa.asks(Intent::rekey); };
    if (!over_ && (std::ranges::none_of(sas_, keeps_alive) || (coverage_.all_refused() && !children_.any_stays())))
        close();
}

void Session::check_authentication() {
    const Time now = shared_.context.now;
    if (!up()) return;
    if (replace_at_ <= now) {
        children_.replace();
        close();
    } else if (expire_at_ <= now ||
               certificate_expires_.value_or(UINT64_MAX) < shared_.context.seconds_since_1970) {
        shared_.event_log.fail("the peer's certificate has expired");
        close();
    }
}

bool Session::take_turn_to_renew() {
    if (!up() || renew_at_ > shared_.context.now) return false;
    renew_at_ = shared_.context.now + shared_.settings.timeout + timing::after_refusal;
    ++turns_to_renew_;
    return true;
}

void Session::replace_soon() {
    replace_at_ = std::min(replace_at_, shared_.context.now + timing::old_session_stays);
    renew_at_ = never;
}

void Session::advance() {
    Context& context = shared_.context;
    check_authentication();
    for (auto sa = sas_.begin(); sa != sas_.end();) {
        if (sa->state == State::active && sa->close_at <= context.now) {
            shared_.event_log.info("the IKE SA has expired");
            sa->retire(context.now);
        }
        const bool keep = !sa->request || retransmit(*sa, *sa->request);
        if (!keep) context.forget(sa->spi);
        sa = keep ? std::next(sa) : sas_.erase(sa);
    }
    check_alive();
    for (IkeSa& sa : sas_) {
        if (sa.state == State::active && may_send_request()) send_next_request(sa);
    }
    check_alive();
    for (IkeSa& sa : sas_) {
        if (sa.state == State::retired && !sa.request && sa.close_at <= context.now)
            send_request(sa, {Intent::close});
        if (urgent_ && sa.state == State::active && sa.request) make_urgent(*sa.request);
    }
    urgent_ = false;
    if (keepalive_at_ <= context.now) {  // RFC 3948 4
        context.send(esp_path(path_, nat_), {Buffer()});
        keepalive_at_ = context.now + shared_.settings.keepalive;
    }
}

Time Session::deadline() const {
    const bool asking = may_send_request();
    Time next = std::min(keepalive_at_, children_.deadline(asking));
    if (up()) next = std::min({next, expire_at_, renew_at_, replace_at_});
    if (asking) next = std::min({next, active()->rekey_at, coverage_.deadline(), probe_at_});
    for (const IkeSa& sa : sas_) {
        if (sa.request) next = std::min({next, sa.request->resend, sa.request->give_up});
        if (!sa.request || sa.state == State::active) next = std::min(next, sa.close_at);
    }
    return next;
}

void Session::close(Time when) {
    if (up()) shared_.event_log.info("closed an IKE SA with " + peer_text());
    const bool authenticated = established_ != never;
    over_ = true;
    keepalive_at_ = never;
    children_.give_up();
    for (IkeSa& sa : sas_) {
        sa.retire(std::max(shared_.context.now, when));
        if (!authenticated) shared_.context.forget(sa.spi);
    }
    if (!authenticated) sas_.clear();
}

void Session::drop() {
    close();
    for (const IkeSa& sa : std::exchange(sas_, {})) shared_.context.forget(sa.spi);
}

void Session::handle(const SaEvent& event) {
    const auto ours = [&](const Child& child) { return child.spi == event.child; };
    if (event.kind == SaEvent::Kind::no_sa && up()) coverage_.check_by(shared_.context.now);
    if (event.kind == SaEvent::Kind::unknown_spi) probe_at_ = std::min(probe_at_, last_heard_ + 1s);
    if (event.kind == SaEvent::Kind::unknown_spi && probe_at_ <= shared_.context.now) check_urgently();
    if (std::ranges::none_of(children_.all(), ours)) return;
    if (event.kind == SaEvent::Kind::unanswered && shared_.settings.liveness != 0s) check_urgently();
    if (event.kind == SaEvent::Kind::rekey_due) children_.rekey_soon(event.child);
    if (event.kind == SaEvent::Kind::exhausted) children_.expire(event.child);
    if (event.kind == SaEvent::Kind::moved) update_peer_address(event.source, event.port);
}

void Session::reconcile(const std::function<bool(uint32_t)>& installed, bool commands_lost) {
    if (children_.reconcile(installed, commands_lost)) {
        shared_.event_log.info("a Child SA is gone: the router has lost it, or a new policy does not allow it");
        coverage_.check_by(shared_.context.now);
    }
    if (commands_lost && nat_.any() && !children_path_.remote.valid()) children_.move_to(esp_path(path_, nat_));
}

void Session::review() {
    const auto disallowed = [&](const IkeSa& sa) {
        ike::Call call = call_for(sa);
        call.intent = Intent::review;
        const ike::Reply reply = shared_.context.call(call);
        if (reply.own_certificate_changed) stale_by(shared_.context.now);
        return reply.failure.has_value();
    };
    check_authentication();
    if (over_ || std::ranges::none_of(sas_, disallowed)) return;
    if (up()) shared_.event_log.info("the new policy does not allow the IKE SA");
    close();
}

void Session::cover_soon(const SelectorCoverage::Subnets& before) {
    if (up() && (initiator_ || shared_.settings.start == Start::always)) coverage_.follow_settings(before);
}

void Session::probe_soon() {
    probe_at_ = shared_.context.now;
}

void Session::check_urgently() {
    const auto checking = [](const IkeSa& sa) {
        return sa.state == State::active && sa.request && (sa.request->urgent || sa.request->overdue);
    };
    if (!viable() || std::ranges::any_of(sas_, checking) ||
        !shared_.context.urgent_checks.allow(shared_.context.now))
        return;
    probe_soon();
    urgent_ = true;
}

void Session::retransmit_often() {
    for (IkeSa& sa : sas_) {
        if (sa.request && !over_)
            sa.request->resend =
                std::min(sa.request->resend, sa.request->last_sent + timing::longest_wait_for_traffic);
    }
}

// RFC 7296 2.23: behind a NAT, the peer follows our packets. Otherwise it knows us by the address that is gone.
void Session::check_local_address() {
    const Context& context = shared_.context;
    if (over_ || !context.find_route || context.find_route(path_.local, path_.remote)) return;
    const std::optional<Address> source = context.source_for(path_.remote);
    if (!source) return;
    path_.local = *source;
    shared_.event_log.info("our address is now " + host::to_text(*source));
    if (!nat_.local || !up()) return close();
    probe_soon();
    rekey_soon(false);
}

void Session::expire_if_unknown_to_peer() {
    for (IkeSa& sa : sas_) {
        if (sa.request && sa.request->invalid_spi_received)
            sa.request->give_up =
                std::min(sa.request->give_up, shared_.context.now + timing::unknown_to_peer_stays);
    }
}

void Session::rekey_soon(bool ike_sa) {
    for (IkeSa& sa : sas_) {
        if (ike_sa) sa.rekey_at = shared_.context.now;
    }
    for (const Child& child : children_.all()) {
        if (!ike_sa) children_.rekey_soon(child.spi);
    }
}

bool Session::viable() const {
    const IkeSa* sa = active();
    return !over_ && (sa == nullptr || !sa->request || !sa->request->overdue);
}

bool Session::settled() const {
    return up() && may_send_request() && coverage_.deadline() > shared_.context.now;
}

const IkeSa* Session::active() const {
    const auto found =
        std::find_if(sas_.begin(), sas_.end(), [](const IkeSa& sa) { return sa.state == State::active; });
    return found != sas_.end() ? &*found : nullptr;
}

std::string Session::peer_text() const {
    return host::to_text(path_.remote);
}

}  // namespace egw::agent
