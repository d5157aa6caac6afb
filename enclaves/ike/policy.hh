// The tenant's rules and credentials, checked and ready for use.
#pragma once

#include <map>
#include <set>

#include "common/attachments.hh"
#include "ike/certificates.hh"
#include "ike/feature.hh"
#include "wire/child.hh"
#include "wire/policy.hh"

namespace egw::ike {

struct Credential {
    explicit Credential(const CredentialBytes& given);

    SecretBytes shared_key;
    crypto::Key private_key;
    std::vector<Buffer> certificates;  // our own first
};

struct Tunnel {
    const TunnelRules& rules;
    const Proposals& ike;
    const Proposals& esp;
    const Credential& credential;
    const TrustAnchors* authorities;  // none if the peer uses the shared key
    uint64_t id = 0;                  // as in a PolicyEntry; a backup has that of the tunnel which it backs up
    uint32_t interface_id = 0;        // 0 unless it is route-based
    bool backup = false;
    mutable size_t sessions = 0;  // how many peers are authenticated for it now

    bool sha1_signatures = false;
    Bytes ppk{};  // empty if it has none
    Buffer ppk_id{};

    // Features set these as they read the policy.
    Action action = Action::terminate;
    Buffer next_hops{};  // encoded; it is only compared
    Attachments attachments{};
};

class Policy {
public:
    Policy(const channel::VerifiedManifest& manifest, const Provisions& provisions, const Features& features);

    const Tunnel& named(Bytes name) const;
    const Tunnel* find(Bytes name) const;

    // By its place in the policy. It throws Malformed if there is no such tunnel.
    Tunnel& at(uint32_t index);
    const std::map<std::string_view, Tunnel>& tunnels() const { return by_name_; }

    std::vector<PolicyEntry> entries() const;

    // Those that a peer at this address may be, if it has this identity.
    std::vector<const Tunnel*> for_peer(const Address& peer, const Identity& identity) const;

    // The IKE proposals of the tunnels that a peer at this address may be. Each is there once.
    std::vector<const Proposals*> proposals_for(const Address& peer) const;

    // The body of a responder's CERTREQ, which is sent before the tunnel is known. Empty if none is needed.
    Bytes certificate_request(const Address& peer) const;

    bool has_ppk_for(const Address& peer) const { return ppk_peers_.count(peer) + ppk_peers_.count({}) != 0; }

    // Trust rule 10: the clock is the host's, but it is not before the policy was signed.
    uint64_t bound_time(uint64_t host_time) const { return std::max(host_time, issued_); }

    const CertificateScope scope;
    Attachments attachments;

private:
    void add(const TunnelRules& rules);
    void add(const AuthenticationRules& rules);
    void assign_ids();

    uint64_t issued_;
    std::vector<TunnelRules> rules_;
    std::vector<Proposals> proposals_;
    std::vector<Credential> credentials_;
    std::vector<TrustAnchors> authorities_;
    std::map<std::string_view, Tunnel> by_name_;
    std::set<std::pair<Address, uint32_t>> peers_proposals_;
    std::multimap<std::string, const Tunnel*> by_remote_id_;
    std::map<Address, Bytes> certificate_requests_;
    std::set<Address> ppk_peers_;
};

}  // namespace egw::ike
