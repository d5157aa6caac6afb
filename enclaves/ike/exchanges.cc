#include "ike/exchanges.hh"

#include "ike/trace.hh"

namespace egw::ike {

IkeSa make_sa(State& state, bool initiator) {
    IkeSa sa;
    sa.initiator = initiator;
    uint64_t& spi = initiator ? sa.initiator_spi : sa.responder_spi;
    while (spi == 0 || state.sas.count(spi) != 0) spi = decode<uint64_t>(crypto::random(sizeof spi));
    return sa;
}

IkeSa& insert_sa(State& state, IkeSa sa) {
    const auto [entry, fresh] = state.sas.try_emplace(sa.own_spi(), std::move(sa));
    require(fresh, Status::duplicate_sa);
    return entry->second;
}

DerivedKeys derive_sa_keys(IkeSa& sa, const IkeSuite& suite, SecretBytes skeyseed, Bytes nonces) {
    DerivedKeys keys = derive_keys(suite, std::move(skeyseed), nonces, sa.initiator_spi, sa.responder_spi);
    sa.encrypted_payload = EncryptedPayload(suite, std::move(sa.initiator ? keys.initiator : keys.responder),
                                            std::move(sa.initiator ? keys.responder : keys.initiator));
    return keys;
}

void derive_handshake_keys(IkeSa& sa, IkeSuite suite, SecretBytes skeyseed) {
    Handshake& handshake = *sa.handshake;
    DerivedKeys keys =
        derive_sa_keys(sa, suite, std::move(skeyseed), join(handshake.initiator_nonce, handshake.responder_nonce));
    handshake.sk_d = std::move(keys.sk_d);
    handshake.own_sk_p = std::move(sa.initiator ? keys.sk_pi : keys.sk_pr);
    handshake.peer_sk_p = std::move(sa.initiator ? keys.sk_pr : keys.sk_pi);
}

NewSa& report_new_sa(ExchangeContext& context, IkeSa& sa, SecretBytes sk_d) {
    Buffer wrapped = sa.key_wrapper.wrap(std::move(sk_d));
    return context.reply.new_sa.emplace(
        NewSa{sa.own_spi(), sa.encrypted_payload.suite().transforms(), std::move(wrapped)});
}

Header header_for(const IkeSa& sa, Exchange exchange, uint32_t id, bool response) {
    const uint8_t flags = (sa.initiator ? Header::initiator_flag : 0) | (response ? Header::response_flag : 0);
    return {sa.initiator_spi, sa.responder_spi, PayloadType::none, Header::version_2, exchange, flags, id};
}

void send_request(ExchangeContext& context, Request request, const PayloadWriter& writer) {
    IkeSa& sa = context.sa;
    require(sa.own_requests != UINT32_MAX, Status::wrong_state);  // RFC 7296 2.2: IDs never wrap
    const Header header = header_for(sa, request.exchange, sa.own_requests, false);
    context.reply.messages = sa.encrypted_payload.encrypt(header, writer, sa.fragmentation);
    sa.request = std::make_unique<Request>(std::move(request));
    ++sa.own_requests;
    trace_sent(context.call, context.reply, header, writer);
}

void send_response(ExchangeContext& context, const Header& request, const PayloadWriter& writer) {
    IkeSa& sa = context.sa;
    const Header header = header_for(sa, request.exchange, request.id, true);
    context.reply.messages = sa.encrypted_payload.encrypt(header, writer, sa.fragmentation);
    trace_sent(context.call, context.reply, header, writer);
}

Proposals proposals_to_offer(const IkeSa& sa, const Proposals& proposals) {
    return has_additional(sa.encrypted_payload.suite().transforms()) ? proposals
                                                                     : preferring_single_exchange(proposals);
}

Payloads read_payloads(PayloadType first, Bytes bytes) {
    Payloads payloads(first, bytes);
    if (payloads.unsupported_critical() != PayloadType::none) {
        reject(Fault::critical_payload, NotifyType::unsupported_critical_payload,
               encode(payloads.unsupported_critical()));
    }
    return payloads;
}

Bytes read_nonce(const Payloads& payloads) {
    const Bytes nonce = payloads.need(PayloadType::nonce);
    expect(nonce.size() >= 16 && nonce.size() <= 256);  // RFC 7296 3.9
    return nonce;
}

KePayload read_ke_payload(const Payloads& payloads) {
    const std::optional<Bytes> body = payloads.find(PayloadType::key_exchange);
    if (!body) return {};
    Reader reader(*body);
    return {reader.take(4).u16(0), reader.rest()};
}

// RFC 4478 3.
std::optional<uint32_t> read_auth_lifetime(const Payloads& payloads) {
    const Notify* notify = payloads.find(NotifyType::auth_lifetime);
    if (notify == nullptr || notify->data.size() != sizeof(uint32_t)) return std::nullopt;
    return notify->data.u32(0);
}

uint16_t group_to_try(const ExchangeContext& context, const Proposals& proposals, uint16_t usual) {
    const uint16_t asked = context.call.group;
    if (asked == 0) return has_group(proposals, usual) ? usual : group_of(proposals.front());
    if (!has_group(proposals, asked))
        reject(Fault::group_not_allowed, NotifyType::invalid_ke_payload, encode(asked));
    return asked;
}

crypto::KeyExchange::Response respond_to(const KePayload& peer, const Proposal& chosen) {
    const uint16_t group = group_of(chosen);
    if (group != peer.group) reject(Fault::other_group, NotifyType::invalid_ke_payload, encode(group));
    auto response = OwnKeyExchange(group).method->respond(peer.value);
    if (!response) reject(Fault::bad_key_share, NotifyType::invalid_syntax);
    response->value = join(encode(group, uint16_t{0}), response->value);
    return std::move(*response);
}

crypto::KeyExchange::Response respond_to_next(const Payloads& payloads, std::vector<uint16_t>& groups) {
    const KePayload peer = read_ke_payload(payloads);
    expect(peer.group == groups.front());
    groups.erase(groups.begin());
    return respond_to(peer, {{TransformType::group, peer.group, 0}});
}

Buffer initiate(OwnKeyExchange& own) {
    return join(encode(own.group, uint16_t{0}), own.method->initiate());
}

SecretBytes complete(OwnKeyExchange& own, const KePayload& peer) {
    std::optional<SecretBytes> secret = peer.group == own.group ? own.method->complete(peer.value) : std::nullopt;
    if (!secret) reject(Fault::bad_key_share, NotifyType::invalid_syntax);
    return std::move(*secret);
}

}  // namespace egw::ike
