// IKE_AUTH (RFC 7296 1.2 and 2.15). No session, and so no Child SA, exists until the peer's AUTH is verified.
#include "ike/exchanges.hh"
#include "ike/identity.hh"
#include "ike/signature.hh"

namespace egw::ike::auth {
namespace {

constexpr uint8_t ppk_id_fixed = 2;  // RFC 8784 5.1
constexpr std::string_view key_pad = "Key Pad for IKEv2";

// RFC 8784 3, for SK_d, SK_pi and SK_pr.
SecretBytes with_ppk(const IkeSa& sa, const Tunnel& tunnel, const SecretBytes& key) {
    return tunnel.ppk.empty() ? key : sa.encrypted_payload.suite().prf_plus(tunnel.ppk, key, key.size());
}

// Ours always starts with the IKE_SA_INIT message that we made, and so holds our own nonce and key share.
SecretBytes signed_octets(const IkeSa& sa, const Tunnel& tunnel, bool own, Bytes id_payload) {
    const Handshake& handshake = *sa.handshake;
    const SecretBytes sk_p = with_ppk(sa, tunnel, own ? handshake.own_sk_p : handshake.peer_sk_p);
    return join<SecretBytes>(own ? handshake.own_message : handshake.peer_message,
                             own == sa.initiator ? handshake.responder_nonce : handshake.initiator_nonce,
                             sa.encrypted_payload.suite().prf(sk_p, id_payload), intermediate::int_auth(sa));
}

// RFC 8784 3. A tunnel's PPK is mandatory. A peer that offers one for a tunnel with none may prove itself without.
Bytes proof_for_ppk(const IkeSa& sa, const Tunnel& tunnel, const Payloads& payloads, Bytes auth_data) {
    const Notify* named = payloads.find(NotifyType::ppk_identity);
    if (!sa.handshake->use_ppk || named == nullptr) {
        if (sa.handshake->use_ppk || !tunnel.ppk.empty()) reject_peer(Fault::no_ppk);
        return auth_data;
    }
    if (sa.initiator) return auth_data;
    const Bytes id = named->data.from(std::min<size_t>(named->data.size(), 1));
    if (!tunnel.ppk.empty() && same(id, tunnel.ppk_id)) return auth_data;
    const Notify* without = payloads.find(NotifyType::no_ppk_auth);
    if (!tunnel.ppk.empty() || without == nullptr) reject_peer(Fault::unknown_ppk, id);
    return without->data;
}

SecretBytes shared_key_code(const IkeSa& sa, const Tunnel& tunnel, Bytes octets) {
    const IkeSuite& suite = sa.encrypted_payload.suite();
    return suite.prf(suite.prf(tunnel.credential.shared_key, text_bytes(key_pad)), octets);
}

void add_auth_payloads(const ExchangeContext& context, const Tunnel& tunnel, PayloadWriter& writer) {
    const IkeSa& sa = context.sa;
    const Credential& credential = tunnel.credential;
    const Buffer id = write_identity(tunnel.rules.local_id);
    writer.add(sa.initiator ? PayloadType::initiator_id : PayloadType::responder_id, id);
    for (const Buffer& der : credential.certificates)
        writer.add(PayloadType::certificate, join(encode(x509_signature_encoding), der));
    if (sa.initiator) {
        if (tunnel.authorities != nullptr)
            writer.add(PayloadType::certificate_request, tunnel.authorities->request());
        if (!context.call.omit_responder_id)
            writer.add(PayloadType::responder_id, write_identity(tunnel.rules.remote_id));
    }
    const SecretBytes octets = signed_octets(sa, tunnel, true, id);
    const AuthPayload auth =
        credential.private_key != nullptr
            ? sign(credential.private_key.get(), sa.handshake->peer_hashes, tunnel.sha1_signatures, octets)
            : AuthPayload{AuthMethod::shared_key, copy_of(shared_key_code(sa, tunnel, octets))};
    writer.add(PayloadType::auth, join(encode(auth.method, uint8_t{0}, uint16_t{0}), auth.data));
    if (!tunnel.ppk.empty())
        writer.notify(NotifyType::ppk_identity,
                      sa.initiator ? join(encode(ppk_id_fixed), tunnel.ppk_id) : Buffer());
}

void verify_auth(const ExchangeContext& context, const Tunnel& tunnel, const Payloads& payloads, Bytes id) {
    const std::optional<Bytes> payload = payloads.find(PayloadType::auth);
    if (!payload) reject_peer(Fault::wrong_method);
    Reader reader(*payload);
    const auto method = static_cast<AuthMethod>(reader.take(4)[0]);
    if ((method == AuthMethod::shared_key) != (tunnel.authorities == nullptr))
        reject_peer(Fault::wrong_method, encode(method));

    const Bytes proof = proof_for_ppk(context.sa, tunnel, payloads, reader.rest());
    const SecretBytes octets = signed_octets(context.sa, tunnel, false, id);
    if (tunnel.authorities == nullptr) {
        if (!crypto::equal_secrets(shared_key_code(context.sa, tunnel, octets), proof))
            reject_peer(Fault::wrong_shared_key);
        return;
    }
    auto [certificate, chain] = tunnel.authorities->verify(payloads.all(PayloadType::certificate),
                                                           context.state.policy->bound_time(context.call.time));
    if (!certifies(certificate.get(), tunnel.rules.remote_id)) reject_peer(Fault::identity_not_listed, id);
    check_signature(X509_get0_pubkey(certificate.get()), {method, copy_of(proof)}, tunnel.sha1_signatures, octets);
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
    context.sk_d = with_ppk(sa, tunnel, sa.handshake->sk_d);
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
    add_auth_payloads(context, tunnel, writer);
    if (tunnel.sessions == 0 && !context.call.omit_initial_contact) writer.notify(NotifyType::initial_contact);
    Request request = child::add_request_payloads(context, tunnel, Exchange::auth, writer);
    send_request(context, std::move(request), writer);
}

PayloadWriter process_request(ExchangeContext& context, const Payloads& payloads) {
    const Tunnel& tunnel = identify(context, payloads);
    PayloadWriter writer;
    add_auth_payloads(context, tunnel, writer);
    establish(context, tunnel, payloads, [&] {
        if (payloads.find(PayloadType::sa)) child::process_request(context, payloads, writer);
    });
    context.reply.mobike = context.sa.session->mobike = payloads.find(NotifyType::mobike_supported) != nullptr;
    if (context.reply.mobike) writer.notify(NotifyType::mobike_supported);  // RFC 4555 3.2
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
