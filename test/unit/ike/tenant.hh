// A tenant, or anyone else with a key and a policy of their own.
#pragma once

#include <algorithm>

#include "../host.hh"
#include "common/crypto.hh"
#include "host/ike_enclave.hh"
#include "wire/policy.hh"

namespace egw::test {

// Spelled in full, as in "aes256gcm16-prfsha256-x25519", with commas between several.
ike::Proposals proposals(std::string_view spelling);

Digest measurement_of(const char* enclave);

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
    Buffer hello(const ike::Rules& rules);
    Buffer proof(Bytes answer);
    Buffer record(const ike::Rules& rules);

    void provision(host::IkeEnclave& enclave, const ike::Rules& rules);

    PublicKey claimed_key;  // its own, unless it lies
    Manifest manifest;
    std::string shared_key = "a key that both ends of the tunnel know";
    Role role = Role::tenant;

private:
    std::array<uint8_t, 64> sign(std::string_view label, Bytes data) const;

    crypto::Key key_;
    std::optional<crypto::KeyShare> share_;
    Buffer hello_;
    SecretBytes channel_key_;
};

}  // namespace egw::test
