// IKE_AUTH (RFC 7296 1.2 and 2.15). No session, and so no Child SA, exists until the peer's AUTH is verified.
#include "ike/exchanges.hh"
#include "ike/identity.hh"
#include "ike/signature.hh"

namespace egw::ike::auth {
namespace {

constexpr uint8_t shared_key_method = 2, signature_method = 14;
constexpr std::string_view key_pad = "Key Pad for IKEv2";

// Ours always starts with the IKE_SA_INIT message that we made, and so holds our own nonce and key share.
SecretBytes signed_octets(const IkeSa& sa, bool own, Bytes id_payload) {
    const Handshake& handshake = *sa.handshake;
    return join<SecretBytes>(
        own ? handshake.own_message : handshake.peer_message,
        own == sa.initiator ? handshake.responder_nonce : handshake.initiator_nonce,
        sa.encrypted_payload.suite().prf(own ? handshake.own_sk_p : handshake.peer_sk_p, id_payload));
}

SecretBytes shared_key_code(const IkeSa& sa, const Tunnel& tunnel, Bytes octets) {
    const IkeSuite& suite = sa.encrypted_payload.suite();
    return suite.prf(suite.prf(tunnel.credential.shared_key, text_bytes(key_pad)), octets);
}

void add_auth_payloads(const IkeSa& sa, const Tunnel& tunnel, PayloadWriter& writer) {
    const Credential& credential = tunnel.credential;
    const Buffer id = write_identity(tunnel.rules.local_id);
    writer.add(sa.initiator ? PayloadType::initiator_id : PayloadType::responder_id, id);
    for (const Buffer& der : credential.certificates)
        writer.add(PayloadType::certificate, join(encode(x509_signature_encoding), der));
    if (sa.initiator) {
        if (tunnel.authorities != nullptr)
            writer.add(PayloadType::certificate_request, tunnel.authorities->request());
        writer.add(PayloadType::responder_id, write_identity(tunnel.rules.remote_id));
    }
    const SecretBytes octets = signed_octets(sa, true, id);
    const auto add = [&](uint8_t method, Bytes data) {
        writer.add(PayloadType::auth, join(encode(uint32_t{method} << 24), data));
    };
    if (credential.private_key != nullptr) {
        add(signature_method, sign(credential.private_key.get(), sa.handshake->peer_hashes, octets));
    } else {
        add(shared_key_method, shared_key_code(sa, tunnel, octets));
    }
}

void verify_auth(const ExchangeContext& context, const Tunnel& tunnel, const Payloads& payloads, Bytes id) {
    const std::optional<Bytes> payload = payloads.find(PayloadType::auth);
    if (!payload) reject_peer(Fault::wrong_method);
    Reader proof(*payload);
    const uint8_t method = proof.take(4)[0];
    if (method != (tunnel.authorities != nullptr ? signature_method : shared_key_method))
        reject_peer(Fault::wrong_method, encode(method));

    const SecretBytes octets = signed_octets(context.sa, false, id);
    if (tunnel.authorities == nullptr) {
        if (!crypto::equal_secrets(shared_key_code(context.sa, tunnel, octets), proof.rest()))
            reject_peer(Fault::wrong_shared_key);
        return;
    }
    auto [certificate, chain] = tunnel.authorities->verify(payloads.all(PayloadType::certificate),
                                                           context.state.policy->bound_time(context.call.time));
    if (!certifies(certificate.get(), tunnel.rules.remote_id)) reject_peer(Fault::identity_not_listed, id);
    check_signature(X509_get0_pubkey(certificate.get()), proof.rest(), octets);
    context.sa.handshake->chain = std::make_unique<VerifiedChain>(std::move(chain));
}

// The peer's identity finds the tunnel. If several share it, the identity that it asks of us decides, or else
// its proof.
const Tunnel& identify(ExchangeContext& context, const Payloads& payloads) {
    const Bytes id = payloads.need(PayloadType::initiator_id);
    const std::optional<Bytes> wanted = payloads.find(PayloadType::responder_id);
    const Proposal suite = context.sa.encrypted_payload.suite().transforms();
    Failure failure{Fault::unknown_identity, NotifyType::authentication_failed, copy_of(id)};
    for (const Tunnel* tunnel : context.state.policy->for_peer(context.sa.handshake->peer, read_identity(id))) {
        context.reply.tunnel = tunnel->rules.name;
        const auto its_failure = attempt([&] {
            if (wanted && canonical(read_identity(*wanted)) != canonical(tunnel->rules.local_id))
                reject_peer(Fault::not_our_identity, *wanted);
            if (!has_suite(tunnel->ike, suite, Protocol::ike))
                reject_peer(Fault::no_proposal, write_offers(offers_of({suite}, Protocol::ike, 0, 0)));
            verify_auth(context, *tunnel, payloads, id);
        });
        if (!its_failure) return *tunnel;
        failure = *its_failure;
    }
    reject(failure.fault, failure.notify, failure.detail);
}

// A Child SA that fails leaves the IKE SA standing, unless the message is malformed (RFC 7296 2.21.2).
template <typename MakeChild>
void establish(ExchangeContext& context, const Tunnel& tunnel, const Payloads& payloads, MakeChild make_child) {
    IkeSa& sa = context.sa;
    sa.session = std::make_shared<Session>(tunnel);
    sa.session->chain = std::move(sa.handshake->chain);
    sa.session->own_certificate_changed = sa.handshake->own_certificate_changed;
    context.sk_d = std::move(sa.handshake->sk_d);
    const std::optional<Failure>& failure = context.reply.failure = attempt(make_child);
    if (failure && failure->notify == NotifyType::invalid_syntax)
        reject(failure->fault, failure->notify, failure->detail);

    wipe(std::move(sa.handshake->own_sk_p));
    wipe(std::move(sa.handshake->peer_sk_p));
    sa.handshake = nullptr;
    sa.phase = IkeSa::Phase::established;
    if (std::exchange(sa.half_open, false)) --context.state.half_open;
    context.reply.auth_lifetime = read_auth_lifetime(payloads);
    if (sa.session->chain) context.reply.certificate_expires = sa.session->expires();
    context.reply.own_certificate_changed = sa.session->own_certificate_changed;
    report_new_sa(context, sa, std::move(context.sk_d)).initial_contact =
        payloads.find(NotifyType::initial_contact) != nullptr;
}

}  // namespace

void build_request(ExchangeContext& context) {
    const Tunnel& tunnel = still_allowed(context.sa.handshake->tunnel);
    PayloadWriter writer;
    add_auth_payloads(context.sa, tunnel, writer);
    if (tunnel.sessions == 0) writer.notify(NotifyType::initial_contact);
    Request request = child::add_request_payloads(context, tunnel, Exchange::auth, writer);
    send_request(context, std::move(request), writer);
}

PayloadWriter process_request(ExchangeContext& context, const Payloads& payloads) {
    const Tunnel& tunnel = identify(context, payloads);
    PayloadWriter writer;
    add_auth_payloads(context.sa, tunnel, writer);
    establish(context, tunnel, payloads, [&] {
        if (payloads.find(PayloadType::sa)) child::process_request(context, payloads, writer);
    });
    if (context.reply.failure) writer.notify(context.reply.failure->notify);
    return writer;
}

void process_response(ExchangeContext& context, Request& request, const Payloads& payloads) {
    const Tunnel& tunnel = still_allowed(context.sa.handshake->tunnel);
    if (!payloads.find(PayloadType::auth)) reject_if_error(payloads);
    const Bytes id = payloads.need(PayloadType::responder_id);
    if (canonical(read_identity(id)) != canonical(tunnel.rules.remote_id)) reject_peer(Fault::unknown_identity, id);
    verify_auth(context, tunnel, payloads, id);
    establish(context, tunnel, payloads, [&] { child::process_response(context, request, payloads); });
}

}  // namespace egw::ike::auth
