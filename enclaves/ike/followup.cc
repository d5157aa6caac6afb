// IKE_FOLLOWUP_KE (RFC 9370 2.2.4), and what becomes of two rekeys of one SA (RFC 7296 2.8.1 and 2.8.2).
#include "ike/exchanges.hh"

namespace egw::ike::followup {
namespace {

constexpr size_t link_size = 8;
constexpr uint64_t patience = 20;  // seconds

bool rekey_the_same(const Request& own, const NegotiatedSa& peers) {
    return peers.child ? peers.replaces != 0 && own.child == peers.replaces : own.intent == Intent::rekey;
}

void make(ExchangeContext& context, bool we_asked, NegotiatedSa made) {
    made.child ? child::deliver(context, we_asked, std::move(made))
               : rekey::replace_sa(context, we_asked, std::move(made));
}

}  // namespace

NegotiatedSa negotiate(const Proposal& suite, SecretBytes secret, Bytes initiator_nonce, Bytes responder_nonce) {
    const Buffer nonces = join(initiator_nonce, responder_nonce);
    NegotiatedSa made{suite, nonces, std::min(copy_of(initiator_nonce), copy_of(responder_nonce)),
                      join<SecretBytes>(secret, nonces), additional_groups(suite)};
    wipe(std::move(secret));
    return made;
}

void continue_as_responder(ExchangeContext& context, NegotiatedSa made, PayloadWriter& writer) {
    IkeSa& sa = context.sa;
    if (sa.request != nullptr && rekey_the_same(*sa.request, made)) {
        if (sa.request->negotiated) reject(Fault::collision, NotifyType::temporary_failure);
        sa.request->collision_nonce = made.lower_nonce;
    }
    if (made.groups.empty()) return make(context, false, std::move(made));
    made.link = crypto::random(link_size);
    made.expires = context.call.time + patience;
    writer.notify(NotifyType::additional_key_exchange, made.link);
    sa.awaiting_followup = std::make_unique<NegotiatedSa>(std::move(made));
}

// Of two rekeys, the one with the lowest nonce is redundant. If it has no SA to delete yet, it just stops. One that
// goes on ends the other, so that never do both make an SA.
void continue_as_initiator(ExchangeContext& context, Request& request, NegotiatedSa made,
                           const Payloads& payloads) {
    std::unique_ptr<NegotiatedSa>& peers = context.sa.awaiting_followup;
    const bool redundant = !request.collision_nonce.empty() && made.lower_nonce < request.collision_nonce;
    if (!redundant && peers != nullptr && rekey_the_same(request, *peers)) peers = nullptr;
    if (made.child && request.deleted_early.count(made.child->outbound_spi) != 0)
        reject(Fault::collision, NotifyType::child_sa_not_found);
    if (made.groups.empty()) {
        context.reply.redundant = redundant;
        return make(context, true, std::move(made));
    }
    if (redundant) reject(Fault::collision, NotifyType::none);

    const Notify* link = payloads.find(NotifyType::additional_key_exchange);
    if (link == nullptr) throw Malformed();
    PayloadWriter writer;
    writer.add(PayloadType::key_exchange, initiate(request.key_exchange.emplace(made.groups.front())));
    writer.notify(NotifyType::additional_key_exchange, link->data);
    made.groups.erase(made.groups.begin());
    request.exchange = Exchange::followup_ke;
    request.negotiated = std::move(made);
    send_request(context, std::move(request), writer);
    context.reply.continued = true;
}

// The SA is taken out first, so that it derives keys once (trust rule 2).
PayloadWriter process_request(ExchangeContext& context, const Payloads& payloads) {
    const std::unique_ptr<NegotiatedSa> made = std::move(context.sa.awaiting_followup);
    const Notify* link = payloads.find(NotifyType::additional_key_exchange);
    if (made == nullptr || link == nullptr || !same(link->data, made->link))
        reject(Fault::collision, NotifyType::state_not_found);
    context.reply.about_child = made->child.has_value();
    const auto response = respond_to_next(payloads, made->groups);
    made->seed = join<SecretBytes>(made->seed, response.secret);
    PayloadWriter writer;
    writer.add(PayloadType::key_exchange, response.value);
    continue_as_responder(context, std::move(*made), writer);
    return writer;
}

void process_response(ExchangeContext& context, Request& request, const Payloads& payloads) {
    if (!request.negotiated || !request.key_exchange) throw Malformed();
    NegotiatedSa made = std::move(*request.negotiated);
    context.reply.about_child = made.child.has_value();
    reject_if_error(payloads);
    made.seed = join<SecretBytes>(made.seed, complete(*request.key_exchange, read_ke_payload(payloads)));
    continue_as_initiator(context, request, std::move(made), payloads);
}

}  // namespace egw::ike::followup
