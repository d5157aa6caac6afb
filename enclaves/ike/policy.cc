#include "ike/policy.hh"

#include <algorithm>

#include "ike/identity.hh"
#include "ike/rejection.hh"
#include "ike/signature.hh"
#include "wire/ike/limits.hh"

namespace egw::ike {
namespace {

bool all_usable(const Proposals& proposals, Protocol protocol) {
    return !proposals.empty() && proposals.size() <= limits::proposals &&
           std::all_of(proposals.begin(), proposals.end(),
                       [&](const Proposal& one) { return usable(one, protocol); });
}

// A peer leaves out of its certificate chain any authority that we name, so one tunnel's must not be named to
// another's peer. Where they differ, the request names none, which asks for any certificate.
void merge(Bytes& request, Bytes other) {
    request = request.empty() || same(request, other) ? other : other.first(1);
}

// Route-based tunnels with a remote subnet in common have one ID, so that the host's routes choose among them.
uint64_t share_id(const Selectors& remote, uint64_t id, std::map<Buffer, uint64_t>& by_subnet) {
    for (const Selector& one : remote) {
        if (const auto found = by_subnet.find(encode(one)); found != by_subnet.end()) id = found->second;
    }
    if (std::any_of(remote.begin(), remote.end(), [](const Selector& one) { return one.prefix_length == 0; }))
        id = route_based_tunnels;
    for (const Selector& one : remote) by_subnet.emplace(encode(one), id);
    return id;
}

crypto::Key read_private_key(Bytes der) {
    const uint8_t* next = der.data();
    const Owned<PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free> info(
        d2i_PKCS8_PRIV_KEY_INFO(nullptr, &next, der.size()));
    crypto::Key key(info != nullptr ? EVP_PKCS82PKEY(info.get()) : nullptr);
    expect(key != nullptr && can_sign_with(key.get()));
    return key;
}

}  // namespace

Credential::Credential(const CredentialBytes& given)
    : shared_key(given.shared_key.begin(), given.shared_key.end()), certificates(given.certificates) {
    if (given.private_key.empty()) {
        expect(!shared_key.empty() && certificates.empty());
        return;
    }
    private_key = read_private_key(given.private_key);
    expect(!certificates.empty() && certificates.size() <= limits::certificates &&
           encode(certificates).size() <= limits::certificate_chain_size);
    expect(X509_check_private_key(read_certificate(certificates.front()).get(), private_key.get()) == 1);
}

Policy::Policy(const channel::VerifiedManifest& manifest, const Provisions& provisions, const Features& features)
    : scope(manifest.scope), issued_(manifest.issued) {
    require(crypto::sha256(provisions.rules) == manifest.rules, Status::bad_signature);
    const auto read_credentials = [&] {
        credentials_.reserve(provisions.credentials.size());
        for (const CredentialBytes& given : provisions.credentials) credentials_.emplace_back(given);
    };
    require(!attempt(read_credentials), Status::bad_credential);

    const auto read_rules = [&] {
        Reader reader(provisions.rules);
        auto rules = reader.get<TunnelSection>();
        expect(rules.tunnels.size() <= limits::tunnels);
        for (const std::vector<Buffer>& certificates : rules.authorities) authorities_.emplace_back(certificates);
        proposals_ = std::move(rules.proposals);
        rules_ = std::move(rules.tunnels);
        for (const TunnelRules& tunnel : rules_) add(tunnel);
        if (manifest.format >= policy_format) {
            const auto lists = reader.get<std::vector<std::vector<Buffer>>>();
            expect(lists.size() == authorities_.size());
            size_t size = 0;
            for (const std::vector<Buffer>& some : lists) {
                for (const Buffer& one : some) size += one.size();
            }
            expect(size <= limits::revocation_lists_size);
            for (size_t i = 0; i < lists.size(); ++i) authorities_[i].add_revocation_lists(lists[i]);
            for (const RouteBasedRules& one : reader.get<std::vector<RouteBasedRules>>())
                at(one.tunnel).interface_id = one.interface_id;
            for (const AuthenticationRules& one : reader.get<std::vector<AuthenticationRules>>()) add(one);
        }
        for (const auto& feature : features) feature->read_policy(reader, manifest.format, *this);
        expect(reader.done());  // so an image refuses a policy with a section that it would not enforce
        assign_ids();
    };
    require(!attempt(read_rules), Status::bad_policy);
}

// With the same identity at both ends, our own AUTH, reflected, could pass for the peer's.
void Policy::add(const TunnelRules& rules) {
    expect(rules.name.size() <= limits::identity_size && (rules.peer.valid() || rules.peer == Address()));
    expect(canonical(rules.local_id) != canonical(rules.remote_id));
    expect(rules.ike < proposals_.size() && all_usable(proposals_[rules.ike], Protocol::ike));
    expect(rules.esp < proposals_.size() && all_usable(proposals_[rules.esp], Protocol::esp));
    expect(well_formed(rules.local) && well_formed(rules.remote) && any_compatible(rules.local, rules.remote));
    expect(rules.credential < credentials_.size());
    const Credential& credential = credentials_[rules.credential];
    expect(rules.authorities ? *rules.authorities < authorities_.size() : !credential.shared_key.empty());

    const TrustAnchors* authorities = rules.authorities ? &authorities_[*rules.authorities] : nullptr;
    const auto [entry, fresh] = by_name_.emplace(
        rules.name, Tunnel{rules, proposals_[rules.ike], proposals_[rules.esp], credential, authorities});
    expect(fresh);
    if (authorities != nullptr) merge(certificate_requests_[rules.peer], authorities->request());
    peers_proposals_.emplace(rules.peer, rules.ike);
    by_remote_id_.emplace(canonical(rules.remote_id), &entry->second);
}

void Policy::add(const AuthenticationRules& rules) {
    Tunnel& tunnel = at(rules.tunnel);
    tunnel.sha1_signatures = rules.sha1_signatures;
    if (!rules.ppk) return;
    expect(*rules.ppk < credentials_.size() && !credentials_[*rules.ppk].shared_key.empty());
    expect(!rules.ppk_id.empty() && rules.ppk_id.size() <= limits::identity_size);
    tunnel.ppk = credentials_[*rules.ppk].shared_key;
    tunnel.ppk_id = rules.ppk_id;
    ppk_peers_.insert(tunnel.rules.peer);
}

// Trust rule 12. A tunnel with the selectors and the next hops of an earlier one is its backup: either may carry
// their packets. An ID follows from the name, so that it stays the same through new policies and restarts. It is
// also the path ID of what arrives from the peer, so its lowest bit is clear.
void Policy::assign_ids() {
    std::map<Digest, uint64_t> ids;
    std::map<Buffer, uint64_t> route_based_ids;
    for (const TunnelRules& rules : rules_) {
        Tunnel& tunnel = by_name_.at(rules.name);
        const bool route_based = tunnel.interface_id != 0;
        expect(!route_based || tunnel.action == Action::terminate);  // trust rule 4: its interface has plaintext
        uint64_t own = Bytes(crypto::sha256(text_bytes(rules.name))).u64(0) << 2 | 2;
        if (route_based) own = share_id(rules.remote, own, route_based_ids);
        const auto [entry, first] = ids.emplace(
            crypto::sha256(encode(rules.local, rules.remote, tunnel.next_hops, tunnel.interface_id)), own);
        tunnel.id = entry->second;
        tunnel.backup = !first;
    }
}

Tunnel& Policy::at(uint32_t index) {
    expect(index < rules_.size());
    return by_name_.at(rules_[index].name);
}

std::vector<PolicyEntry> Policy::entries() const {
    std::vector<PolicyEntry> entries;
    for (const auto& [name, tunnel] : by_name_) {
        if (!tunnel.backup) entries.push_back({tunnel.id, tunnel.rules.local, tunnel.rules.remote});
    }
    return entries;
}

const Tunnel* Policy::find(Bytes name) const {
    const auto found = by_name_.find({reinterpret_cast<const char*>(name.data()), name.size()});
    return found != by_name_.end() ? &found->second : nullptr;
}

const Tunnel& Policy::named(Bytes name) const {
    const Tunnel* tunnel = find(name);
    if (tunnel == nullptr) throw Refused{Status::no_such_tunnel};
    return *tunnel;
}

std::vector<const Tunnel*> Policy::for_peer(const Address& peer, const Identity& identity) const {
    std::vector<const Tunnel*> tunnels;
    for (auto [entry, end] = by_remote_id_.equal_range(canonical(identity)); entry != end; ++entry) {
        const Address& expected = entry->second->rules.peer;
        if (expected == peer || expected == Address()) tunnels.push_back(entry->second);
    }
    return tunnels;
}

std::vector<const Proposals*> Policy::proposals_for(const Address& peer) const {
    std::vector<const Proposals*> found;
    for (const Address& key : {peer, Address()}) {
        for (auto entry = peers_proposals_.lower_bound({key, 0});
             entry != peers_proposals_.end() && entry->first == key; ++entry)
            found.push_back(&proposals_[entry->second]);
    }
    return found;
}

Bytes Policy::certificate_request(const Address& peer) const {
    Bytes request;
    for (const Address& key : {peer, Address()}) {
        if (const auto found = certificate_requests_.find(key); found != certificate_requests_.end())
            merge(request, found->second);
    }
    return request;
}

}  // namespace egw::ike
