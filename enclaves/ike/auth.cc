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
    return join<SecretBytes>(own ? handshake.own_message : handshake.peer_message,
                             own == sa.initiator ? handshake.responder_nonce : handshake.initiator_nonce,
                             sa.envelope.suite().prf(own ? handshake.own_sk_p : handshake.peer_sk_p, id_payload));
}

SecretBytes shared_key_code(const IkeSa& sa, const Tunnel& tunnel, Bytes octets) {
    const IkeSuite& suite = sa.envelope.suite();
    return suite.prf(suite.prf(tunnel.credential.shared_key, text_bytes(key_pad)), octets);
}

void add_proof(const IkeSa& sa, const Tunnel& tunnel, Chain& chain) {
    const Credential& credential = tunnel.credential;
    const Buffer id = write_identity(tunnel.rules.local_id);
    chain.add(sa.initiator ? PayloadType::initiator_id : PayloadType::responder_id, id);
    for (const Buffer& der : credential.chain)
        chain.add(PayloadType::certificate, join(encode(x509_signature_encoding), der));
    if (sa.initiator) {
        if (tunnel.authorities != nullptr)
            chain.add(PayloadType::certificate_request, tunnel.authorities->request());
        chain.add(PayloadType::responder_id, write_identity(tunnel.rules.remote_id));
    }
    const SecretBytes octets = signed_octets(sa, true, id);
    const auto add = [&](uint8_t method, Bytes data) {
        chain.add(PayloadType::auth, join(encode(uint32_t{method} << 24), data));
    };
    if (credential.private_key != nullptr) {
        add(signature_method, sign(credential.private_key.get(), sa.handshake->peer_hashes, octets));
    } else {
        add(shared_key_method, shared_key_code(sa, tunnel, octets));
    }
}

void check_proof(const Turn& turn, const Tunnel& tunnel, const Payloads& payloads, Bytes id) {
    const std::optional<Bytes> payload = payloads.find(PayloadType::auth);
    if (!payload) reject_peer(Fault::wrong_method);
    Reader proof(*payload);
    const uint8_t method = proof.take(4)[0];
    if (method != (tunnel.authorities != nullptr ? signature_method : shared_key_method))
        reject_peer(Fault::wrong_method, encode(method));

    const SecretBytes octets = signed_octets(turn.sa, false, id);
    if (tunnel.authorities == nullptr) {
        if (!crypto::equal_secrets(shared_key_code(turn.sa, tunnel, octets), proof.rest()))
            reject_peer(Fault::wrong_shared_key);
        return;
    }
    const auto [certificate, anchor] = tunnel.authorities->verify(payloads.all(PayloadType::certificate),
                                                                  turn.state.policy->bound_time(turn.call.time));
    if (!certifies(certificate.get(), tunnel.rules.remote_id)) reject_peer(Fault::identity_not_listed, id);
    check_signature(X509_get0_pubkey(certificate.get()), proof.rest(), octets);
    turn.sa.handshake->anchor = copy_of(anchor);
}

// The peer's identity finds the tunnel. If several share it, the identity that it asks of us decides, or else
// its proof.
const Tunnel& identify(Turn& turn, const Payloads& payloads) {
    const Bytes id = payloads.need(PayloadType::initiator_id);
    const std::optional<Bytes> wanted = payloads.find(PayloadType::responder_id);
    const Proposal suite = turn.sa.envelope.suite().transforms();
    Failure failure{Fault::unknown_identity, NotifyType::authentication_failed, copy_of(id)};
    for (const Tunnel* tunnel : turn.state.policy->for_peer(turn.sa.handshake->peer, read_identity(id))) {
        turn.reply.tunnel = tunnel->rules.name;
        const auto its_failure = attempt([&] {
            if (wanted && canonical(read_identity(*wanted)) != canonical(tunnel->rules.local_id))
                reject_peer(Fault::not_our_identity, *wanted);
            if (!has_suite(tunnel->ike, suite, Protocol::ike))
                reject_peer(Fault::no_proposal, write_offers(offers_of({suite}, Protocol::ike, 0, 0)));
            check_proof(turn, *tunnel, payloads, id);
        });
        if (!its_failure) return *tunnel;
        failure = *its_failure;
    }
    reject(failure.fault, failure.notify, failure.detail);
}

// A Child SA that fails leaves the IKE SA standing, unless the message is malformed (RFC 7296 2.21.2).
template <typename MakeChild>
void establish(Turn& turn, const Tunnel& tunnel, const Payloads& payloads, MakeChild make_child) {
    IkeSa& sa = turn.sa;
    sa.session = std::make_shared<Session>(tunnel);
    sa.session->anchor = std::move(sa.handshake->anchor);
    turn.sk_d = std::move(sa.handshake->sk_d);
    const std::optional<Failure>& failure = turn.reply.failure = attempt(make_child);
    if (failure && failure->notify == NotifyType::invalid_syntax)
        reject(failure->fault, failure->notify, failure->detail);

    clear(std::move(sa.handshake->own_sk_p));
    clear(std::move(sa.handshake->peer_sk_p));
    sa.handshake = nullptr;
    sa.phase = IkeSa::Phase::established;
    if (std::exchange(sa.half_open, false)) --turn.state.half_open;
    announce_sa(turn, sa, std::move(turn.sk_d)).initial_contact =
        payloads.find(NotifyType::initial_contact) != nullptr;
}

}  // namespace

void ask(Turn& turn) {
    const Tunnel& tunnel = still_allowed(turn.sa.handshake->tunnel);
    Chain chain;
    add_proof(turn.sa, tunnel, chain);
    if (tunnel.sessions == 0) chain.notify(NotifyType::initial_contact);
    Request request = child::offer(turn, tunnel, Exchange::auth, chain);
    send_request(turn, std::move(request), chain);
}

Chain answer(Turn& turn, const Payloads& payloads) {
    const Tunnel& tunnel = identify(turn, payloads);
    Chain chain;
    add_proof(turn.sa, tunnel, chain);
    establish(turn, tunnel, payloads, [&] {
        if (payloads.find(PayloadType::sa)) child::answer(turn, payloads, chain);
    });
    if (turn.reply.failure) chain.notify(turn.reply.failure->notify);
    return chain;
}

void conclude(Turn& turn, Request& request, const Payloads& payloads) {
    const Tunnel& tunnel = still_allowed(turn.sa.handshake->tunnel);
    if (!payloads.find(PayloadType::auth)) heed_error(payloads);
    const Bytes id = payloads.need(PayloadType::responder_id);
    if (canonical(read_identity(id)) != canonical(tunnel.rules.remote_id)) reject_peer(Fault::unknown_identity, id);
    check_proof(turn, tunnel, payloads, id);
    establish(turn, tunnel, payloads, [&] { child::conclude(turn, request, payloads); });
}

}  // namespace egw::ike::auth
