// IKE_SA_INIT (RFC 7296 1.2).
#include "ike/exchanges.hh"
#include "ike/nat_detection.hh"
#include "ike/signature.hh"
#include "ike/trace.hh"

namespace egw::ike::sa_init {
namespace {

void add_capabilities(PayloadWriter& writer, bool fragmentation, bool intermediate, bool ppk) {
    if (fragmentation) writer.notify(NotifyType::fragmentation_supported);
    writer.notify(NotifyType::signature_hash_algorithms, signature_hashes);
    if (intermediate) writer.notify(NotifyType::intermediate_exchange_supported);
    if (ppk) writer.notify(NotifyType::use_ppk);
}

void read_capabilities(IkeSa& sa, const Payloads& payloads, bool has_ppk) {
    sa.fragmentation = payloads.find(NotifyType::fragmentation_supported) != nullptr;
    sa.handshake->use_ppk = has_ppk && payloads.find(NotifyType::use_ppk) != nullptr;
    const Notify* hashes = payloads.find(NotifyType::signature_hash_algorithms);
    sa.handshake->peer_hashes = hashes != nullptr ? copy_of(hashes->data) : Buffer();
}

// RFC 9370 2.2.1: without IKE_INTERMEDIATE, an offer of additional key exchanges is one that we do not understand.
std::vector<Offer> read_usable_offers(const Payloads& payloads) {
    std::vector<Offer> offers = read_offers(payloads.need(PayloadType::sa));
    const auto needs_intermediate = [](const Offer& offer) { return has_additional(offer.transforms); };
    if (payloads.find(NotifyType::intermediate_exchange_supported) == nullptr)
        offers.erase(std::remove_if(offers.begin(), offers.end(), needs_intermediate), offers.end());
    return offers;
}

void derive(ExchangeContext& context, const Proposal& chosen, SecretBytes secret) {
    IkeSa& sa = context.sa;
    Handshake& handshake = *sa.handshake;
    const IkeSuite suite(chosen);
    derive_handshake_keys(sa, suite, suite.prf(join(handshake.initiator_nonce, handshake.responder_nonce), secret));
    wipe(std::move(secret));
    handshake.groups = additional_groups(chosen);
    handshake.peer_message = copy_of(context.call.data);
    sa.phase = IkeSa::Phase::authenticating;
}

void accept(State& state, const Call& call, const Header& header, Reply& reply) {
    const Payloads payloads = read_payloads(header.first, call.data.from(header_size));
    const Bytes sa_payload = payloads.need(PayloadType::sa);
    const std::vector<Offer> offers = read_usable_offers(payloads);
    const Bytes nonce = read_nonce(payloads);
    const KePayload peer = read_ke_payload(payloads);
    expect(peer.group != 0);

    std::optional<Offer> choice;
    for (const Proposals* proposals : state.policy->proposals_for(call.path.remote)) {
        if (!choice) choice = choose(*proposals, offers, Protocol::ike, 0, peer.group);
    }
    if (!choice) reject(Fault::no_proposal, NotifyType::no_proposal_chosen, sa_payload);
    auto response = respond_to(peer, choice->transforms);

    IkeSa sa = make_sa(state, false);
    sa.initiator_spi = header.initiator_spi;
    sa.peer_requests = 1;
    sa.handshake = std::make_unique<Handshake>();
    Handshake& handshake = *sa.handshake;
    handshake.peer = call.path.remote;
    handshake.initiator_nonce = copy_of(nonce);
    handshake.responder_nonce = crypto::random(nonce_size);
    ExchangeContext context{state, sa, call, reply, {}};
    read_capabilities(sa, payloads, state.policy->has_ppk_for(call.path.remote));

    PayloadWriter writer;
    writer.add(PayloadType::sa, write_offers({*choice})).add(PayloadType::key_exchange, response.value);
    writer.add(PayloadType::nonce, handshake.responder_nonce);
    const Header own = header_for(sa, Exchange::sa_init, 0, true);
    if (detect_nat(call, header, payloads, reply)) add_nat_detection(writer, own, call);
    add_capabilities(writer, sa.fragmentation, has_additional(choice->transforms), handshake.use_ppk);
    if (const Bytes request = state.policy->certificate_request(call.path.remote); !request.empty())
        writer.add(PayloadType::certificate_request, request);
    handshake.own_message = writer.message(own);
    derive(context, choice->transforms, std::move(response.secret));

    trace_sent(call, reply, own, writer);
    reply.messages = {handshake.own_message};
    reply.sa = sa.own_spi();
    insert_sa(state, std::move(sa)).half_open = true;
    ++state.half_open;
}

// Anyone could have sent it, so a response that fails leaves the request waiting for a better one.
void receive_response(ExchangeContext& context, const Header& header) {
    IkeSa& sa = context.sa;
    const Payloads payloads = read_payloads(header.first, context.call.data.from(header_size));
    if (const Notify* cookie = payloads.find(NotifyType::cookie))
        reject(Fault::refused_by_peer, cookie->type, cookie->data);
    reject_if_error(payloads);
    const Bytes sa_payload = payloads.need(PayloadType::sa);
    const Tunnel& tunnel = still_allowed(sa.handshake->tunnel);
    const std::optional<Offer> choice = check_choice(tunnel.ike, sa_payload, Protocol::ike, 0);
    std::optional<OwnKeyExchange>& key_exchange = sa.request->key_exchange;
    OwnKeyExchange* const own = key_exchange ? &*key_exchange : nullptr;
    if (!choice || own == nullptr || group_of(choice->transforms) != own->group ||
        read_usable_offers(payloads).empty())
        reject(Fault::bad_choice, NotifyType::no_proposal_chosen, sa_payload);
    const Bytes nonce = read_nonce(payloads);
    const KePayload peer = read_ke_payload(payloads);
    expect(header.responder_spi != 0 && !same(nonce, sa.handshake->initiator_nonce));
    read_capabilities(sa, payloads, !tunnel.ppk.empty());
    if (!tunnel.ppk.empty() && !sa.handshake->use_ppk) reject_peer(Fault::no_ppk);  // RFC 8784 3
    detect_nat(context.call, header, payloads, context.reply);

    context.reply.closed = true;  // from here on the key share is spent
    const std::unique_ptr<Request> request = std::move(sa.request);
    sa.responder_spi = header.responder_spi;
    sa.handshake->responder_nonce = copy_of(nonce);
    derive(context, choice->transforms, complete(*own, peer));
    intermediate::build_next_request(context);
    context.reply.closed = false;
}

}  // namespace

// RFC 7296 2.6: with a cookie, all else stays as it was.
void build_request(ExchangeContext& context) {
    IkeSa& sa = context.sa;
    Handshake& handshake = *sa.handshake;
    const Proposals& proposals = still_allowed(handshake.tunnel).ike;
    const Bytes cookie = context.call.intent == Intent::retry ? context.call.data : Bytes();
    expect(cookie.size() <= limits::cookie_size);
    require(context.call.path.local.valid() && context.call.path.remote.valid(), Status::bad_argument);
    if (handshake.initiator_nonce.empty()) handshake.initiator_nonce = crypto::random(nonce_size);
    if (sa.request == nullptr) sa.request = std::make_unique<Request>();
    std::optional<OwnKeyExchange>& key_exchange = sa.request->key_exchange;
    const uint16_t group = group_to_try(context, proposals, key_exchange ? key_exchange->group : 0);
    if (!key_exchange || key_exchange->group != group) key_exchange = OwnKeyExchange(group);

    PayloadWriter writer;
    if (!cookie.empty()) writer.notify(NotifyType::cookie, cookie);
    writer.add(PayloadType::sa, write_offers(offers_of(proposals, Protocol::ike, 0, 0)));
    writer.add(PayloadType::key_exchange, initiate(*key_exchange))
        .add(PayloadType::nonce, handshake.initiator_nonce);
    const Header header = header_for(sa, Exchange::sa_init, 0, false);
    add_nat_detection(writer, header, context.call);
    add_capabilities(writer, true, std::any_of(proposals.begin(), proposals.end(), has_additional),
                     !handshake.tunnel->ppk.empty());
    trace_sent(context.call, context.reply, header, writer);
    handshake.own_message = writer.message(header);
    context.reply.messages = {handshake.own_message};
    sa.own_requests = 1;
}

// One that bears an SPI of ours is our own, reflected.
void process_request(State& state, const Call& call, const Header& header, Reply& reply) {
    if (!header.opens_sa() || call.data.size() > limits::init_size || state.sas.count(header.initiator_spi) != 0 ||
        state.half_open >= limits::half_open) {
        return;
    }
    reply.receive_result = ReceiveResult::request;
    trace(call, reply, false, header, call.data.from(header_size));
    reply.failure = attempt([&] { accept(state, call, header, reply); });

    // RFC 7296 3.10.1: INVALID_SYNTAX is only for a message that was authentic.
    if (!reply.failure || reply.failure->notify == NotifyType::invalid_syntax) return;
    const Bytes answer =
        reply.messages.emplace_back(unprotected_answer(header, reply.failure->notify, notify_data(*reply.failure)));
    trace(call, reply, true, Reader(answer).get<Header>(), answer.from(header_size));
}

void process_response(ExchangeContext& context, const Header& header) {
    if (header.exchange != Exchange::sa_init || !header.response() || header.id != 0 ||
        context.sa.request == nullptr || context.call.data.size() > limits::init_size) {
        return;
    }
    context.reply.receive_result = ReceiveResult::response;
    trace(context.call, context.reply, false, header, context.call.data.from(header_size));
    context.reply.failure = attempt([&] { receive_response(context, header); });
}

}  // namespace egw::ike::sa_init
