// An enclave's dealings with its tenant: evidence, provisioning, and state that outlasts a restart (trust rules 9
// to 11). wire/provisioning.hh gives the messages.
#pragma once

#include <functional>

#include "common/channel.hh"

namespace egw::channel {

class Provisioning {
public:
    // Puts what follows the ProvisioningHeader into force, or throws and changes nothing.
    using Apply = std::function<void(const VerifiedManifest& manifest, Bytes provisions)>;

    // `check` throws where `apply` would, and changes nothing.
    Provisioning(Role own, Apply apply, Apply check = nullptr)
        : own_role_(own), apply_(std::move(apply)), check_(std::move(check)), responder_(own, Role::tenant) {}

    Buffer process_message(Bytes message);

    // The answer to a `status` message, with that description of the enclave.
    Buffer sign_status(Bytes nonce, Bytes description);

    bool claimed() const { return responder_.has_tenant(); }
    bool provisioned() const { return manifest_ != nullptr; }
    const VerifiedManifest& manifest() const { return *manifest_; }  // that is in force
    const IdentityKey& identity_key() const { return identity_key_; }

    uint64_t gateway_serial = 0;  // of an endpoint: that of the last SaKeepList on its channel

private:
    EvidenceClaims claims();
    Buffer attest(Bytes nonce, const std::optional<Report>& target);
    Buffer accept_proof(Bytes proof);
    Buffer apply_record(Bytes record);
    void check_epoch(const VerifiedManifest& manifest) const;
    bool enforce(const VerifiedManifest& manifest, Bytes content, Bytes private_key);
    Buffer dry_run(Bytes record);
    Buffer seal(const VerifiedManifest& manifest, Bytes record);
    void restore(Bytes message);

    Role own_role_;
    Apply apply_;
    Apply check_;
    Responder responder_;
    std::unique_ptr<VerifiedManifest> manifest_;
    IdentityKey identity_key_;  // in force. It may be one that was restored.
    SecretBytes own_key_;       // made by this very enclave: the only one that the tenant is asked to certify
};

}  // namespace egw::channel
