// Rekeying the IKE SA (RFC 7296 1.3.2 and 2.18). Whoever asks is the new SA's initiator.
#include "ike/exchanges.hh"

namespace egw::ike::rekey {
namespace {

constexpr uint8_t spi_size = 8;

const Proposals& proposals_of(const ExchangeContext& context) {
    return context.sa.session->tunnel().ike;
}

}  // namespace

// SKEYSEED comes from the old SA's PRF, and the keys from the new one's. The policy may be newer than the choice.
void replace_sa(ExchangeContext& context, bool we_asked, NegotiatedSa made) {
    IkeSa& old = context.sa;
    if (!has_suite(proposals_of(context), made.suite, Protocol::ike))
        reject(Fault::disallowed, we_asked ? NotifyType::invalid_syntax : NotifyType::no_proposal_chosen);
    IkeSa successor;
    successor.initiator = we_asked;
    successor.initiator_spi = made.initiator_spi;
    successor.responder_spi = made.responder_spi;
    DerivedKeys keys = derive_sa_keys(successor, IkeSuite(made.suite),
                                      old.encrypted_payload.suite().prf(context.sk_d, made.seed), made.nonces);
    wipe(std::move(made.seed));
    successor.phase = IkeSa::Phase::established;
    successor.fragmentation = old.fragmentation;
    successor.session = old.session;
    report_new_sa(context, insert_sa(context.state, std::move(successor)), std::move(keys.sk_d));
    if (!context.reply.redundant) old.phase = IkeSa::Phase::replaced;
}

void build_request(ExchangeContext& context) {
    Request request;
    request.intent = Intent::rekey;
    request.exchange = Exchange::create_child_sa;
    request.new_spi = make_sa(context.state, true).own_spi();
    request.nonce = crypto::random(nonce_size);
    const Proposals proposals = proposals_to_offer(context.sa, proposals_of(context));
    const uint16_t group =
        group_to_try(context, proposals, context.sa.encrypted_payload.suite().group->transform.id);

    PayloadWriter writer;
    writer.add(PayloadType::sa, write_offers(offers_of(proposals, Protocol::ike, request.new_spi, spi_size)));
    writer.add(PayloadType::nonce, request.nonce);
    writer.add(PayloadType::key_exchange, initiate(request.key_exchange.emplace(group)));
    send_request(context, std::move(request), writer);
}

PayloadWriter process_request(ExchangeContext& context, const Payloads& payloads) {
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

    const Buffer nonce = crypto::random(nonce_size);
    NegotiatedSa made = followup::negotiate(choice->transforms, std::move(response.secret), peer_nonce, nonce);
    made.responder_spi = make_sa(context.state, false).own_spi();
    made.initiator_spi = std::exchange(choice->spi, made.responder_spi);
    PayloadWriter writer;
    writer.add(PayloadType::sa, write_offers({*choice})).add(PayloadType::nonce, nonce);
    writer.add(PayloadType::key_exchange, response.value);
    followup::continue_as_responder(context, std::move(made), writer);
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

    NegotiatedSa made = followup::negotiate(
        choice->transforms, complete(*request.key_exchange, read_ke_payload(payloads)), request.nonce, peer_nonce);
    made.initiator_spi = request.new_spi;
    made.responder_spi = choice->spi;
    followup::continue_as_initiator(context, request, std::move(made), payloads);
}

}  // namespace egw::ike::rekey
