// All that EnclaveIKE holds. Timers, addresses and what to do next are the agent's.
#pragma once

#include <algorithm>
#include <set>

#include "common/tenancy.hh"
#include "ike/clear_and_seal.hh"
#include "ike/envelope.hh"
#include "ike/policy.hh"
#include "ike/rejection.hh"

namespace egw::ike {

constexpr uint8_t esp_spi_size = 4;

// An endpoint that was given a Child SA's inbound keys.
struct Holder {
    EndpointRules endpoint;
    Digest measurement;
};

// Its keys went to EnclaveESP; this is what it takes to rekey and delete it, and to judge it by a new policy.
struct Child {
    uint32_t inbound_spi = 0;
    uint32_t outbound_spi = 0;
    Selectors local;
    Selectors remote;
    Proposal suite{};
    uint64_t byte_limit = 0;
    Action action = Action::terminate;
    uint64_t tunnel = 0;  // its serial
    std::vector<Holder> holders{};
};

// A new policy leaves no tunnel to what it disallows.
inline const Tunnel& still_allowed(const Tunnel* tunnel) {
    if (tunnel == nullptr) reject(Fault::disallowed, NotifyType::no_additional_sas);
    return *tunnel;
}

// What one authentication of a peer has earned. An IKE SA shares it with those that its rekeys make, so
// Child SAs never have to change hands, however two rekeys collide.
class Session {
public:
    explicit Session(const Tunnel& tunnel) { move_to(&tunnel); }
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;
    ~Session() { move_to(nullptr); }

    bool allowed() const { return tunnel_ != nullptr; }
    const Tunnel& tunnel() const { return still_allowed(tunnel_); }
    void move_to(const Tunnel* tunnel) {
        if (tunnel_ != nullptr) --tunnel_->sessions;
        tunnel_ = tunnel;
        if (tunnel_ != nullptr) ++tunnel_->sessions;
    }

    const Child* find(uint32_t Child::*which, uint32_t spi) const {
        const auto found =
            std::find_if(children.begin(), children.end(), [&](const Child& one) { return one.*which == spi; });
        return found != children.end() ? &*found : nullptr;
    }

    std::vector<Child> children;
    uint16_t pfs_group = 0;                      // the last that was agreed
    Buffer anchor;                               // if the peer signed, as Authorities::verify gave it
    std::optional<std::vector<Address>> wanted;  // of our endpoints, if the peer has said which

private:
    const Tunnel* tunnel_ = nullptr;
};

// What IKE_AUTH needs of IKE_SA_INIT.
struct Handshake {
    const Tunnel* tunnel = nullptr;  // an initiator knows it from the start
    Address peer;
    Buffer own_message;
    Buffer peer_message;
    Buffer initiator_nonce;
    Buffer responder_nonce;
    Buffer peer_hashes;
    Buffer anchor;
    SecretBytes sk_d;
    SecretBytes own_sk_p;
    SecretBytes peer_sk_p;
};

struct OwnShare {
    explicit OwnShare(uint16_t id) : group(id), key(find_algorithm({TransformType::group, id, 0})->library) {}

    uint16_t group;
    crypto::KeyShare key;
};

// Our request that awaits its response. The window is one (RFC 7296 2.3).
struct Request {
    Intent intent = Intent::probe;
    Exchange exchange = Exchange::informational;
    Buffer nonce;
    std::optional<OwnShare> share;
    uint64_t new_spi = 0;
    uint32_t child = 0;  // to rekey or delete
    Selectors local;
    Selectors remote;
    Buffer rival_nonce;                // the lower of the peer's rekey of the same SA, if we answered one
    std::set<uint32_t> deleted_early;  // SPIs that the peer deleted before we knew them
};

struct IkeSa {
    enum class Phase { starting, authenticating, established, replaced, closed };

    uint64_t own_spi() const { return initiator ? initiator_spi : responder_spi; }
    Intent busy_with() const { return request != nullptr ? request->intent : Intent::probe; }
    bool disallowed() const {
        return session ? !session->allowed() : initiator && handshake && handshake->tunnel == nullptr;
    }

    Phase phase = Phase::starting;
    bool initiator = false;
    bool fragmentation = false;
    bool half_open = false;  // a peer began it, and has not been authenticated
    uint64_t initiator_spi = 0;
    uint64_t responder_spi = 0;
    uint32_t own_requests = 0;  // each is the next message ID
    uint32_t peer_requests = 0;
    Envelope envelope;
    Sealer sealer;
    Reassembly request_parts;
    Reassembly response_parts;
    std::unique_ptr<Handshake> handshake;
    std::unique_ptr<Request> request;
    std::shared_ptr<Session> session;
};

struct Hop {
    uint32_t spi = 0;
    std::string tunnel;
    Selectors endpoint;
    Selectors remote;
    uint64_t leg = 0;
};

struct Course {
    Digest plan;  // of all in the policy that bears on it
    std::vector<Digest> measurements;
    std::vector<uint32_t> spis;  // in EnclaveESP
};

struct Link {
    EndpointRules rules;
    channel::Caller channel;
    bool roll_called = false;  // on this channel, under this policy
    std::vector<Hop> hops{};   // for each tunnel the newest, and the one that it replaces
};

// One attested channel from a client, and its lease.
struct ClientSession {
    std::unique_ptr<channel::Listener> handshake;  // until its first Plea
    channel::Records records;
    uint64_t last_opened = 0;
    EnclaveCertificate certificate;
    Plea plea;
    Address address;
    uint32_t spi = 0;
    Digest plan{};  // that its SAs were made for
};

struct Lease {
    PublicKey holder{};
    size_t sessions = 0;
};

struct State {
    State(channel::Tenancy::Apply apply, channel::Tenancy::Apply check) : tenancy(Role::ike, apply, check) {}

    // An odd step visits every number once before it repeats any, so no two of ours are the same.
    uint32_t new_child_spi() {
        do {
            last_child_spi += child_spi_step;
        } while (last_child_spi < limits::min_spi);
        return last_child_spi;
    }

    channel::Caller& stage_link(const std::string& function, uint32_t instance) {
        return stage_links.try_emplace({function, instance}, Role::ike, Role::function).first->second;
    }

    channel::Tenancy tenancy;
    std::unique_ptr<Policy> policy;
    Digest policy_digest{};  // secret, since it covers the credentials
    channel::Caller esp{Role::ike, Role::esp};
    std::map<std::string, Link> links;  // by the endpoint's name
    std::map<std::pair<std::string, uint32_t>, channel::Caller> stage_links;
    std::map<std::string, std::vector<Course>> courses;  // by tunnel: the newest, and the one that it replaces
    std::map<uint64_t, ClientSession> clients;
    std::map<Address, Lease> leases;
    std::map<uint64_t, IkeSa> sas;  // by our own SPI
    size_t half_open = 0;
    uint32_t last_child_spi = decode<uint32_t>(crypto::random(4));
    uint32_t child_spi_step = decode<uint32_t>(crypto::random(4)) | 1;
};

// One ECall's work on one IKE SA.
struct Turn {
    State& state;
    IkeSa& sa;
    const Call& call;
    Reply& reply;
    SecretBytes sk_d;  // for as long as an exchange needs it
};

}  // namespace egw::ike
