// EnclaveIKE's side of attested clients: their sessions, their leases and their SAs.
#pragma once

#include "features/clients/policy.hh"
#include "ike/state.hh"

namespace egw::ike::clients {

// One attested channel from a client, and its lease.
struct ClientSession {
    std::unique_ptr<channel::Responder> handshake;  // until its first LeaseRequest
    channel::Records records;
    uint64_t last_received = 0;
    EnclaveCertificate certificate;
    LeaseRequest lease_request;
    Address address;
    uint32_t spi = 0;
    Digest policy_digest{};  // its application's, when its SAs were made
};

class ClientFeature final : public Feature {
public:
    explicit ClientFeature(State& state) : state_(state) {}

    ClientReply serve(const ClientCall& call);

    void read_policy(Reader& sections, uint16_t format, Policy& policy) const override;
    void list_allowed_sas(std::vector<uint32_t>& spis) const override;
    uint64_t deadlines_passed() const override;

private:
    struct Lease {
        PublicKey holder{};
        size_t sessions = 0;
    };

    Buffer answer_hello(const ClientCall& call);
    std::optional<Address> free_address(const Selector& subnet, const ClientSession& session) const;
    void grant(ClientSession& session, const ClientCall& call, ClientReply& reply);
    void forget_session(uint64_t id);

    State& state_;
    std::map<uint64_t, ClientSession> sessions_;
    std::map<Address, Lease> leases_;
};

}  // namespace egw::ike::clients
