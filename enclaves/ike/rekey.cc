// Rekeying the IKE SA (RFC 7296 1.3.2 and 2.18). Whoever asks is the new SA's initiator.
#include "ike/exchanges.hh"

namespace egw::ike::rekey {
namespace {

constexpr uint8_t spi_size = 8;

const Proposals& proposals_of(const ExchangeContext& context) {
    return context.sa.session->tunnel().ike;
}

// SKEYSEED comes from the old SA's PRF, and the keys from the new one's.
void replace_sa(ExchangeContext& context, IkeSa successor, const Proposal& chosen, SecretBytes secret,
                Bytes nonces) {
    IkeSa& old = context.sa;
    SecretBytes skeyseed = old.encrypted_payload.suite().prf(context.sk_d, join<SecretBytes>(secret, nonces));
    DerivedKeys keys = derive_sa_keys(successor, IkeSuite(chosen), std::move(skeyseed), nonces);
    wipe(std::move(secret));
    successor.phase = IkeSa::Phase::established;
    successor.fragmentation = old.fragmentation;
    successor.session = old.session;
    report_new_sa(context, insert_sa(context.state, std::move(successor)), std::move(keys.sk_d));
    old.phase = IkeSa::Phase::replaced;
}

}  // namespace

void build_request(ExchangeContext& context) {
    Request request;
    request.intent = Intent::rekey;
    request.exchange = Exchange::create_child_sa;
    request.new_spi = make_sa(context.state, true).own_spi();
    request.nonce = crypto::random(nonce_size);
    const uint16_t group =
        group_to_try(context, proposals_of(context), context.sa.encrypted_payload.suite().group->transform.id);

    PayloadWriter writer;
    writer.add(PayloadType::sa,
               write_offers(offers_of(proposals_of(context), Protocol::ike, request.new_spi, spi_size)));
    writer.add(PayloadType::nonce, request.nonce);
    writer.add(PayloadType::key_exchange, initiate(request.key_exchange.emplace(group)));
    send_request(context, std::move(request), writer);
}

PayloadWriter process_request(ExchangeContext& context, const Payloads& payloads) {
    Request* own = context.sa.request.get();
    const Intent busy = context.sa.busy_with();
    if (context.sa.phase == IkeSa::Phase::replaced || (busy != Intent::probe && busy != Intent::rekey) ||
        context.sa.session.use_count() >= limits::generations) {
        reject(Fault::collision, NotifyType::temporary_failure);  // RFC 7296 2.25
    }

    const Bytes sa_payload = payloads.need(PayloadType::sa);
    const Bytes peer_nonce = read_nonce(payloads);
    const KePayload peer = read_ke_payload(payloads);
    std::optional<Offer> choice =
        choose(proposals_of(context), read_offers(sa_payload), Protocol::ike, spi_size, peer.group);
    if (!choice || choice->spi == 0) reject(Fault::no_proposal, NotifyType::no_proposal_chosen, sa_payload);
    auto response = respond_to(peer, choice->transforms);

    IkeSa successor = make_sa(context.state, false);
    successor.initiator_spi = std::exchange(choice->spi, successor.responder_spi);
    const Buffer nonce = crypto::random(nonce_size);
    PayloadWriter writer;
    writer.add(PayloadType::sa, write_offers({*choice})).add(PayloadType::nonce, nonce);
    writer.add(PayloadType::key_exchange, response.value);
    replace_sa(context, std::move(successor), choice->transforms, std::move(response.secret),
               join(peer_nonce, nonce));
    if (busy == Intent::rekey) own->collision_nonce = lower_nonce(peer_nonce, nonce);
    return writer;
}

void process_response(ExchangeContext& context, Request& request, const Payloads& payloads) {
    reject_if_error(payloads);
    const Bytes sa_payload = payloads.need(PayloadType::sa);
    const std::optional<Offer> choice = check_choice(proposals_of(context), sa_payload, Protocol::ike, spi_size);
    if (!choice || choice->spi == 0 || !request.key_exchange ||
        group_of(choice->transforms) != request.key_exchange->group)
        reject(Fault::bad_choice, NotifyType::invalid_syntax, sa_payload);
    const Bytes peer_nonce = read_nonce(payloads);

    IkeSa successor = make_sa(context.state, true);
    successor.initiator_spi = request.new_spi;
    successor.responder_spi = choice->spi;
    replace_sa(context, std::move(successor), choice->transforms,
               complete(*request.key_exchange, read_ke_payload(payloads)), join(request.nonce, peer_nonce));
    context.reply.redundant = redundant(request, peer_nonce);
}

}  // namespace egw::ike::rekey
