// EnclaveIKE's side of the chains: a channel to each stage, and keys for the hops between them (trust rules 4, 5).
#pragma once

#include "features/chains/policy.hh"
#include "ike/state.hh"

namespace egw::ike::chains {

class ChainFeature final : public Feature {
public:
    explicit ChainFeature(State& state) : state_(state) {}

    ChainReply serve(const ChainCall& call);

    void read_policy(Reader& sections, uint16_t format, Policy& policy) const override;
    void on_new_policy(const Policy& policy, const channel::VerifiedManifest& manifest) noexcept override;
    void list_allowed_sas(std::vector<uint32_t>& spis) const override;
    void describe(const EspStatus& esp, Writer<>& description) const override;

private:
    using Place = std::pair<std::string, uint32_t>;  // a function's name, and the number of an instance

    // One set of SAs for all the hops of a tunnel's chain.
    struct ChainSas {
        Digest policy_digest;  // of all in the policy that bears on them
        std::vector<Digest> measurements;
        std::vector<uint32_t> spis;  // in EnclaveESP
        std::map<Place, EnclaveId> enclaves{};
    };

    channel::Initiator& channel_to(const std::string& function, uint32_t instance);
    void make_sas(const Tunnel& tunnel, ChainReply& reply);

    State& state_;
    std::map<Place, channel::Initiator> channels_;
    std::map<Place, StageStatus> stages_;
    std::map<std::string, std::vector<ChainSas>> sa_sets_;  // by tunnel: the newest, and the one that it replaces
};

}  // namespace egw::ike::chains
