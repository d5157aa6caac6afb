// All that EnclaveIKE holds. Timers, addresses and what to do next are the agent's.
#pragma once

#include <algorithm>
#include <set>

#include "common/provisioning.hh"
#include "ike/encrypted_payload.hh"
#include "ike/key_wrapper.hh"
#include "ike/policy.hh"
#include "ike/rejection.hh"

namespace egw::ike {

constexpr uint8_t esp_spi_size = 4;

// Its keys went to EnclaveESP; this is what it takes to rekey and delete it, and to check it against a new policy.
struct Child {
    uint32_t inbound_spi = 0;
    uint32_t outbound_spi = 0;
    Selectors local;
    Selectors remote;
    Proposal suite{};
    uint64_t byte_limit = 0;
    Action action = Action::terminate;
    bool hosts_selectors = false;  // as in the Request that made it, or its predecessor
    uint64_t tunnel = 0;           // its ID
    uint32_t interface_id = 0;
    Attachments attachments{};
};

// A new policy leaves no tunnel to what it disallows.
inline const Tunnel& still_allowed(const Tunnel* tunnel) {
    if (tunnel == nullptr) reject(Fault::disallowed, NotifyType::no_additional_sas);
    return *tunnel;
}

// The result of one authentication of a peer. An IKE SA shares it with those that its rekeys make, so
// Child SAs never have to move, however two rekeys collide.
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

    uint64_t expires() const { return chain ? chain->expires : UINT64_MAX; }

    const Child* find(uint32_t Child::*which, uint32_t spi) const {
        const auto found =
            std::find_if(children.begin(), children.end(), [&](const Child& one) { return one.*which == spi; });
        return found != children.end() ? &*found : nullptr;
    }

    std::vector<Child> children;
    uint16_t pfs_group = 0;  // the last that was agreed
    bool mobike = false;
    std::unique_ptr<const VerifiedChain> chain;  // if the peer signed
    bool own_certificate_changed = false;        // since the peer saw it
    Attachments attachments;

private:
    const Tunnel* tunnel_ = nullptr;
};

// What IKE_AUTH needs of the exchanges before it.
struct Handshake {
    const Tunnel* tunnel = nullptr;  // an initiator knows it from the start
    Address peer;
    Buffer own_message;
    Buffer peer_message;
    Buffer initiator_nonce;
    Buffer responder_nonce;
    Buffer peer_hashes;
    std::unique_ptr<const VerifiedChain> chain;
    bool own_certificate_changed = false;
    SecretBytes sk_d;
    SecretBytes own_sk_p;
    SecretBytes peer_sk_p;
    bool use_ppk = false;  // both ends have said so

    std::vector<uint16_t> groups;    // of the IKE_INTERMEDIATE exchanges that are still to come
    SecretBytes initiator_int_auth;  // RFC 9242 3.3.2
    SecretBytes responder_int_auth;
    EncryptedPayload previous_keys;  // a responder's, to recognise the last such request if it comes again
};

// An SA that CREATE_CHILD_SA has agreed on. It has no keys until its last key exchange is done (RFC 9370 2.2.4).
struct NegotiatedSa {
    Proposal suite;
    Buffer nonces;                 // Ni | Nr
    Buffer lower_nonce;            // of those two
    SecretBytes seed;              // SK(0) | Ni | Nr | SK(1) and so on
    std::vector<uint16_t> groups;  // of the IKE_FOLLOWUP_KE exchanges that are still to come
    Buffer link{};
    uint64_t expires = 0;  // by the host's clock, while we wait for the peer's IKE_FOLLOWUP_KE request

    std::optional<Child> child{};  // none for an IKE SA
    uint32_t replaces = 0;         // a Child SA
    uint64_t initiator_spi = 0;    // these two of an IKE SA
    uint64_t responder_spi = 0;
};

// An initiator's side of a key exchange.
struct OwnKeyExchange {
    explicit OwnKeyExchange(uint16_t id)
        : group(id), method(crypto::make_key_exchange(find_algorithm({TransformType::group, id, 0})->library)) {}

    uint16_t group;
    std::unique_ptr<crypto::KeyExchange> method;
};

// Our request that awaits its response. The window is one (RFC 7296 2.3).
struct Request {
    Intent intent = Intent::probe;
    Exchange exchange = Exchange::informational;
    Buffer nonce;  // or a COOKIE2
    std::optional<OwnKeyExchange> key_exchange;
    uint64_t new_spi = 0;
    uint32_t child = 0;  // to rekey or delete
    Selectors local;
    Selectors remote;
    bool hosts_selectors = false;            // the host chose them, and they are no pair of the policy's subnets
    Buffer collision_nonce;                  // the lower of the peer's rekey of the same SA, if we answered one
    std::set<uint32_t> deleted_early;        // SPIs that the peer deleted before we knew them
    std::optional<NegotiatedSa> negotiated;  // in IKE_FOLLOWUP_KE
};

struct IkeSa {
    enum class Phase { starting, authenticating, established, replaced, closed };

    uint64_t own_spi() const { return initiator ? initiator_spi : responder_spi; }
    Intent busy_with() const { return request != nullptr ? request->intent : Intent::probe; }
    const Tunnel* tunnel() const {  // none until a peer has said who it is
        return session && session->allowed() ? &session->tunnel() : handshake ? handshake->tunnel : nullptr;
    }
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
    EncryptedPayload encrypted_payload;
    KeyWrapper key_wrapper;
    Reassembly request_parts;
    Reassembly response_parts;
    std::unique_ptr<Handshake> handshake;
    std::unique_ptr<Request> request;
    std::unique_ptr<NegotiatedSa> awaiting_followup;  // the peer's last, since its window is one too
    std::shared_ptr<Session> session;
};

struct State {
    State(channel::Provisioning::Apply apply, channel::Provisioning::Apply check)
        : provisioning(Role::ike, std::move(apply), std::move(check)) {}

    // An odd step visits every number once before it repeats any, so no two of ours are the same.
    uint32_t new_child_spi() {
        do {
            last_child_spi += child_spi_step;
        } while (last_child_spi < limits::min_spi);
        return last_child_spi;
    }

    channel::Provisioning provisioning;
    std::unique_ptr<Policy> policy;
    Digest policy_digest{};  // secret, since it covers the credentials
    channel::Initiator esp{Role::ike, Role::esp};
    EnclaveId last_esp = 0;
    uint32_t esp_replacements = 0;  // how often it has paired with another EnclaveESP than the last
    Features features;
    std::map<uint64_t, IkeSa> sas;  // by our own SPI
    size_t half_open = 0;
    uint32_t last_child_spi = decode<uint32_t>(crypto::random(4));
    uint32_t child_spi_step = decode<uint32_t>(crypto::random(4)) | 1;
};

// One ECall's work on one IKE SA.
struct ExchangeContext {
    State& state;
    IkeSa& sa;
    const Call& call;
    Reply& reply;
    SecretBytes sk_d;  // for as long as an exchange needs it
};

}  // namespace egw::ike
