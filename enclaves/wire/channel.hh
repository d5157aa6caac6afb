// The attested channel's messages, in the encoding of wire/record.hh. Each starts with its MessageType.
//
//   initiator  hello   a Hello
//   responder  answer  a HelloResponse, then its evidence for the transcript
//   initiator  proof   bytes: its evidence for the transcript
//   responder  reply   like a record, with  00 00 00 01  for the zeros; the first answers the proof
//   initiator  record  a 64-bit number, 1 and then ever higher, then to the end: AES-256-GCM of the content,
//                      with the nonce  four zeros | number,  no associated data and a 16-byte tag
//
//   transcript = SHA-256(the hello with its MessageType | the HelloResponse)
//   secret     = the secret of ML-KEM-768 | that of X25519
//   key        = HMAC-SHA-256(key: transcript, secret)
//
// EnclaveIKE's records carry SAs, and the host keeps them all. So their content is encrypted once more, in the same
// way, under a key that only that record has. The first is  HMAC-SHA-256(key: secret, transcript),  and
// each next one is  HMAC-SHA-256(key: the one before, nothing).
//
//   initiator and responder          evidence                         records hold
//   the tenant, any enclave          an Ed25519 signature of          wire/provisioning.hh
//                                    proof_label | transcript;
//                                    a Report, which the host quotes
//   EnclaveIKE, its EnclaveESP       Reports                          a SaUpdate, wire/child.hh
//   EnclaveIKE, an endpoint          CertificateProofs                a SaUpdate
//   EnclaveIKE, a chain's stage      Reports                          features/chains/messages.hh
//   a client, its stage              Reports                          features/chains/messages.hh
//   a client, EnclaveIKE             CertificateProofs                features/clients/messages.hh
//   a function, its successor        Reports                          function/migration.hh
//
// A Report has the data  transcript | the message's MessageType | zeros.
#pragma once

#include <string_view>

#include "wire/record.hh"
#include "wire/status.hh"

namespace egw {

constexpr uint16_t channel_version = 2;
constexpr uint16_t first_policy_format = 2, chains_format = 3, clients_format = 4;
constexpr uint16_t policy_format = 5;
constexpr uint16_t certificate_format = 2;
constexpr std::string_view proof_label = "enclavegw channel proof";
constexpr std::string_view manifest_label = "enclavegw policy manifest";
constexpr std::string_view certificate_label = "enclavegw enclave certificate";
constexpr std::string_view certificate_proof_label = "enclavegw channel voucher";

using Digest = std::array<uint8_t, 32>;
using EnclaveId = uint64_t;  // random: it tells apart the enclaves that run one image
using PublicKey = std::array<uint8_t, 32>;
using Signature = std::array<uint8_t, 64>;  // Ed25519

// SGX's REPORT, or soft's imitation of one.
struct Report {
    std::array<uint8_t, 432> bytes{};

    auto fields() { return std::tie(bytes); }
    bool debug() const { return (bytes[48] & 2) != 0; }
    Bytes measurement() const { return Bytes(bytes).slice(64, 32); }
    Bytes data() const { return Bytes(bytes).slice(320, 64); }
};

// The part of a policy that every enclave reads. It holds no secret. From format 3 on, the measurements of
// functions follow it; from 4 on, those of programs that may be endpoints; and from 5 on, a CertificateScope.
struct Manifest {
    uint16_t format = policy_format;
    uint64_t serial = 0;  // only rises
    uint64_t issued = 0;  // seconds since 1970; no earlier time is believed of the host
    std::string gateway;  // the instance that it is for
    std::vector<Digest> ike_measurements;
    std::vector<Digest> esp_measurements;
    Digest rules{};  // SHA-256 of Provisions::rules, wire/policy.hh

    auto fields() { return std::tie(format, serial, issued, gateway, ike_measurements, esp_measurements, rules); }
};

// A Manifest or an EnclaveCertificate, with the tenant's signature of  its label | content.
struct Signed {
    Buffer content;
    Signature signature{};

    auto fields() { return std::tie(content, signature); }
};

// From `attest` on they are in wire/provisioning.hh, and `refusal` is in host/bridge_link.hh.
enum class MessageType : uint8_t {
    hello = 1,
    answer,
    proof,
    record,
    reply,
    attest,
    evidence,
    with_target,
    restore,
    refusal,
    dry_run,
    status
};

// An endpoint is an EnclaveESP or a program that the tenant has attested itself.
enum class Role : uint8_t { tenant, ike, esp, endpoint, function, client };

// A certificate has one of these. In a manifest, it says which certificates count.
struct CertificateScope {
    uint32_t epoch = 0;     // the tenant withdraws all certificates by raising it
    bool simulated = true;  // the tenant accepted simulated and debug enclaves, whose keys the host can read

    auto fields() { return std::tie(epoch, simulated); }
    bool admits(const CertificateScope& other) const {
        return other.epoch >= epoch && (simulated || !other.simulated);
    }
};

// The tenant certifies that an enclave which it attested made this key.
struct EnclaveCertificate {
    uint16_t format = certificate_format;
    Role role = Role::tenant;
    std::string gateway;
    std::string endpoint;  // an endpoint's name and tag; a client's TokenHolder tag; empty for EnclaveIKE
    Digest measurement{};
    PublicKey key{};
    CertificateScope scope{};
    uint64_t serial = 0;  // of the policy that came with it

    auto fields() { return std::tie(format, role, gateway, endpoint, measurement, key, scope, serial); }
};

// Evidence for an enclave on another machine, which cannot verify a Report.
struct CertificateProof {
    Signed certificate;
    Signature signature{};  // by its key, of  certificate_proof_label | transcript | the message's MessageType

    auto fields() { return std::tie(certificate, signature); }
};

struct Claims {
    Role role = Role::tenant;
    PublicKey tenant{};
    std::string gateway;
    Buffer share{};  // ML-KEM's encapsulation key or ciphertext, and then an X25519 value; used once

    auto fields() { return std::tie(role, tenant, gateway, share); }
};

struct Hello {
    uint16_t version = channel_version;
    Claims claims;
    Signed manifest;
    std::optional<Report> target;  // any report by the initiator, so that the responder can make one for it

    auto fields() { return std::tie(version, claims, manifest, target); }
};

struct HelloResponse {
    Claims claims;
    Protection protection = Protection::none;
    EnclaveId enclave = 0;

    auto fields() { return std::tie(claims, protection, enclave); }
};

inline bool from_this_machine(Bytes hello) {
    return decode<Hello>(hello.from(1)).target.has_value();
}

inline MessageType message_type(Bytes message) {
    return Reader(message).get<MessageType>();
}

}  // namespace egw
