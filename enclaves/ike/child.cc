// Creating and rekeying a Child SA (RFC 7296 1.3.1, 1.3.3 and 2.17), within the tunnel's rules.
#include <algorithm>

#include "ike/endpoints.hh"
#include "ike/exchanges.hh"
#include "wire/ike/selectors.hh"

namespace egw::ike::child {
namespace {

// The first Child SA is keyed from IKE_SA_INIT's nonces and key exchange, and has none of its own.
bool in_auth(const Turn& turn) {
    return turn.sa.handshake != nullptr;
}

Buffer auth_nonces(const Turn& turn) {
    return join(turn.sa.handshake->initiator_nonce, turn.sa.handshake->responder_nonce);
}

Proposals proposals_for(const Turn& turn, const Tunnel& tunnel) {
    return in_auth(turn) ? without_groups(tunnel.esp) : tunnel.esp;
}

uint16_t esp_suite(const Proposal& chosen) {
    std::string name = first_algorithm(chosen, TransformType::cipher)->name;
    if (const Algorithm* integrity = first_algorithm(chosen, TransformType::integrity))
        name.append("-").append(integrity->name);
    return std::find_if(std::begin(suites), std::end(suites), [&](const Suite& one) { return name == one.name; }) -
           suites;
}

// For a Failure's detail.
Buffer encode_selectors(Selectors local, Selectors remote) {
    for (Selectors* side : {&local, &remote}) side->resize(std::min(side->size(), limits::selectors));
    return encode(local, remote);
}

void add_selectors(Chain& chain, const Selectors& initiator, const Selectors& responder) {
    chain.add(PayloadType::initiator_selectors, write_selectors(initiator));
    chain.add(PayloadType::responder_selectors, write_selectors(responder));
}

// The keys go straight into records for EnclaveESP and the endpoints, and nowhere else.
void deliver(Turn& turn, bool asked, Child child, uint32_t replaces, const Proposal& chosen, SecretBytes secret,
             Bytes nonces) {
    Session& session = *turn.sa.session;
    const Tunnel& tunnel = session.tunnel();
    Delivery delivery;
    delivery.suite = esp_suite(chosen);
    const size_t size = suites[delivery.suite].key_size + suites[delivery.suite].auth_key_size;
    SecretBytes keys = turn.sa.envelope.suite().prf_plus(turn.sk_d, join<SecretBytes>(secret, nonces), 2 * size);
    delivery.inbound_keys = Bytes(keys).slice(asked ? size : 0, size);  // the initiator's come first
    delivery.outbound_keys = Bytes(keys).slice(asked ? 0 : size, size);
    delivery.path = turn.call.path;
    delivery.mtu = turn.call.mtu;
    delivery.esn = std::count(chosen.begin(), chosen.end(), with_esn) != 0;
    delivery.inbound_spi = child.inbound_spi;
    delivery.outbound_spi = child.outbound_spi;
    delivery.local = child.local;
    delivery.remote = child.remote;
    delivery.rekey_bytes = tunnel.rules.rekey_bytes;
    delivery.rekey_packets = tunnel.rules.rekey_packets;
    delivery.byte_limit = child.byte_limit = tunnel.rules.byte_limit;
    child.action = tunnel.action();
    child.tunnel = tunnel.serial;
    child.suite = without_groups({chosen}).front();

    std::vector<Share> shares = endpoints::protect(turn.state, session, child, delivery);
    turn.reply.new_child = {
        child.inbound_spi,
        replaces,
        chosen,
        child.local,
        child.remote,
        turn.state.esp.seal(encode<SecretBytes>(Orders{delivery, {}}, Particulars{tunnel.serial})),
        std::move(shares)};
    clear(std::move(keys));
    clear(std::move(secret));
    if (group_of(chosen) != 0) session.pfs_group = group_of(chosen);
    session.children.push_back(std::move(child));
}

// However many there are, each can be rekeyed.
void check_room(const Session& session, bool rekeying) {
    if (session.children.size() >= (rekeying ? 2 : 1) * limits::children)
        reject(Fault::too_many_children, NotifyType::no_additional_sas);
}

// RFC 7296 2.25.1 and 2.25.2. Returns the Child SA that the request is to replace, if any.
const Child* admit(const Turn& turn, const Payloads& payloads) {
    const IkeSa& sa = turn.sa;
    const Intent busy = sa.busy_with();
    if (sa.phase == IkeSa::Phase::replaced || busy == Intent::rekey || busy == Intent::close)
        reject(Fault::collision, NotifyType::temporary_failure);

    const Notify* rekey = payloads.find(NotifyType::rekey_sa);
    check_room(*sa.session, rekey != nullptr);
    if (rekey == nullptr) return nullptr;
    const Child* old = sa.session->find(&Child::outbound_spi, decode<uint32_t>(rekey->spi));
    if (old == nullptr || rekey->protocol != Protocol::esp)
        reject(Fault::collision, NotifyType::child_sa_not_found, rekey->spi);
    if (busy == Intent::delete_child && sa.request->child == old->inbound_spi)
        reject(Fault::collision, NotifyType::temporary_failure);
    return old;
}

// RFC 7296 2.9.2.
bool keeps_scope(const Child& child, const Selectors& local, const Selectors& remote) {
    return all_covered(local, child.local) && all_covered(remote, child.remote);
}

}  // namespace

Request offer(const Turn& turn, const Tunnel& tunnel, Exchange exchange, Chain& chain) {
    const TunnelRules& rules = tunnel.rules;
    const Call& call = turn.call;
    Request request;
    request.intent = in_auth(turn) ? Intent::create_child : call.intent;
    request.exchange = exchange;
    request.local = rules.local;
    request.remote = rules.remote;
    if (request.intent == Intent::rekey_child) {
        const Child* old = turn.sa.session->find(&Child::inbound_spi, call.child);
        require(old != nullptr, Status::no_such_sa);
        request.child = call.child;
        request.local = old->local;
        request.remote = old->remote;
        chain.notify(NotifyType::rekey_sa, {}, Protocol::esp, encode(call.child));
    } else if (!call.local.empty()) {
        require(well_formed(call.local) && well_formed(call.remote), Status::bad_argument);
        request.local = narrow(call.local, rules.local);
        request.remote = narrow(call.remote, rules.remote);
        require(any_compatible(request.local, request.remote), Status::bad_argument);
    }

    const Proposals proposals = proposals_for(turn, tunnel);
    request.new_spi = turn.reply.offered_child = turn.state.new_child_spi();
    chain.add(PayloadType::sa, write_offers(offers_of(proposals, Protocol::esp, request.new_spi, esp_spi_size)));
    if (!in_auth(turn)) {
        request.nonce = crypto::random(nonce_size);
        chain.add(PayloadType::nonce, request.nonce);
        const uint16_t last = turn.sa.session->pfs_group;
        const uint16_t usual = last != 0 ? last : turn.sa.envelope.suite().group->transform.id;
        if (const uint16_t group = group_to_try(turn, proposals, usual))
            chain.add(PayloadType::key_exchange, write_share(request.share.emplace(group)));
    }
    add_selectors(chain, request.local, request.remote);
    endpoints::announce(*turn.state.policy, tunnel, call.path, chain);
    return request;
}

void ask(Turn& turn) {
    const Session& session = *turn.sa.session;
    check_room(session, turn.call.intent == Intent::rekey_child);
    Chain chain;
    Request request = offer(turn, session.tunnel(), Exchange::create_child_sa, chain);
    send_request(turn, std::move(request), chain);
}

void answer(Turn& turn, const Payloads& payloads, Chain& chain) {
    const TunnelRules& rules = turn.sa.session->tunnel().rules;
    turn.reply.about_child = true;
    const Child* old = admit(turn, payloads);
    const uint32_t replaces = old != nullptr ? old->inbound_spi : 0;
    const Bytes sa_payload = payloads.need(PayloadType::sa);
    const PeerShare peer = in_auth(turn) ? PeerShare() : read_share(payloads);

    // A group that a peer leaves in IKE_AUTH's proposals means nothing there.
    std::vector<Offer> offers = read_offers(sa_payload);
    if (in_auth(turn)) {
        for (Offer& one : offers) one.transforms = without_groups({one.transforms}).front();
    }
    std::optional<Offer> choice =
        choose(proposals_for(turn, turn.sa.session->tunnel()), offers, Protocol::esp, esp_spi_size, peer.group);
    if (!choice || choice->spi < limits::min_spi)
        reject(Fault::no_proposal, NotifyType::no_proposal_chosen, sa_payload);

    Selectors their_local = read_selectors(payloads.need(PayloadType::responder_selectors));
    Selectors their_remote = read_selectors(payloads.need(PayloadType::initiator_selectors));
    Child child{turn.state.new_child_spi(), static_cast<uint32_t>(choice->spi), narrow(their_local, rules.local),
                narrow(their_remote, rules.remote)};
    if (!any_compatible(child.local, child.remote) ||
        (old != nullptr && !keeps_scope(child, old->local, old->remote)))
        reject(Fault::selectors, NotifyType::ts_unacceptable,
               encode_selectors(std::move(their_local), std::move(their_remote)));

    endpoints::heed(*turn.state.policy, *turn.sa.session, turn.call.path, payloads);
    choice->spi = child.inbound_spi;
    chain.add(PayloadType::sa, write_offers({*choice}));
    Buffer nonces;
    SecretBytes secret;
    if (in_auth(turn)) {
        nonces = auth_nonces(turn);
    } else {
        const Bytes peer_nonce = read_nonce(payloads);
        const Buffer nonce = crypto::random(nonce_size);
        chain.add(PayloadType::nonce, nonce);
        nonces = join(peer_nonce, nonce);
        if (group_of(choice->transforms) != 0) {
            OwnShare share = answer_share(choice->transforms, peer);
            chain.add(PayloadType::key_exchange, write_share(share));
            secret = agree(share, peer);
        }
        Request* own = turn.sa.request.get();
        if (own != nullptr && replaces != 0 && own->child == replaces)
            own->rival_nonce = lower_nonce(peer_nonce, nonce);
    }
    add_selectors(chain, child.remote, child.local);
    deliver(turn, false, std::move(child), replaces, choice->transforms, std::move(secret), nonces);
}

// A peer that chooses what we did not offer has made an SA that we cannot use. That is fatal, so that both
// ends start again.
void conclude(Turn& turn, Request& request, const Payloads& payloads) {
    turn.reply.about_child = true;
    heed_error(payloads);
    const Bytes sa_payload = payloads.need(PayloadType::sa);
    const std::optional<Offer> choice =
        check_choice(proposals_for(turn, turn.sa.session->tunnel()), sa_payload, Protocol::esp, esp_spi_size);
    const uint16_t group = choice ? group_of(choice->transforms) : 0;
    if (!choice || choice->spi < limits::min_spi ||
        (group != 0 && (!request.share || request.share->group != group)))
        reject(Fault::bad_choice, NotifyType::invalid_syntax, sa_payload);

    Child child{static_cast<uint32_t>(request.new_spi), static_cast<uint32_t>(choice->spi),
                read_selectors(payloads.need(PayloadType::initiator_selectors)),
                read_selectors(payloads.need(PayloadType::responder_selectors))};
    const TunnelRules& rules = turn.sa.session->tunnel().rules;  // which may be newer than the request
    if (!well_formed(child.local) || !well_formed(child.remote) || !any_compatible(child.local, child.remote) ||
        !all_covered(child.local, request.local) || !all_covered(child.remote, request.remote) ||
        !all_covered(child.local, rules.local) || !all_covered(child.remote, rules.remote) ||
        (request.child != 0 && !keeps_scope(child, request.local, request.remote))) {
        reject(Fault::widened_selectors, NotifyType::invalid_syntax, encode_selectors(child.local, child.remote));
    }
    if (request.deleted_early.count(child.outbound_spi) != 0)
        reject(Fault::collision, NotifyType::child_sa_not_found);
    // The longest prefix chooses between tunnels, so subnets that the peer has joined are parted again.
    child.local = narrow(child.local, rules.local);
    child.remote = narrow(child.remote, rules.remote);

    if (in_auth(turn)) return deliver(turn, true, std::move(child), 0, choice->transforms, {}, auth_nonces(turn));
    const Bytes peer_nonce = read_nonce(payloads);
    SecretBytes secret = group != 0 ? agree(*request.share, read_share(payloads)) : SecretBytes();
    turn.reply.redundant = redundant(request, peer_nonce);
    deliver(turn, true, std::move(child), request.child, choice->transforms, std::move(secret),
            join(request.nonce, peer_nonce));
}

}  // namespace egw::ike::child
