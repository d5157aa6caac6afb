// A tenant, or anyone else with a key and a policy of their own.
#pragma once

#include <algorithm>

#include "../host.hh"
#include "common/channel.hh"
#include "host/ike_enclave.hh"
#include "wire/policy.hh"
#include "wire/provisioning.hh"

namespace egw::test {

// Spelled in full, as in "aes256gcm16-prfsha256-x25519", with commas between several.
ike::Proposals proposals(std::string_view spelling);

Digest measurement_of(const char* enclave);

HelloResponse answer_in(Bytes message);
Report report_in(Bytes message);

// What a call makes the enclave say.
template <typename Call>
Status status_of(Call call) {
    try {
        call();
        return Status::ok;
    } catch (const host::Refusal& refusal) {
        return refusal.status;
    }
}

class Tenant {
public:
    Tenant();

    // The three messages, for a test that sends them itself.
    Buffer hello(const ike::TunnelSection& rules);
    Buffer proof(Bytes answer);
    Buffer record(const ike::TunnelSection& rules, Bytes welcome = {}, const std::string& endpoint = {});

    // And their parts.
    Buffer hello_with(const Signed& signed_manifest);
    Buffer provisioning_header(Bytes welcome, Role its_role, const std::string& name) const;
    Buffer encrypt_record(Bytes content) const;

    // Each returns the message that restores it, if it was sealed.
    Buffer provision(host::IkeEnclave& enclave, const ike::TunnelSection& rules);
    Buffer certify(host::EspEnclave& enclave, const std::string& endpoint);

    Signature sign(std::string_view label, Bytes data) const;

    PublicKey claimed_key;  // its own, unless it lies
    Manifest manifest;
    std::string shared_key = "a key that both ends of the tunnel know";
    Buffer private_key;
    std::vector<Buffer> chain;
    Role role = Role::tenant;
    ike::EndpointSection paths;
    bool feature_sections = true;
    std::optional<ChainSection> chains;             // for a policy of chains_format
    std::vector<ike::RouteBasedRules> route_based;  // with any of these four, the policy has the newest format
    std::vector<std::vector<Buffer>> revocation_lists;
    std::optional<CertificateScope> scope;
    std::vector<ike::AuthenticationRules> authentication;
    std::string ppk;  // the second credential
    uint32_t endpoint_mtu = limits::usual_endpoint_mtu;
    bool seal = false;

private:
    bool newest_format() const {
        return !route_based.empty() || !revocation_lists.empty() || scope || !authentication.empty();
    }
    Buffer encode_rules(const ike::TunnelSection& rules) const;

    SecretBytes key_ = crypto::random<SecretBytes>(32);
    std::unique_ptr<crypto::KeyExchange> key_exchange_;
    Buffer hello_;
    SecretBytes channel_key_;
    Digest attested_{};
};

}  // namespace egw::test
