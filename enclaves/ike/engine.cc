#include "ike/engine.hh"

#include "ike/exchanges.hh"
#include "ike/trace.hh"

namespace egw::ike {
namespace {

using Phase = IkeSa::Phase;

bool authenticated(const IkeSa& sa) {
    return sa.phase == Phase::established || sa.phase == Phase::replaced;
}

// RFC 7296 2.21.2 and 2.21.3. Until the peer is authenticated, every error is the SA's end.
bool fatal(const IkeSa& sa, const Failure& failure) {
    return !authenticated(sa) || failure.notify == NotifyType::invalid_syntax;
}

PayloadWriter process_request(ExchangeContext& context, Exchange exchange, const Payloads& payloads) {
    if (exchange == Exchange::auth && context.sa.phase == Phase::authenticating)
        return auth::process_request(context, payloads);
    if (exchange == Exchange::informational) return informational::process_request(context, payloads);
    if (exchange == Exchange::followup_ke) return followup::process_request(context, payloads);
    expect(exchange == Exchange::create_child_sa);
    if (!payloads.find(PayloadType::initiator_selectors)) return rekey::process_request(context, payloads);
    PayloadWriter writer;
    child::process_request(context, payloads, writer);
    return writer;
}

void receive_request(ExchangeContext& context, const Header& header, const DecryptedMessage& plain) {
    IkeSa& sa = context.sa;
    Reply& reply = context.reply;
    reply.receive_result = ReceiveResult::request;
    ++sa.peer_requests;
    std::optional<Failure> failure = attempt([&] {
        if (header.exchange == Exchange::intermediate && sa.phase == Phase::authenticating)
            return intermediate::process_request(context, header, plain);
        send_response(context, header,
                      process_request(context, header.exchange, read_payloads(plain.first, plain.bytes)));
    });
    if (!failure) return;
    PayloadWriter writer;
    add_error(writer, *failure);
    reply.closed = fatal(sa, *failure);
    reply.failure = std::move(failure);
    send_response(context, header, writer);
}

void process_response(ExchangeContext& context, Request& request, const Header& header,
                      const DecryptedMessage& plain) {
    if (request.exchange == Exchange::intermediate)
        return intermediate::process_response(context, request, header, plain);
    const Payloads payloads = read_payloads(plain.first, plain.bytes);
    if (request.exchange == Exchange::informational)
        return informational::process_response(context, request, payloads);
    if (request.exchange == Exchange::auth) return auth::process_response(context, request, payloads);
    if (request.exchange == Exchange::followup_ke) return followup::process_response(context, request, payloads);
    request.intent == Intent::rekey ? rekey::process_response(context, request, payloads)
                                    : child::process_response(context, request, payloads);
}

// The request is taken out first, so whatever happens, no second response can meet it (trust rule 2).
void receive_response(ExchangeContext& context, const Header& header, const DecryptedMessage& plain) {
    IkeSa& sa = context.sa;
    context.reply.receive_result = ReceiveResult::response;
    const std::unique_ptr<Request> request = std::move(sa.request);
    const std::optional<Failure> failure = attempt([&] { process_response(context, *request, header, plain); });
    if (!failure) return;
    context.reply.failure = failure;
    context.reply.closed = fatal(sa, *failure) || request->exchange == Exchange::informational;

    // The peer takes the SA to be in order. One message tells it otherwise; if that is lost, its checks will.
    if (context.reply.closed && failure->fault != Fault::refused_by_peer) {
        PayloadWriter writer;
        if (sa.session == nullptr) writer.notify(NotifyType::authentication_failed);
        send_request(context, {}, informational::add_ike_deletion(writer));
    }
}

bool expected(const IkeSa& sa, const Header& header) {
    if (header.response())
        return sa.request && sa.request->exchange == header.exchange && header.id == sa.own_requests - 1;
    if (header.id != sa.peer_requests || header.id == UINT32_MAX) return false;
    if (sa.disallowed()) return false;  // should the host not close it, the peer's liveness checks will
    return authenticated(sa) ||
           (sa.phase == Phase::authenticating && !sa.initiator &&
            header.exchange == (sa.handshake->groups.empty() ? Exchange::auth : Exchange::intermediate));
}

// Our own messages, reflected, have the wrong flag, and the wrong keys if that is changed.
void receive(ExchangeContext& context, const Header& header) {
    IkeSa& sa = context.sa;
    if (header.from_initiator() == sa.initiator || header.initiator_spi != sa.initiator_spi) return;
    if (sa.phase == Phase::starting) return sa_init::process_response(context, header);
    if (header.responder_spi != sa.responder_spi || sa.encrypted_payload.suite().cipher == nullptr) return;

    const bool repeated = !header.response() && sa.peer_requests != 0 && header.id == sa.peer_requests - 1;
    if (!repeated && !expected(sa, header)) return;
    const bool rekeyed = repeated && sa.handshake && sa.handshake->previous_keys.suite().cipher != nullptr;
    std::optional<DecryptedMessage> plain =
        (rekeyed ? sa.handshake->previous_keys : sa.encrypted_payload).decrypt(header, context.call.data);
    if (!plain) return;
    if (repeated) {
        if (plain->number == 1) context.reply.receive_result = ReceiveResult::repeated;  // RFC 7383 2.6.1
        return;
    }
    if (header.exchange == Exchange::create_child_sa || header.exchange == Exchange::followup_ke)
        context.sk_d = sa.key_wrapper.unwrap(context.call.wrapped_key);

    context.reply.receive_result = ReceiveResult::fragment;
    plain = (header.response() ? sa.response_parts : sa.request_parts).add(std::move(*plain));
    if (!plain) return;
    Header whole = header;
    whole.first = plain->first;
    trace(context.call, context.reply, false, whole, plain->bytes);
    header.response() ? receive_response(context, header, *plain) : receive_request(context, header, *plain);
}

void build_request(ExchangeContext& context) {
    const IkeSa& sa = context.sa;
    const Intent intent = context.call.intent;
    if (sa.disallowed() && intent != Intent::close) reject(Fault::disallowed, NotifyType::no_additional_sas);
    if (intent == Intent::review) {
        context.reply.own_certificate_changed = sa.session && sa.session->own_certificate_changed;
        return;
    }
    if (intent == Intent::start || intent == Intent::retry) {
        require(sa.phase == Phase::starting, Status::wrong_state);
        return sa_init::build_request(context);
    }
    require(authenticated(sa) && sa.request == nullptr, Status::wrong_state);
    if (intent == Intent::delete_child || intent == Intent::close || intent == Intent::probe ||
        intent == Intent::ask_to_reauthenticate || intent == Intent::check_return_routability)
        return informational::build_request(context);
    require(sa.phase == Phase::established, Status::wrong_state);
    if (intent == Intent::rekey) return rekey::build_request(context);
    require(intent == Intent::create_child || intent == Intent::rekey_child, Status::bad_argument);
    child::build_request(context);
}

IkeSa& begin_sa(State& state, Bytes tunnel_name) {
    IkeSa sa = make_sa(state, true);
    sa.handshake = std::make_unique<Handshake>();
    sa.handshake->tunnel = &state.policy->named(tunnel_name);
    return insert_sa(state, std::move(sa));
}

// Only the keys that recognise a repeated request remain.
void close(IkeSa& sa) {
    sa.phase = Phase::closed;
    sa.handshake = nullptr;
    sa.request = nullptr;
    sa.awaiting_followup = nullptr;
    sa.session = nullptr;
    sa.key_wrapper = {};
    sa.request_parts = {};
    sa.response_parts = {};
}

}  // namespace

Reply serve(State& state, const Call& call) {
    Reply reply;
    std::optional<Header> header;
    if (call.intent == Intent::receive) {
        header = read_header(call.data);
        if (!header || header->major_version() != 2 || call.data.size() > limits::ike_size) return reply;
        if (call.sa == 0) {
            sa_init::process_request(state, call, *header, reply);
            return reply;
        }
    }
    require(call.intent == Intent::start || state.sas.count(call.sa) != 0, Status::no_such_sa);
    IkeSa& sa = call.intent == Intent::start ? begin_sa(state, call.data) : state.sas.at(call.sa);
    reply.sa = sa.own_spi();
    if (call.intent == Intent::forget) {
        if (sa.half_open) --state.half_open;
        state.sas.erase(call.sa);
        return reply;
    }

    if (sa.session && sa.session->expires() < state.policy->bound_time(call.time)) sa.session->move_to(nullptr);
    if (sa.awaiting_followup && sa.awaiting_followup->expires < call.time) sa.awaiting_followup = nullptr;
    ExchangeContext context{state, sa, call, reply, {}};
    if (header) {
        receive(context, *header);
    } else {
        reply.failure = attempt([&] { build_request(context); });
    }
    if (sa.tunnel() == nullptr || sa.tunnel()->action != Action::terminate) hide_traced_selectors(reply);
    if (reply.closed) close(sa);
    return reply;
}

}  // namespace egw::ike
