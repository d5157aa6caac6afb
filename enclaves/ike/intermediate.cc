// IKE_INTERMEDIATE (RFC 9242). Each has one additional key exchange, and gives the IKE SA new keys (RFC
// 9370 2.2.2).
#include "ike/exchanges.hh"

namespace egw::ike::intermediate {
namespace {

// RFC 9242 3.3.2: a message counts as if it were whole, and had no IV, padding or ICV.
void authenticate(IkeSa& sa, Header header, PayloadType first, Bytes payloads) {
    Handshake& handshake = *sa.handshake;
    const auto length = static_cast<uint16_t>(payload_header_size + payloads.size());
    header.first = PayloadType::encrypted;
    header.length = header_size + length;
    SecretBytes& so_far = header.from_initiator() ? handshake.initiator_int_auth : handshake.responder_int_auth;
    so_far = sa.encrypted_payload.suite().prf(
        header.from_initiator() == sa.initiator ? handshake.own_sk_p : handshake.peer_sk_p,
        join<SecretBytes>(so_far, encode(header, first, uint8_t{0}, length), payloads));
}

void update_keys(IkeSa& sa, SecretBytes secret) {
    Handshake& handshake = *sa.handshake;
    const IkeSuite suite = sa.encrypted_payload.suite();
    SecretBytes skeyseed =
        suite.prf(handshake.sk_d, join<SecretBytes>(secret, handshake.initiator_nonce, handshake.responder_nonce));
    wipe(std::move(secret));
    if (!sa.initiator) handshake.previous_keys = sa.encrypted_payload;
    derive_handshake_keys(sa, suite, std::move(skeyseed));
}

}  // namespace

void build_next_request(ExchangeContext& context) {
    IkeSa& sa = context.sa;
    if (sa.handshake->groups.empty()) return auth::build_request(context);
    Request request;
    request.exchange = Exchange::intermediate;
    PayloadWriter writer;
    writer.add(PayloadType::key_exchange, initiate(request.key_exchange.emplace(sa.handshake->groups.front())));
    authenticate(sa, header_for(sa, request.exchange, sa.own_requests, false), writer.first(), writer.bytes());
    send_request(context, std::move(request), writer);
}

void process_request(ExchangeContext& context, const Header& header, const DecryptedMessage& plain) {
    IkeSa& sa = context.sa;
    std::vector<uint16_t> groups = sa.handshake->groups;
    auto response = respond_to_next(read_payloads(plain.first, plain.bytes), groups);
    PayloadWriter writer;
    writer.add(PayloadType::key_exchange, response.value);
    authenticate(sa, header, plain.first, plain.bytes);
    authenticate(sa, header_for(sa, header.exchange, header.id, true), writer.first(), writer.bytes());
    send_response(context, header, writer);
    update_keys(sa, std::move(response.secret));
    sa.handshake->groups = std::move(groups);  // last, so that running out of memory skips no key exchange
}

void process_response(ExchangeContext& context, Request& request, const Header& header,
                      const DecryptedMessage& plain) {
    IkeSa& sa = context.sa;
    const Payloads payloads = read_payloads(plain.first, plain.bytes);
    reject_if_error(payloads);
    if (!request.key_exchange) throw Malformed();
    SecretBytes secret = complete(*request.key_exchange, read_ke_payload(payloads));
    authenticate(sa, header, plain.first, plain.bytes);
    update_keys(sa, std::move(secret));
    sa.handshake->groups.erase(sa.handshake->groups.begin());
    build_next_request(context);
    context.reply.continued = true;
}

Buffer int_auth(const IkeSa& sa) {
    const uint32_t exchanges = additional_groups(sa.encrypted_payload.suite().transforms()).size();
    if (exchanges == 0) return {};
    return join(sa.handshake->initiator_int_auth, sa.handshake->responder_int_auth, encode(exchanges + 1));
}

}  // namespace egw::ike::intermediate
