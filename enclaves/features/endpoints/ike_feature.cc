#include "features/endpoints/ike_feature.hh"

#include <algorithm>

#include "features/endpoints/data_plane_address.hh"
#include "ike/policy_update.hh"
#include "wire/ike/selectors.hh"

namespace egw::ike::endpoints {
namespace {

// An endpoint sees only some of a forwarded SA's packets, and must never lose track of their numbers' high half.
constexpr uint64_t forwarded_packets = uint64_t{1} << 31;

Selectors just(const Address& address) {
    return {{address, static_cast<uint16_t>(address.bits())}};
}

// An endpoint that was given a Child SA's inbound keys. A Child has a list of them attached.
struct KeyHolder {
    EndpointRules endpoint;
    EnclaveCertificate certificate;
};
using KeyHolders = std::vector<KeyHolder>;

// Attached to a Session whose peer has said which of our endpoints it wants.
struct WantedEndpoints {
    std::optional<std::vector<Address>> addresses;
};

bool still_trusted(const Policy& policy, const channel::VerifiedManifest& manifest, const EndpointRules& endpoint,
                   const EnclaveCertificate& certificate) {
    const EndpointRules* now = find_endpoint(policy, endpoint.name);
    return now != nullptr && now->address == endpoint.address && now->tag == endpoint.tag &&
           manifest.allows(Role::endpoint, certificate.measurement) && manifest.scope.admits(certificate.scope);
}

}  // namespace

void EndpointFeature::read_policy(Reader& sections, uint16_t format, Policy& policy) const {
    read_section(sections, format, policy);
}

void EndpointFeature::on_new_policy(const Policy& policy, const channel::VerifiedManifest& manifest) noexcept {
    for (auto link = links_.begin(); link != links_.end();) {
        link->second.keep_list_sent = false;
        const bool stays = still_trusted(policy, manifest, link->second.rules, link->second.channel.certificate());
        link = stays ? std::next(link) : links_.erase(link);
    }
}

void EndpointFeature::list_allowed_hops(const Link& link, std::vector<uint32_t>& spis) const {
    for (const Hop& hop : link.hops) {
        const Tunnel* tunnel = state_.policy->find(text_bytes(hop.tunnel));
        if (tunnel != nullptr && reaches(*tunnel, link.rules.name) && hop.path_id == hop_path_id(*tunnel) &&
            hop.mtu == state_.policy->attachments.get<EndpointMtu>().size &&
            all_within(hop.endpoint, tunnel->rules.local) && all_within(hop.remote, tunnel->rules.remote)) {
            spis.push_back(hop.spi);
        }
    }
}

void EndpointFeature::list_allowed_sas(std::vector<uint32_t>& spis) const {
    for (const auto& [name, link] : links_) list_allowed_hops(link, spis);
}

bool EndpointFeature::allows(const Tunnel& tunnel, const Child& child) const {
    const auto* holders = child.attachments.find<KeyHolders>();
    return holders == nullptr || std::all_of(holders->begin(), holders->end(), [&](const KeyHolder& holder) {
               return reaches(tunnel, holder.endpoint.name) &&
                      still_trusted(*state_.policy, state_.provisioning.manifest(), holder.endpoint,
                                    holder.certificate);
           });
}

SaKeepList EndpointFeature::keep_list_for(const Link& link) const {
    SaKeepList list = empty_keep_list(state_);
    list_allowed_hops(link, list.children);
    const auto is_this_one = [&](const KeyHolder& holder) { return holder.endpoint.name == link.rules.name; };
    for (const Child* child : allowed_children(state_)) {
        const auto* holders = child->attachments.find<KeyHolders>();
        if (holders != nullptr && std::any_of(holders->begin(), holders->end(), is_this_one))
            list.children.push_back(child->inbound_spi);
    }
    list.children.resize(std::min(list.children.size(), limits::keep_list));
    return list;
}

// Trust rule 10. The host cannot leave the keep list out, since it comes with whatever is sent first.
Buffer EndpointFeature::encrypt_for(Link& link, SaUpdate update) const {
    if (!link.keep_list_sent) update.keep_list = keep_list_for(link);
    Buffer record = link.channel.encrypt(encode<SecretBytes>(update));
    link.keep_list_sent = true;
    return record;
}

// Trust rule 5: each direction has a key of its own, and each key goes to one sender.
void EndpointFeature::make_hop(Link& link, const EndpointCall& call, EndpointReply& reply) {
    const Tunnel& tunnel = state_.policy->named(call.data);
    require(reaches(tunnel, call.endpoint), Status::no_such_endpoint);
    Hop hop{state_.new_child_spi(), tunnel.rules.name,   narrow(tunnel.rules.local, just(link.rules.address)),
            tunnel.rules.remote,    hop_path_id(tunnel), state_.policy->attachments.get<EndpointMtu>().size};
    const auto inward = crypto::random<SecretBytes>(suites[hop_suite].key_size);
    const auto outward = crypto::random<SecretBytes>(suites[hop_suite].key_size);

    SaDelivery theirs;
    theirs.path = {link.rules.address, call.local, nat_traversal_port, nat_traversal_port};
    theirs.mtu = hop.mtu;
    theirs.suite = hop_suite;
    theirs.esn = true;
    theirs.inbound_spi = theirs.outbound_spi = reply.hop = hop.spi;
    theirs.local = hop.endpoint;
    theirs.remote = hop.remote;
    theirs.inbound_keys = inward;
    theirs.outbound_keys = outward;

    SaDelivery ours = mirrored(theirs);
    ours.mtu = call.mtu;
    ours.action = Action::relay;
    ours.path_id = reverse_path(hop.path_id);
    theirs.sending = true;
    reply.delivery = state_.esp.encrypt(encode<SecretBytes>(SaUpdate{ours, {}}));
    reply.message = encrypt_for(link, {theirs, {}});

    const auto same_tunnel = [&](const Hop& other) { return other.tunnel == hop.tunnel; };
    if (std::count_if(link.hops.begin(), link.hops.end(), same_tunnel) > 1)
        link.hops.erase(std::find_if(link.hops.begin(), link.hops.end(), same_tunnel));
    link.hops.push_back(std::move(hop));
}

EndpointReply EndpointFeature::serve(const EndpointCall& call) {
    const EndpointRules* rules = find_endpoint(*state_.policy, call.endpoint);
    if (rules == nullptr) throw Refused{Status::no_such_endpoint};
    const channel::Provisioning& provisioning = state_.provisioning;
    Link& link =
        links_.try_emplace(rules->name, Link{*rules, {provisioning.identity_key(), rules->name + rules->tag}})
            .first->second;

    EndpointReply reply;
    if (call.intent == EndpointIntent::connect) {
        reply.message = link.channel.hello(provisioning.manifest());
    } else if (call.intent == EndpointIntent::disconnect) {
        links_.erase(rules->name);
    } else if (call.intent == EndpointIntent::receive && message_type(call.data) == MessageType::answer) {
        reply.message = link.channel.prove(provisioning.manifest(), call.data);
        link.keep_list_sent = false;
    } else if (!link.channel.connected()) {
        throw Refused{Status::not_paired};
    } else if (call.intent == EndpointIntent::receive) {
        reply.acknowledged = decode<uint64_t>(link.channel.decrypt(call.data));
    } else if (call.intent == EndpointIntent::new_hop) {
        make_hop(link, call, reply);
    } else {
        require(call.intent == EndpointIntent::probe, Status::bad_argument);
        SaUpdate update;
        if (call.keep) update.keep_list = SaKeepList{std::nullopt, *call.keep};
        reply.message = encrypt_for(link, update);
    }
    return reply;
}

// To forward, the inbound SA is shared with each endpoint that is linked now. No other ever gets it, so none can be
// made to accept its packets a second time.
void EndpointFeature::on_new_child(const Session& session, Child& child, SaDelivery& delivery,
                                   std::vector<ForwardedSa>& forwarded_sas) {
    const Tunnel& tunnel = session.tunnel();
    if (tunnel.action == Action::terminate) return;
    const auto* attached = session.attachments.find<WantedEndpoints>();
    const std::optional<std::vector<Address>> wanted = attached != nullptr ? attached->addresses : std::nullopt;
    if (tunnel.action == Action::forward) {
        delivery.rekey_packets = std::min(delivery.rekey_packets, forwarded_packets);
        for (const EndpointRules* endpoint : tunnel.attachments.find<TunnelEndpoints>()->endpoints) {
            const auto link = links_.find(endpoint->name);
            SaDelivery theirs = delivery;
            theirs.local = narrow(delivery.local, just(endpoint->address));  // trust rule 6: only its own packets
            theirs.outbound_keys = {};                                       // trust rule 5
            if (link == links_.end() || !link->second.channel.connected() ||
                !any_compatible(theirs.local, theirs.remote) ||
                (wanted && std::count(wanted->begin(), wanted->end(), endpoint->address) == 0)) {
                continue;
            }
            child.attachments.get<KeyHolders>().push_back({*endpoint, link->second.channel.certificate()});
            forwarded_sas.push_back({endpoint->name, encrypt_for(link->second, {theirs, {}})});
        }
    }
    delivery.local_addresses = wanted;
}

void EndpointFeature::build_child_request(const Tunnel& tunnel, const Path& path, PayloadWriter& writer) {
    const auto* attached = tunnel.attachments.find<TunnelEndpoints>();
    if (attached == nullptr) return;
    std::vector<Address> addresses{path.local};
    for (const EndpointRules* endpoint : attached->endpoints) addresses.push_back(endpoint->address);
    addresses.insert(addresses.end(), attached->rules->peer_endpoints.begin(),
                     attached->rules->peer_endpoints.end());
    writer.add(PayloadType::vendor_id, text_bytes(data_plane_vendor_id));
    writer.add(PayloadType::data_plane_address, write_data_plane_addresses(addresses));
}

// The peer's list of addresses can only narrow the policy's. One that has nothing of our side, as from a gateway
// that tells of its own endpoints, leaves it whole.
void EndpointFeature::process_child_request(Session& session, const Path& path, const Payloads& payloads) {
    const Tunnel& tunnel = session.tunnel();
    const std::vector<Bytes> vendors = payloads.all(PayloadType::vendor_id);
    const auto ours = [](Bytes vendor) { return same(vendor, text_bytes(data_plane_vendor_id)); };
    if (tunnel.action == Action::terminate || std::none_of(vendors.begin(), vendors.end(), ours)) return;
    const std::optional<Bytes> payload = payloads.find(PayloadType::data_plane_address);
    if (!payload) return;
    const std::vector<Address> listed = read_data_plane_addresses(*payload);
    std::vector<Address> wanted;
    for (const EndpointRules* endpoint : tunnel.attachments.find<TunnelEndpoints>()->endpoints) {
        if (std::count(listed.begin(), listed.end(), endpoint->address) != 0) wanted.push_back(endpoint->address);
    }
    const auto on_our_side = [&](const Address& one) {
        return one != path.local && one != path.remote && overlap(just(one), tunnel.rules.local) &&
               !overlap(just(one), tunnel.rules.remote);
    };
    const bool narrows = !wanted.empty() || std::any_of(listed.begin(), listed.end(), on_our_side);
    session.attachments.get<WantedEndpoints>().addresses =
        narrows ? std::optional(std::move(wanted)) : std::nullopt;
}

}  // namespace egw::ike::endpoints
