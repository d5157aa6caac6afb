// Carries out the SaUpdates that come from EnclaveIKE over the attested channel.
#pragma once

#include "common/channel.hh"
#include "esp/delivered_sa.hh"

namespace egw::esp {

class SaInstaller {
public:
    // Makes the change once no packet is on its way through the database, or throws.
    using Apply = void (*)(SaDatabase::Update update);
    using MakeExtension = std::shared_ptr<const SaExtension> (*)(const SaExtensionData& data);

    // Without `make_extension`, an SA that has an extension is refused.
    SaInstaller(const SaDatabase& database, const CipherEngine& cipher, Apply apply,
                MakeExtension make_extension = nullptr)
        : database_(database), cipher_(cipher), apply_(apply), make_extension_(make_extension) {}

    // Takes a record's content: a SaUpdate, and perhaps a SaUpdateTrailer.
    struct Result {
        std::optional<uint64_t> serial;  // of a policy whose keep list it had
        std::optional<Digest> nonce;     // that it asks an EspStatus for
    };
    Result install(Bytes content, bool conceals_headers = false);

    EspStatus status(const Digest& nonce) const;

private:
    const SaDatabase& database_;
    const CipherEngine& cipher_;
    Apply apply_;
    MakeExtension make_extension_;
    std::optional<Digest> policy_;  // that the SAs are under
    uint64_t serial_ = 0;
};

}  // namespace egw::esp
