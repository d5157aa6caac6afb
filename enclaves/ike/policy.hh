// The tenant's rules and credentials, checked and ready for use.
#pragma once

#include <map>
#include <set>

#include "common/evidence.hh"
#include "ike/applications.hh"
#include "ike/certificates.hh"
#include "wire/child.hh"
#include "wire/policy.hh"

namespace egw::ike {

struct Credential {
    explicit Credential(const CredentialBytes& given);

    SecretBytes shared_key;
    crypto::Key private_key;
    std::vector<Buffer> chain;
};

struct Tunnel {
    const TunnelRules& rules;
    const Proposals& ike;
    const Proposals& esp;
    const Credential& credential;
    const Authorities* authorities;  // none if the peer uses the shared key
    const PathRules* path = nullptr;
    std::vector<const FunctionRules*> chain{};
    uint64_t serial = 0;  // as in a PolicyEntry; a backup has that of the tunnel which it backs up
    bool backup = false;
    bool must_relay = false;      // though its rules say to forward
    mutable size_t sessions = 0;  // how many peers are authenticated for it now

    Action action() const {
        return must_relay ? Action::relay : path != nullptr ? path->action : Action::terminate;
    }
};

class Policy {
public:
    Policy(const channel::Mandate& mandate, const Provisions& provisions);

    const Tunnel& named(Bytes name) const;
    const Tunnel* find(Bytes name) const;

    const EndpointRules* find_endpoint(const std::string& name) const;
    const FunctionRules* find_function(const std::string& name) const;
    std::vector<const EndpointRules*> endpoints_of(const Tunnel& tunnel) const;
    bool reaches(const Tunnel& tunnel, const std::string& endpoint) const;

    std::vector<PolicyEntry> entries() const;

    const Applications& applications() const { return applications_; }

    // Those that a peer at this address may be, if it has this identity.
    std::vector<const Tunnel*> for_peer(const Address& peer, const Identity& identity) const;

    // The IKE proposals of the tunnels that a peer at this address may be. Each is there once.
    std::vector<const Proposals*> proposals_for(const Address& peer) const;

    // The body of a responder's CERTREQ, which is sent before the tunnel is known. Empty if none is needed.
    Bytes certificate_request(const Address& peer) const;

    // Trust rule 10: the clock is the host's, but it is not before the policy was signed.
    uint64_t bound_time(uint64_t host_time) const { return std::max(host_time, issued_); }

private:
    void add(const TunnelRules& rules);
    void add_paths();
    void add_chains();
    void settle_overlaps();

    uint64_t issued_;
    std::vector<TunnelRules> rules_;
    Paths paths_;
    SecretBytes chain_bytes_;  // which the next points into
    Chains chains_;
    Applications applications_;
    std::vector<Proposals> proposals_;
    std::vector<Credential> credentials_;
    std::vector<Authorities> authorities_;
    std::map<std::string_view, Tunnel> by_name_;
    std::set<std::pair<Address, uint32_t>> peers_proposals_;
    std::multimap<std::string, const Tunnel*> by_remote_id_;
    std::map<Address, Bytes> certificate_requests_;
};

}  // namespace egw::ike
