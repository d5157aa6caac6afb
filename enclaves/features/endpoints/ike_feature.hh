// EnclaveIKE's side of the endpoints: the link to each, its hops, and its part in a protected tunnel's Child SAs.
#pragma once

#include "features/endpoints/policy.hh"
#include "ike/state.hh"

namespace egw::ike::endpoints {

class EndpointFeature final : public Feature {
public:
    explicit EndpointFeature(State& state) : state_(state) {}

    EndpointReply serve(const EndpointCall& call);

    void read_policy(Reader& sections, uint16_t format, Policy& policy) const override;
    void on_new_policy(const Policy& policy, const channel::VerifiedManifest& manifest) noexcept override;
    void list_allowed_sas(std::vector<uint32_t>& spis) const override;
    bool allows(const Tunnel& tunnel, const Child& child) const override;
    void build_child_request(const Tunnel& tunnel, const Path& path, PayloadWriter& writer) override;
    void process_child_request(Session& session, const Path& path, const Payloads& payloads) override;
    void on_new_child(const Session& session, Child& child, SaDelivery& delivery,
                      std::vector<ForwardedSa>& forwarded_sas) override;

private:
    struct Hop {
        uint32_t spi = 0;
        std::string tunnel;
        Selectors endpoint;
        Selectors remote;
        uint64_t path_id = 0;
        uint32_t mtu = 0;  // the endpoint's
    };

    struct Link {
        EndpointRules rules;
        channel::Initiator channel;
        bool keep_list_sent = false;  // on this channel, under this policy
        std::vector<Hop> hops{};      // for each tunnel the newest, and the one that it replaces
    };

    void list_allowed_hops(const Link& link, std::vector<uint32_t>& spis) const;
    SaKeepList keep_list_for(const Link& link) const;
    Buffer encrypt_for(Link& link, SaUpdate update) const;
    void make_hop(Link& link, const EndpointCall& call, EndpointReply& reply);

    State& state_;
    std::map<std::string, Link> links_;  // by the endpoint's name
};

}  // namespace egw::ike::endpoints
