// The half of Session that acts on what the enclave makes of the peer's messages.
#include <algorithm>

#include "host/sa_text.hh"
#include "machine/session.hh"

namespace egw::agent {
namespace {

// The idle checks of many tunnels go out together, so that the agent and the router wake less often. The
// initiator's is a little early, so that a peer with the same interval need not send one too.
Time idle_check_time(Time due, bool initiator) {
    return due - due.time_since_epoch() % 20ms - (initiator ? 40ms : 0ms);
}

}  // namespace

using ike::Fault;
using ike::Intent;
using ike::NotifyType;
using ike::ReceiveResult;
using State = IkeSa::State;

void Session::accept(const HalfOpen& half_open, const ike::Header& header, const Datagram& datagram,
                     const ike::Reply& reply) {
    began_ = half_open.began;
    nat_ = half_open.nat;
    path_ = datagram.path;
    first_spi_ = header.initiator_spi;
    shared_.context.tunnel_of_sa[reply.sa] = shared_.tunnel;
    process_message(sas_.emplace_back(IkeSa{reply.sa, State::authenticating}), datagram, reply);
}

bool Session::receive(const ike::Header& header, const Datagram& datagram) {
    const auto sa =
        std::find_if(sas_.begin(), sas_.end(), [&](const IkeSa& one) { return one.spi == header.receiver_spi(); });
    if (sa == sas_.end()) return false;
    if (header.first == ike::PayloadType::notify && header.exchange != ike::Exchange::sa_init) {
        process_unprotected_notify(*sa, header, datagram.message);
    }
    ike::Call call = call_for(*sa);
    call.data = datagram.message;
    if (sa->state == State::starting || header.exchange == ike::Exchange::informational)
        call.path = datagram.path;  // RFC 7296 2.23: the hashes are of this packet's
    const ike::Reply reply = shared_.context.call(call);
    if (reply.receive_result == ReceiveResult::repeated)
        shared_.context.repeat(sa->spi, datagram.path, sa->last_response);
    if (reply.receive_result != ReceiveResult::request && reply.receive_result != ReceiveResult::response)
        return true;

    if (reply.receive_result == ReceiveResult::response && sa->request) {
        unanswered_ = false;
        round_trip_ = std::min(round_trip_, std::chrono::ceil<Duration>(shared_.context.now - sa->request->sent));
    }
    if (sa->state == State::starting) {
        process_init_response(*sa, reply);
    } else if (reply.continued) {
        continue_request(*sa, reply);
    } else {
        process_message(*sa, datagram, reply);
    }
    if (reply.closed) {
        shared_.expiring_sas.keep_sa(sa->spi, std::move(sa->last_response));
        sas_.erase(sa);
    }
    check_alive();
    return true;
}

// RFC 7296 2.21.4: anyone could have sent it, so it ends nothing by itself. A new IKE SA is tried beside this one.
void Session::process_unprotected_notify(IkeSa& sa, const ike::Header& header, Bytes message) try {
    if (!sa.request || !sa.peer_has_it || !header.response()) return;
    const auto own = Reader(sa.request->messages.front()).get<ike::Header>();
    if (own.id == header.id && own.initiator_spi == header.initiator_spi &&
        own.responder_spi == header.responder_spi &&
        ike::Payloads(header.first, message.from(ike::header_size)).find(NotifyType::invalid_ike_spi) != nullptr) {
        sa.request->overdue = sa.request->invalid_spi_received = true;
    }
} catch (const Malformed&) {
    return;
}

// An error here is not authentic either, so the request stays out (RFC 7296 2.21.1).
void Session::process_init_response(IkeSa& sa, const ike::Reply& reply) {
    if (!sa.request) return;
    IkeSa::Request& request = *sa.request;
    if (reply.failure) {
        request.explained = true;
        if (!retry_request(sa, request.parameters, *reply.failure)) report(*reply.failure, Subject::ike_sa);
        return;
    }
    nat_ = {reply.local_nat, reply.remote_nat, reply.forced_udp};
    if (nat_.any()) path_ = esp_path(path_, nat_);
    sa.state = State::authenticating;
    await(sa, {Intent::create_child}, reply);
}

// Packets for a Child SA that we have asked for stay held through its additional key exchanges.
void Session::continue_request(IkeSa& sa, const ike::Reply& reply) {
    if (!sa.request) return;
    IkeSa::Request earlier = std::move(*sa.request);
    await(sa, std::move(earlier.parameters), reply);
    if (sa.request && reply.offered_child == 0)
        sa.request->early_packet_hold = std::move(earlier.early_packet_hold);
}

void Session::process_message(IkeSa& sa, const Datagram& datagram, const ike::Reply& reply) {
    Context& context = shared_.context;
    const bool asked = reply.receive_result == ReceiveResult::response;
    const bool authenticating = sa.state == State::authenticating;
    const auto request = asked ? std::exchange(sa.request, std::nullopt) : std::nullopt;  // ends after the install
    const RequestParameters parameters = request ? request->parameters : RequestParameters();
    sa.peer_has_it = asked || !authenticating;
    last_heard_ = context.now;
    probe_at_ = shared_.settings.liveness != 0s
                    ? idle_check_time(context.now + shared_.settings.liveness, initiator_)
                    : never;

    children_.heard(reply.receive_result);
    if (reply.new_sa) authenticating ? establish(sa, *reply.new_sa) : add_successor(sa, *reply.new_sa, reply);
    note_lifetimes(reply);
    if (reply.new_child && !over_) {
        children_.add(*reply.new_child, reply);
        shared_.expiring_sas.peer_has_new_child(path_.remote);
    }
    for (const uint32_t child : reply.deleted_children) children_.deleted(child);
    if (!reply.deleted_children.empty() &&
        (shared_.settings.start == Start::always || (asked && !children_.any_stays())))
        coverage_.check_by(asked ? context.now
                                 : shared_.context.random_time(timing::first_pause, timing::peer_goes_first));

    if (!asked) sa.last_response = reply.messages;
    context.send(asked ? path_ : datagram.path, reply.messages);
    follow_peer(datagram, reply);
    if (parameters.intent == Intent::check_return_routability && !path_unchecked_ && !reply.failure)
        move_children();
    if (asked && (reply.new_sa || reply.new_child)) forgotten_rekeys_ = 0;

    first_child_failed_ = !reply.new_child && (first_child_failed_ || (authenticating && reply.failure));
    peer_deleted_ = reply.closed && !asked && !reply.failure && !first_child_failed_;
    if (!reply.failure) return;
    const Fault fault = reply.failure->fault;
    rejected_ =
        asked && authenticating && reply.failure->notify == NotifyType::authentication_failed &&
        (fault == Fault::refused_by_peer || (fault == Fault::unknown_identity && shared_.settings.remote_is_dn()));
    if (!asked || reply.closed) {
        report(*reply.failure, !reply.about_child ? Subject::ike_sa
                               : authenticating   ? Subject::first_child
                                                  : Subject::later_child);
    } else if (authenticating) {
        report(*reply.failure, Subject::first_child);
        coverage_.refused(*reply.failure);
    } else if (over_ || !retry_request(sa, parameters, *reply.failure)) {
        failed(sa, parameters, *reply.failure);
    }
}

// With MOBIKE, only UPDATE_SA_ADDRESSES moves the IKE SA (RFC 4555 3.5 and 3.8).
void Session::follow_peer(const Datagram& datagram, const ike::Reply& reply) {
    const Path& path = datagram.path;
    mobike_ |= reply.mobike;
    if (path.local_port == nat_traversal_port && path_.local_port != nat_traversal_port &&
        path.remote == path_.remote)
        path_ = path;  // RFC 7296 2.23: a peer may go there at any time
    if (!mobike_ && path.local_port == path_.local_port) update_peer_address(path.remote, path.remote_port);
    if (!reply.update_addresses) return;
    if (!children_path_.remote.valid()) children_path_ = esp_path(path_, nat_);
    if (path.remote != path_.remote || path.remote_port != path_.remote_port)
        shared_.event_log.info("the peer has moved to " + host::to_text(path.remote) + " port " +
                               std::to_string(path.remote_port));
    path_ = path;
    nat_ = {reply.local_nat, reply.remote_nat, reply.forced_udp};
    keepalive_at_ = nat_.local || nat_.forced ? shared_.context.now + shared_.settings.keepalive : never;
    path_unchecked_ = true;
    for (IkeSa& sa : sas_) {
        if (sa.request) sa.request->resend = shared_.context.now;
    }
}

// An SA in UDP can take another peer's address. Any other change needs new SAs.
void Session::move_children() {
    const Path before = std::exchange(children_path_, {});
    const Path path = esp_path(path_, nat_);
    if (encode(before) == encode(path)) return;
    const bool movable = before.local == path.local && before.local_port != 0 && path.local_port != 0;
    movable ? children_.move_to(path) : rekey_soon(false);
}

void Session::stale_by(Time time) {
    if (time < stale_at_) stale_at_ = renew_at_ = time;
}

// A new authentication starts early enough to be sent again. If that brings the same certificate, there is no
// third.
void Session::note_lifetimes(const ike::Reply& reply) {
    const Context& context = shared_.context;
    const Duration timeout = shared_.settings.timeout;
    if (reply.own_certificate_changed) stale_by(context.now);
    if (reply.auth_lifetime) {
        const Duration lifetime = std::chrono::seconds(*reply.auth_lifetime);
        stale_by(context.now + std::max<Duration>({1s, lifetime / 2, lifetime - std::max(lifetime / 10, timeout)}));
    }
    if (!reply.certificate_expires) return;
    certificate_expires_ = reply.certificate_expires;
    const uint64_t seconds = *certificate_expires_ - std::min(*certificate_expires_, context.seconds_since_1970);
    const Duration left = std::chrono::seconds(std::min<uint64_t>(seconds + 1, INT32_MAX));
    expire_at_ = context.now + left;
    if (left > 2 * timeout) stale_by(expire_at_ - 2 * timeout);
}

void Session::activate(IkeSa& sa, const ike::NewSa& made) {
    sa.state = State::active;
    sa.suite = made.suite;
    sa.wrapped_key = made.wrapped_key;
    sa.rekey_at = shared_.rekey_time(shared_.settings.ike_lifetime);
    sa.close_at = shared_.expiry_time(shared_.settings.ike_lifetime);
}

void Session::establish(IkeSa& sa, const ike::NewSa& made) {
    const Time now = shared_.context.now;
    activate(sa, made);
    established_ = now;
    initial_contact_ = made.initial_contact;
    if (nat_.local || nat_.forced) keepalive_at_ = now + shared_.settings.keepalive;
    if (initiator_ || shared_.settings.start == Start::always)
        coverage_.check_by(initiator_ ? now : now + timing::peer_goes_first);
    ++shared_.event_log.connections;
    shared_.event_log.info("connected to " + peer_text() + (nat_.any() ? ", with ESP in UDP: " : ": ") +
                           to_text(sa.suite));
}

// RFC 7296 2.8.2: whoever made the surviving IKE SA deletes the old one, and whoever made the redundant one
// deletes that.
void Session::add_successor(IkeSa& old, const ike::NewSa& made, const ike::Reply& reply) {
    const bool asked = reply.receive_result == ReceiveResult::response;
    const Time now = shared_.context.now;
    if (!reply.redundant) {
        for (IkeSa& sa : sas_) sa.retire(asked && &sa == &old ? now : shared_.peer_delete_deadline());
        ++shared_.event_log.ike_rekeys;
    } else {  // the peer's rekey may still have additional key exchanges to come
        old.rekey_at = now + timing::after_refusal;
    }
    IkeSa& successor = sas_.emplace_back(IkeSa{made.sa});
    shared_.context.tunnel_of_sa[successor.spi] = shared_.tunnel;
    activate(successor, made);
    successor.peer_has_it = asked;
    if (reply.redundant || over_) return successor.retire(now);
    shared_.event_log.info("rekeyed the IKE SA: " + to_text(successor.suite));
}

// RFC 7296 1.3 and 2.6.1. An answer that asks for what we have just sent is a late copy.
bool Session::retry_request(IkeSa& sa, RequestParameters parameters, const ike::Failure& failure) {
    if (failure.fault != Fault::refused_by_peer || sa.state == State::retired) return false;
    const bool starting = sa.state == State::starting;
    if (failure.notify == NotifyType::cookie && starting) {
        if (parameters.cookie == failure.detail) return true;
        parameters.cookie = failure.detail;
    } else if (failure.notify == NotifyType::invalid_ke_payload && failure.detail.size() == 2) {
        const uint16_t group = Bytes(failure.detail).u16(0);
        if (parameters.group == group) return starting;
        parameters.group = group;
    } else {
        return false;
    }
    if (parameters.intent == Intent::rekey_child && !children_.in_service(parameters.child)) return true;
    if (++parameters.retries > timing::retries) return false;
    if (starting) parameters.intent = Intent::retry;
    send_request(sa, std::move(parameters));
    return true;
}

void Session::failed(IkeSa& sa, const RequestParameters& parameters, const ike::Failure& failure) {
    const bool about_child = parameters.intent == Intent::create_child || parameters.intent == Intent::rekey_child;
    if (parameters.intent != Intent::create_child || !coverage_.satisfied())
        report(failure, about_child ? Subject::later_child : Subject::ike_sa, parameters.subnets);
    if (failure.notify == NotifyType::state_not_found && ++forgotten_rekeys_ > timing::retries)
        return close();  // RFC 9370 2.2.4
    if (parameters.intent == Intent::create_child) coverage_.refused(failure);
    if (parameters.intent == Intent::rekey_child) {
        children_.rekey_failed(parameters.child, failure);
        if (failure.notify == NotifyType::child_sa_not_found) coverage_.check_by(shared_.after_collision());
    }
    if (parameters.intent == Intent::rekey) {
        sa.rekey_at = shared_.retry_time(failure);
    }
}

void Session::report(const ike::Failure& failure, Subject subject, const SelectorCoverage::Subnets& asked) {
    const bool routine = failure.fault == Fault::other_group || failure.fault == Fault::collision ||
                         failure.notify == NotifyType::temporary_failure ||
                         failure.notify == NotifyType::child_sa_not_found;
    if (routine) return;
    TunnelSettings shown = shared_.settings;
    if (!asked.local.empty()) std::tie(shown.local, shown.remote) = std::tie(asked.local, asked.remote);
    shared_.event_log.fail(explain(failure, subject, shown));
}

// RFC 7296 2.23: only a peer behind a NAT moves, and an end that is behind one itself does not follow. But a
// responder's NAT must be a fixed mapping, as a cloud's public address is, so a responder does.
void Session::update_peer_address(const Address& address, uint16_t port) {
    if (!nat_.remote || (nat_.local && initiator_) || port == 0 || address.version != path_.remote.version ||
        (address == path_.remote && port == path_.remote_port)) {
        return;
    }
    path_.remote = address;
    path_.remote_port = port;
    path_.local_port = nat_traversal_port;
    children_.move_to(path_);
    shared_.event_log.info("the peer has moved to " + peer_text() + " port " + std::to_string(port));
}

}  // namespace egw::agent
