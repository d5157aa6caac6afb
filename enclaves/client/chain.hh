// A client's configuration, and the chain that it names. The client is to its stages what EnclaveIKE is to a
// gateway's: it attests each, and gives each pair of neighbours its own keys (trust rules 4, 5 and 10).
#pragma once

#include "client/data_path.hh"
#include "common/channel.hh"
#include "features/chains/messages.hh"

namespace egw::client {

// What the admission service gives it.
struct Admission {
    std::string title;  // of its application's configurations
    SecretBytes secret;
    uint64_t least_version = 0;  // the newest that had been published
    uint64_t least_policy = 0;   // the newest that the gateway had been given
    std::optional<std::vector<std::string>> arguments{};

    auto fields() { return std::tie(title, secret, least_version, least_policy, arguments); }
};

class Chain {
public:
    Chain(const PublicKey& tenant, Admission admission, DataPath& data_path)
        : tenant_(tenant), admission_(std::move(admission)), data_path_(data_path) {}

    void configure(const Configuration& given);
    Buffer connect_stage();
    Buffer prove_stage(Bytes answer);
    std::vector<Buffer> activate();

    uint64_t version() const { return version_; }

private:
    struct Pending {
        channel::VerifiedManifest manifest;
        Plan plan;
        std::vector<channel::Initiator> stages{};
    };

    Pending& pending() const;
    void make_end(esp::SaDatabase& end, const StageSide& stages, const Address& stage) const;

    const PublicKey tenant_;
    const Admission admission_;
    DataPath& data_path_;
    std::unique_ptr<Pending> pending_;
    uint64_t version_ = 0;  // these two are of the one in force
    Digest plan_{};
    uint32_t last_spi_ = limits::min_spi;
};

}  // namespace egw::client
