#include "ike/policy.hh"

#include <algorithm>

#include "ike/identity.hh"
#include "ike/rejection.hh"
#include "ike/signature.hh"
#include "wire/ike/limits.hh"
#include "wire/ike/selectors.hh"

namespace egw::ike {
namespace {

bool all_usable(const Proposals& proposals, Protocol protocol) {
    return !proposals.empty() && proposals.size() <= limits::proposals &&
           std::all_of(proposals.begin(), proposals.end(),
                       [&](const Proposal& one) { return usable(one, protocol); });
}

// A peer leaves out of its chain any authority that we name, so one tunnel's must not be named to another's
// peer. Where they differ, the request names none, which asks for any certificate.
void merge(Bytes& request, Bytes other) {
    request = request.empty() || same(request, other) ? other : other.first(1);
}

crypto::Key read_private_key(Bytes der) {
    const uint8_t* next = der.data();
    const Owned<PKCS8_PRIV_KEY_INFO, PKCS8_PRIV_KEY_INFO_free> info(
        d2i_PKCS8_PRIV_KEY_INFO(nullptr, &next, der.size()));
    crypto::Key key(info != nullptr ? EVP_PKCS82PKEY(info.get()) : nullptr);
    expect(key != nullptr && can_sign_with(key.get()));
    return key;
}

// Whether some of its packets may belong to the other.
bool may_lose_to(const TunnelRules& tunnel, const TunnelRules& other) {
    const auto any_within = [](const Selectors& some, const Selectors& bounds, unsigned longer_by) {
        return std::any_of(some.begin(), some.end(), [&](const Selector& one) {
            return std::any_of(bounds.begin(), bounds.end(), [&](const Selector& bound) {
                return one.prefix_length >= bound.prefix_length + longer_by && bound.has(one.prefix);
            });
        });
    };
    return any_within(other.remote, tunnel.remote, 0) && overlap(other.local, tunnel.local) &&
           (any_within(other.remote, tunnel.remote, 1) || any_within(other.local, tunnel.local, 0));
}

}  // namespace

Credential::Credential(const CredentialBytes& given)
    : shared_key(given.shared_key.begin(), given.shared_key.end()), chain(given.chain) {
    if (given.private_key.empty()) {
        expect(!shared_key.empty() && chain.empty());
        return;
    }
    private_key = read_private_key(given.private_key);
    expect(!chain.empty() && chain.size() <= limits::certificates && encode(chain).size() <= limits::chain_size);
    expect(X509_check_private_key(read_certificate(chain.front()).get(), private_key.get()) == 1);
}

Policy::Policy(const channel::Mandate& mandate, const Provisions& provisions) : issued_(mandate.manifest.issued) {
    require(crypto::sha256(provisions.rules) == mandate.manifest.rules, Status::bad_signature);
    const auto read_credentials = [&] {
        credentials_.reserve(provisions.credentials.size());
        for (const CredentialBytes& given : provisions.credentials) credentials_.emplace_back(given);
    };
    require(!attempt(read_credentials), Status::bad_credential);

    const auto read_rules = [&] {
        Reader reader(provisions.rules);
        auto rules = reader.get<Rules>();
        if (mandate.manifest.format != first_policy_format) paths_ = reader.get<Paths>();
        reader = Reader(chain_bytes_ = join<SecretBytes>(reader.rest()));
        if (mandate.manifest.format >= chains_format) chains_ = reader.get<Chains>();
        if (mandate.manifest.format >= clients_format) applications_ = Applications(reader.get<Admissions>());
        expect(reader.done() && rules.tunnels.size() <= limits::tunnels);
        for (const std::vector<Buffer>& certificates : rules.authorities) authorities_.emplace_back(certificates);
        proposals_ = std::move(rules.proposals);
        rules_ = std::move(rules.tunnels);
        for (const TunnelRules& tunnel : rules_) add(tunnel);
        add_paths();
        add_chains();
        settle_overlaps();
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

    const Authorities* authorities = rules.authorities ? &authorities_[*rules.authorities] : nullptr;
    const auto [entry, fresh] = by_name_.emplace(
        rules.name, Tunnel{rules, proposals_[rules.ike], proposals_[rules.esp], credential, authorities});
    expect(fresh);
    if (authorities != nullptr) merge(certificate_requests_[rules.peer], authorities->request());
    peers_proposals_.emplace(rules.peer, rules.ike);
    by_remote_id_.emplace(canonical(rules.remote_id), &entry->second);
}

// A protected tunnel whose packets were not encrypted would protect nothing.
void Policy::add_paths() {
    expect(paths_.endpoints.size() <= limits::endpoints);
    for (const EndpointRules& endpoint : paths_.endpoints) {
        expect(!endpoint.name.empty() && endpoint.name.size() <= limits::identity_size);
        expect(endpoint.address.valid() && find_endpoint(endpoint.name) == &endpoint);
    }
    for (const PathRules& path : paths_.tunnels) {
        expect(path.tunnel < rules_.size() && path.action <= Action::relay);
        expect(path.endpoints.size() <= limits::endpoints && path.peer_endpoints.size() <= limits::endpoints);
        Tunnel& tunnel = by_name_.at(rules_[path.tunnel].name);
        expect(std::exchange(tunnel.path, &path) == nullptr);
        expect(path.endpoints.empty() == (path.action == Action::terminate));
        for (const uint32_t index : path.endpoints) expect(index < paths_.endpoints.size());
        for (const Address& address : path.peer_endpoints) expect(address.valid());
        for (const Proposal& proposal : tunnel.esp) {
            const Transform null{TransformType::cipher, null_cipher, 0};
            expect(path.action == Action::terminate || std::count(proposal.begin(), proposal.end(), null) == 0);
        }
    }
}

// Only `relay` can hold packets to a chain.
void Policy::add_chains() {
    expect(chains_.functions.size() <= limits::functions && chains_.tunnels.size() <= limits::chained_tunnels);
    for (const FunctionRules& function : chains_.functions) {
        const Split& split = function.split;
        expect(find_function(function.name) == &function && split.first.valid() && split.first.version == 4);
        expect(split.instances != 0 && split.instances <= limits::instances);
    }
    for (const ChainRules& chain : chains_.tunnels) {
        expect(chain.tunnel < rules_.size() && chain.stages.size() <= limits::chain_length);
        Tunnel& tunnel = by_name_.at(rules_[chain.tunnel].name);
        expect(tunnel.action() == Action::relay && tunnel.chain.empty());
        for (const uint32_t index : chain.stages) {
            expect(index < chains_.functions.size() &&
                   std::count(chain.stages.begin(), chain.stages.end(), index) == 1);
            tunnel.chain.push_back(&chains_.functions[index]);
        }
    }
}

// Trust rule 12. A tunnel with the selectors and the path of an earlier one is its backup: either may carry their
// packets. A serial follows from the name, so that it stays the same through new policies and restarts.
void Policy::settle_overlaps() {
    std::map<Digest, uint64_t> serials;
    for (const TunnelRules& rules : rules_) {
        Tunnel& tunnel = by_name_.at(rules.name);
        Writer<> traffic;
        traffic.put(rules.local, rules.remote, tunnel.action());
        traffic.put(tunnel.path != nullptr ? tunnel.path->endpoints : std::vector<uint32_t>());
        for (const FunctionRules* stage : tunnel.chain) traffic.put(stage->name);
        const uint64_t own = Bytes(crypto::sha256(text_bytes(rules.name))).u64(0) << 2 | 2;
        const auto [entry, first] = serials.emplace(crypto::sha256(traffic.finish()), own);
        tunnel.serial = entry->second;
        tunnel.backup = !first;
    }

    // An endpoint that holds a forwarded SA would take all that its selectors match, a narrower tunnel's too.
    for (auto& entry : by_name_) {
        Tunnel& tunnel = entry.second;
        tunnel.must_relay =
            tunnel.action() == Action::forward &&
            std::any_of(by_name_.begin(), by_name_.end(), [&](const auto& other) {
                return other.second.serial != tunnel.serial && may_lose_to(tunnel.rules, other.second.rules);
            });
    }
}

std::vector<PolicyEntry> Policy::entries() const {
    std::vector<PolicyEntry> entries;
    for (const auto& [name, tunnel] : by_name_) {
        if (!tunnel.backup) entries.push_back({tunnel.serial, tunnel.rules.local, tunnel.rules.remote});
    }
    return entries;
}

const FunctionRules* Policy::find_function(const std::string& name) const {
    const auto found = std::find_if(chains_.functions.begin(), chains_.functions.end(),
                                    [&](const FunctionRules& one) { return one.name == name; });
    return found != chains_.functions.end() ? &*found : nullptr;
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

const EndpointRules* Policy::find_endpoint(const std::string& name) const {
    const auto found = std::find_if(paths_.endpoints.begin(), paths_.endpoints.end(),
                                    [&](const EndpointRules& one) { return one.name == name; });
    return found != paths_.endpoints.end() ? &*found : nullptr;
}

std::vector<const EndpointRules*> Policy::endpoints_of(const Tunnel& tunnel) const {
    std::vector<const EndpointRules*> endpoints;
    if (tunnel.path == nullptr) return endpoints;
    for (const uint32_t index : tunnel.path->endpoints) endpoints.push_back(&paths_.endpoints[index]);
    return endpoints;
}

bool Policy::reaches(const Tunnel& tunnel, const std::string& endpoint) const {
    const std::vector<const EndpointRules*> endpoints = endpoints_of(tunnel);
    return std::any_of(endpoints.begin(), endpoints.end(),
                       [&](const EndpointRules* one) { return one->name == endpoint; });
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
