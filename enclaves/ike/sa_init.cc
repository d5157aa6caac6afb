// IKE_SA_INIT (RFC 7296 1.2), with NAT detection (2.23).
#include "ike/exchanges.hh"
#include "ike/signature.hh"

namespace egw::ike::sa_init {
namespace {

Buffer nat_hash(const Header& header, const Address& address, uint16_t port) {
    require(address.valid(), Status::bad_argument);
    const Buffer bits = encode(address);
    return crypto::hash("SHA1", join(encode(header.initiator_spi, header.responder_spi),
                                     Bytes(bits).first(address.bits() / 8), encode(port)));
}

// To force UDP, the source's hash is of a port that no datagram has.
void add_capabilities(PayloadWriter& writer, const Header& header, const Call& call, bool nat_detection,
                      bool fragmentation) {
    const Path& path = call.path;
    if (nat_detection) {
        writer.notify(NotifyType::nat_detection_source,
                      nat_hash(header, path.local, call.force_udp ? 0 : path.local_port));
        writer.notify(NotifyType::nat_detection_destination, nat_hash(header, path.remote, path.remote_port));
    }
    if (fragmentation) writer.notify(NotifyType::fragmentation_supported);
    writer.notify(NotifyType::signature_hash_algorithms, signature_hashes);
}

void read_capabilities(ExchangeContext& context, const Header& header, const Payloads& payloads) {
    const auto changed = [&](NotifyType type, const Address& address, uint16_t port) {
        const Buffer expected = nat_hash(header, address, port);
        for (const Notify& notify : payloads.notifies()) {
            if (notify.type == type && same(notify.data, expected)) return false;
        }
        return payloads.find(type) != nullptr;
    };
    const Path& path = context.call.path;
    context.reply.local_nat = changed(NotifyType::nat_detection_destination, path.local, path.local_port);
    context.reply.remote_nat = changed(NotifyType::nat_detection_source, path.remote, path.remote_port);
    context.reply.forced_udp = context.call.force_udp && payloads.find(NotifyType::nat_detection_source) != nullptr;
    context.sa.fragmentation = payloads.find(NotifyType::fragmentation_supported) != nullptr;
    if (const Notify* hashes = payloads.find(NotifyType::signature_hash_algorithms))
        context.sa.handshake->peer_hashes = copy_of(hashes->data);
}

void derive(ExchangeContext& context, const Proposal& chosen, SecretBytes secret) {
    IkeSa& sa = context.sa;
    Handshake& handshake = *sa.handshake;
    const IkeSuite suite(chosen);
    const Buffer nonces = join(handshake.initiator_nonce, handshake.responder_nonce);
    DerivedKeys keys = derive_sa_keys(sa, suite, suite.prf(nonces, secret), nonces);
    wipe(std::move(secret));
    handshake.sk_d = std::move(keys.sk_d);
    handshake.own_sk_p = std::move(sa.initiator ? keys.sk_pi : keys.sk_pr);
    handshake.peer_sk_p = std::move(sa.initiator ? keys.sk_pr : keys.sk_pi);
    handshake.peer_message = copy_of(context.call.data);
    sa.phase = IkeSa::Phase::authenticating;
}

void accept(State& state, const Call& call, const Header& header, Reply& reply) {
    const Payloads payloads = read_payloads(header.first, call.data.from(header_size));
    const Bytes sa_payload = payloads.need(PayloadType::sa);
    const std::vector<Offer> offers = read_offers(sa_payload);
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
    read_capabilities(context, header, payloads);

    PayloadWriter writer;
    writer.add(PayloadType::sa, write_offers({*choice})).add(PayloadType::key_exchange, response.value);
    writer.add(PayloadType::nonce, handshake.responder_nonce);
    const Header own = header_for(sa, Exchange::sa_init, 0, true);
    add_capabilities(writer, own, call, payloads.find(NotifyType::nat_detection_source) != nullptr,
                     sa.fragmentation);
    if (const Bytes request = state.policy->certificate_request(call.path.remote); !request.empty())
        writer.add(PayloadType::certificate_request, request);
    handshake.own_message = writer.message(own);
    derive(context, choice->transforms, std::move(response.secret));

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
    const std::optional<Offer> choice =
        check_choice(still_allowed(sa.handshake->tunnel).ike, sa_payload, Protocol::ike, 0);
    std::optional<OwnKeyExchange>& key_exchange = sa.request->key_exchange;
    if (!choice || !key_exchange || group_of(choice->transforms) != key_exchange->group)
        reject(Fault::bad_choice, NotifyType::no_proposal_chosen, sa_payload);
    const Bytes nonce = read_nonce(payloads);
    const KePayload peer = read_ke_payload(payloads);
    expect(header.responder_spi != 0 && !same(nonce, sa.handshake->initiator_nonce));
    read_capabilities(context, header, payloads);

    context.reply.closed = true;  // from here on the key share is spent
    const std::unique_ptr<Request> request = std::move(sa.request);
    sa.responder_spi = header.responder_spi;
    sa.handshake->responder_nonce = copy_of(nonce);
    derive(context, choice->transforms, complete(*key_exchange, peer));
    auth::build_request(context);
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
    add_capabilities(writer, header, context.call, true, true);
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
    reply.failure = attempt([&] { accept(state, call, header, reply); });

    // RFC 7296 3.10.1: INVALID_SYNTAX is only for a message that was authentic.
    if (reply.failure && reply.failure->notify != NotifyType::invalid_syntax)
        reply.messages = {unprotected_answer(header, reply.failure->notify, notify_data(*reply.failure))};
}

void process_response(ExchangeContext& context, const Header& header) {
    if (header.exchange != Exchange::sa_init || !header.response() || header.id != 0 ||
        context.sa.request == nullptr || context.call.data.size() > limits::init_size) {
        return;
    }
    context.reply.receive_result = ReceiveResult::response;
    context.reply.failure = attempt([&] { receive_response(context, header); });
}

}  // namespace egw::ike::sa_init
