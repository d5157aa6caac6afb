// Creating and rekeying a Child SA (RFC 7296 1.3.1, 1.3.3 and 2.17), within the tunnel's rules.
#include <algorithm>

#include "ike/exchanges.hh"
#include "wire/ike/selectors.hh"

namespace egw::ike::child {
namespace {

// The first Child SA is keyed from IKE_SA_INIT's nonces and key exchange, and has none of its own.
bool in_auth(const ExchangeContext& context) {
    return context.sa.handshake != nullptr;
}

NegotiatedSa negotiated_in_auth(const ExchangeContext& context, const Proposal& suite) {
    return followup::negotiate(suite, {}, context.sa.handshake->initiator_nonce,
                               context.sa.handshake->responder_nonce);
}

Proposals proposals_for(const ExchangeContext& context, const Tunnel& tunnel) {
    return in_auth(context) ? without_groups(tunnel.esp) : tunnel.esp;
}

uint16_t esp_suite(const Proposal& chosen) {
    const std::string name = name_of(chosen);
    return std::find_if(std::begin(suites), std::end(suites), [&](const Suite& one) { return name == one.name; }) -
           suites;
}

// For a Failure's detail.
Buffer encode_selectors(Selectors local, Selectors remote) {
    for (Selectors* side : {&local, &remote}) side->resize(std::min(side->size(), limits::selectors));
    return encode(local, remote);
}

void add_selectors(PayloadWriter& writer, const Selectors& initiator, const Selectors& responder) {
    writer.add(PayloadType::initiator_selectors, write_selectors(initiator));
    writer.add(PayloadType::responder_selectors, write_selectors(responder));
}

// However many there are, each can be rekeyed.
void check_room(const Session& session, bool rekeying) {
    if (session.children.size() >= (rekeying ? 2 : 1) * limits::children)
        reject(Fault::too_many_children, NotifyType::no_additional_sas);
}

// RFC 7296 2.25.1 and 2.25.2. Returns the Child SA that the request is to replace, if any.
const Child* find_rekeyed_child(const ExchangeContext& context, const Payloads& payloads) {
    const IkeSa& sa = context.sa;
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

bool is_one_of(const Selectors& asked, const Selectors& own) {
    return std::any_of(own.begin(), own.end(),
                       [&](const Selector& one) { return encode(asked) == encode(Selectors{one}); });
}

// RFC 7296 2.9.2.
bool keeps_scope(const Child& child, const Selectors& local, const Selectors& remote) {
    return all_covered(local, child.local) && all_covered(remote, child.remote);
}

}  // namespace

std::string name_of(const Proposal& suite) {
    std::string name = first_algorithm(suite, TransformType::cipher)->name;
    if (const Algorithm* integrity = first_algorithm(suite, TransformType::integrity))
        name.append("-").append(integrity->name);
    return name;
}

// The keys go straight into records for EnclaveESP and for the holders of a ForwardedSa, and nowhere else.
void deliver(ExchangeContext& context, bool we_asked, NegotiatedSa made) {
    if (!made.child) throw Malformed();
    Session& session = *context.sa.session;
    const Tunnel& tunnel = session.tunnel();
    Child& child = *made.child;
    const Proposal& chosen = made.suite;

    // The policy may be newer than the request.
    if (!has_suite(proposals_for(context, tunnel), chosen, Protocol::esp))
        reject(Fault::disallowed, we_asked ? NotifyType::invalid_syntax : NotifyType::no_proposal_chosen);
    if ((child.hosts_selectors && tunnel.action != Action::terminate) ||
        !all_covered(child.local, tunnel.rules.local) || !all_covered(child.remote, tunnel.rules.remote)) {
        reject(Fault::selectors, we_asked ? NotifyType::invalid_syntax : NotifyType::ts_unacceptable,
               encode_selectors(child.local, child.remote));
    }
    SaDelivery delivery;
    delivery.suite = esp_suite(chosen);
    const size_t size = suites[delivery.suite].key_size + suites[delivery.suite].auth_key_size;
    SecretBytes keys = context.sa.encrypted_payload.suite().prf_plus(context.sk_d, made.seed, 2 * size);
    delivery.inbound_keys = Bytes(keys).slice(we_asked ? size : 0, size);  // the initiator's come first
    delivery.outbound_keys = Bytes(keys).slice(we_asked ? 0 : size, size);
    delivery.path = context.call.path;
    delivery.mtu = context.call.mtu;
    delivery.esn = std::count(chosen.begin(), chosen.end(), with_esn) != 0;
    delivery.inbound_spi = child.inbound_spi;
    delivery.outbound_spi = child.outbound_spi;
    delivery.local = child.local;
    delivery.remote = child.remote;
    delivery.rekey_bytes = tunnel.rules.rekey_bytes;
    delivery.rekey_packets = tunnel.rules.rekey_packets;
    delivery.byte_limit = child.byte_limit = tunnel.rules.byte_limit;
    child.action = tunnel.action;
    child.tunnel = tunnel.id;
    child.interface_id = tunnel.interface_id;
    child.suite = without_groups({chosen}).front();

    std::vector<ForwardedSa> forwarded_sas;
    for (const auto& feature : context.state.features)
        feature->on_new_child(session, child, delivery, forwarded_sas);
    delivery.action = tunnel.action;
    if (tunnel.action != Action::terminate) delivery.path_id = tunnel.id;
    context.reply.new_child = {
        child.inbound_spi,
        made.replaces,
        chosen,
        child.local,
        child.remote,
        context.state.esp.encrypt(encode<SecretBytes>(
            SaUpdate{delivery, {}}, SaUpdateTrailer{tunnel.id, {}, {}, tunnel.interface_id, session.expires()})),
        std::move(forwarded_sas)};
    wipe(std::move(keys));
    wipe(std::move(made.seed));
    if (group_of(chosen) != 0) session.pfs_group = group_of(chosen);
    session.children.push_back(std::move(child));
}

Request add_request_payloads(const ExchangeContext& context, const Tunnel& tunnel, Exchange exchange,
                             PayloadWriter& writer) {
    const TunnelRules& rules = tunnel.rules;
    const Call& call = context.call;
    Request request;
    request.intent = in_auth(context) ? Intent::create_child : call.intent;
    request.exchange = exchange;
    request.local = rules.local;
    request.remote = rules.remote;
    if (request.intent == Intent::rekey_child) {
        const Child* old = context.sa.session->find(&Child::inbound_spi, call.child);
        require(old != nullptr, Status::no_such_sa);
        request.child = call.child;
        request.local = old->local;
        request.remote = old->remote;
        request.hosts_selectors = old->hosts_selectors;
        writer.notify(NotifyType::rekey_sa, {}, Protocol::esp, encode(call.child));
    } else if (!call.local.empty()) {
        require(well_formed(call.local) && well_formed(call.remote), Status::bad_argument);
        request.local = narrow(call.local, rules.local);
        request.remote = narrow(call.remote, rules.remote);
        require(any_compatible(request.local, request.remote), Status::bad_argument);
        request.hosts_selectors = !is_one_of(call.local, rules.local) || !is_one_of(call.remote, rules.remote);
    }
    // Trust rule 8: a packet's SPI shows the host which selectors it matches.
    require(!request.hosts_selectors || tunnel.action == Action::terminate, Status::bad_argument);

    const Proposals proposals = proposals_to_offer(context.sa, proposals_for(context, tunnel));
    request.new_spi = context.reply.offered_child = context.state.new_child_spi();
    writer.add(PayloadType::sa, write_offers(offers_of(proposals, Protocol::esp, request.new_spi, esp_spi_size)));
    if (!in_auth(context)) {
        request.nonce = crypto::random(nonce_size);
        writer.add(PayloadType::nonce, request.nonce);
        const uint16_t last = context.sa.session->pfs_group;
        const uint16_t usual = last != 0 ? last : context.sa.encrypted_payload.suite().group->transform.id;
        if (const uint16_t group = group_to_try(context, proposals, usual))
            writer.add(PayloadType::key_exchange, initiate(request.key_exchange.emplace(group)));
    }
    add_selectors(writer, request.local, request.remote);
    for (const auto& feature : context.state.features) feature->build_child_request(tunnel, call.path, writer);
    return request;
}

void build_request(ExchangeContext& context) {
    const Session& session = *context.sa.session;
    check_room(session, context.call.intent == Intent::rekey_child);
    PayloadWriter writer;
    Request request = add_request_payloads(context, session.tunnel(), Exchange::create_child_sa, writer);
    send_request(context, std::move(request), writer);
}

void process_request(ExchangeContext& context, const Payloads& payloads, PayloadWriter& writer) {
    const TunnelRules& rules = context.sa.session->tunnel().rules;
    context.reply.about_child = true;
    const Child* old = find_rekeyed_child(context, payloads);
    const uint32_t replaces = old != nullptr ? old->inbound_spi : 0;
    const Bytes sa_payload = payloads.need(PayloadType::sa);
    const KePayload peer = in_auth(context) ? KePayload() : read_ke_payload(payloads);

    // A group that a peer leaves in IKE_AUTH's proposals means nothing there.
    std::vector<Offer> offers = read_offers(sa_payload);
    if (in_auth(context)) {
        for (Offer& one : offers) one.transforms = without_groups({one.transforms}).front();
    }
    std::optional<Offer> choice = choose(proposals_for(context, context.sa.session->tunnel()), offers,
                                         Protocol::esp, esp_spi_size, peer.group);
    if (!choice || choice->spi < limits::min_spi)
        reject(Fault::no_proposal, NotifyType::no_proposal_chosen, sa_payload);

    Selectors their_local = read_selectors(payloads.need(PayloadType::responder_selectors));
    Selectors their_remote = read_selectors(payloads.need(PayloadType::initiator_selectors));
    Child child{context.state.new_child_spi(), static_cast<uint32_t>(choice->spi), narrow(their_local, rules.local),
                narrow(their_remote, rules.remote)};
    child.hosts_selectors = old != nullptr && old->hosts_selectors;
    if (!any_compatible(child.local, child.remote) ||
        (old != nullptr && !keeps_scope(child, old->local, old->remote)))
        reject(Fault::selectors, NotifyType::ts_unacceptable,
               encode_selectors(std::move(their_local), std::move(their_remote)));

    for (const auto& feature : context.state.features)
        feature->process_child_request(*context.sa.session, context.call.path, payloads);
    choice->spi = child.inbound_spi;
    writer.add(PayloadType::sa, write_offers({*choice}));
    Buffer nonce;
    SecretBytes secret;
    if (!in_auth(context)) writer.add(PayloadType::nonce, nonce = crypto::random(nonce_size));
    if (group_of(choice->transforms) != 0) {
        auto response = respond_to(peer, choice->transforms);
        writer.add(PayloadType::key_exchange, response.value);
        secret = std::move(response.secret);
    }
    add_selectors(writer, child.remote, child.local);
    NegotiatedSa made =
        in_auth(context) ? negotiated_in_auth(context, choice->transforms)
                         : followup::negotiate(choice->transforms, std::move(secret), read_nonce(payloads), nonce);
    made.child = std::move(child);
    made.replaces = replaces;
    followup::continue_as_responder(context, std::move(made), writer);
}

// A peer that chooses what we did not offer has made an SA that we cannot use. That is fatal, so that both
// ends start again.
void process_response(ExchangeContext& context, Request& request, const Payloads& payloads) {
    context.reply.about_child = true;
    reject_if_error(payloads);
    const Bytes sa_payload = payloads.need(PayloadType::sa);
    const std::optional<Offer> choice =
        check_choice(proposals_for(context, context.sa.session->tunnel()), sa_payload, Protocol::esp, esp_spi_size);
    const uint16_t group = choice ? group_of(choice->transforms) : 0;
    if (!choice || choice->spi < limits::min_spi ||
        (group != 0 && (!request.key_exchange || request.key_exchange->group != group)))
        reject(Fault::bad_choice, NotifyType::invalid_syntax, sa_payload);

    Child child{static_cast<uint32_t>(request.new_spi), static_cast<uint32_t>(choice->spi),
                read_selectors(payloads.need(PayloadType::initiator_selectors)),
                read_selectors(payloads.need(PayloadType::responder_selectors))};
    const TunnelRules& rules = context.sa.session->tunnel().rules;  // which may be newer than the request
    if (!well_formed(child.local) || !well_formed(child.remote) || !any_compatible(child.local, child.remote) ||
        !all_covered(child.local, request.local) || !all_covered(child.remote, request.remote) ||
        !all_covered(child.local, rules.local) || !all_covered(child.remote, rules.remote) ||
        (request.child != 0 && !keeps_scope(child, request.local, request.remote))) {
        reject(Fault::widened_selectors, NotifyType::invalid_syntax, encode_selectors(child.local, child.remote));
    }
    // The longest prefix chooses between tunnels, so subnets that the peer has joined are parted again.
    child.local = narrow(child.local, rules.local);
    child.remote = narrow(child.remote, rules.remote);
    child.hosts_selectors = request.hosts_selectors;

    SecretBytes secret = group != 0 && request.key_exchange
                             ? complete(*request.key_exchange, read_ke_payload(payloads))
                             : SecretBytes();
    NegotiatedSa made = in_auth(context) ? negotiated_in_auth(context, choice->transforms)
                                         : followup::negotiate(choice->transforms, std::move(secret), request.nonce,
                                                               read_nonce(payloads));
    made.child = std::move(child);
    made.replaces = request.child;
    followup::continue_as_initiator(context, request, std::move(made), payloads);
}

}  // namespace egw::ike::child
