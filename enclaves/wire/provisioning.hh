// What passes between a tenant and an enclave of its own, besides the handshake of wire/channel.hh.
//
//   attest       a 32-byte nonce. Anyone may ask, and it changes nothing.
//   evidence     an EvidenceClaims, then a Report with the data
//                SHA-256(nonce | EvidenceClaims) | its MessageType | zeros
//   with_target  from the host: a Report that names the quoting enclave, then a hello or an attest.
//                The reply's Report is made for that enclave.
//   reply        to the proof: the key that the enclave made, for the tenant to certify
//   record       a ProvisioningHeader; then for EnclaveIKE its Provisions
//   restore      from the host, to a fresh enclave: bytes that hold a SealedState, then the record that it is for
//   dry_run      from the host: a record. It is refused as the record would be, and changes nothing. The answer is
//                the SealedState that the record would give, if any, so that the host can store it beforehand.
//   status       a 32-byte nonce. The answer has the same MessageType, an EvidenceClaims, bytes that describe the
//                enclave, and a CertificateProof of  SHA-256(nonce | those two).
//
// A record is answered with a Receipt, which has no MessageType.
#pragma once

#include "wire/channel.hh"

namespace egw {

constexpr uint16_t sealed_state_format = 1;

struct EvidenceClaims {
    Role role = Role::tenant;
    Protection protection = Protection::none;
    EnclaveId enclave = 0;
    std::optional<PublicKey> tenant;  // these three once it is provisioned
    std::string gateway;
    uint64_t serial = 0;  // for an endpoint, its gateway's if that is higher

    auto fields() { return std::tie(role, protection, enclave, tenant, gateway, serial); }
};

struct ProvisioningHeader {
    Signed certificate;
    bool seal = false;  // all this may outlast a restart

    auto fields() { return std::tie(certificate, seal); }
};

struct Receipt {
    Buffer reply;         // for the tenant: a reply that holds the policy's serial
    Buffer sealed_state;  // for the host, if the tenant allows it

    auto fields() { return std::tie(reply, sealed_state); }
};

// What a platform needs to derive a sealing key again.
using SealingSalt = std::array<uint8_t, 50>;

struct SealedState {
    uint16_t format = sealed_state_format;
    Digest measurement{};  // only to tell another build's state from a damaged one
    SealingSalt salt{};
    Buffer box;  // AES-128-GCM, with a zero nonce since each salt gives another key

    auto fields() { return std::tie(format, measurement, salt, box); }
};

}  // namespace egw
