// The attested channel's messages, in the encoding of wire/record.hh. Each starts with its Step.
// The tenant calls EnclaveIKE with it, and EnclaveIKE calls EnclaveESP. Records go from caller to listener.
//
//   caller     hello   Hello
//   listener   answer  Answer, whose report has the data  transcript | 0x02 | zeros
//   caller     proof   bytes: from an enclave, a report with  transcript | 0x03 | zeros;
//                      from the tenant, an Ed25519 signature of  proof_label | transcript
//   caller     record  a 64-bit number, higher than any before, then to the end: AES-256-GCM of the content,
//                      with the nonce  four zeros | number,  no associated data and a 16-byte tag
//
//   transcript = SHA-256(the hello with its Step | the listener's Claims | its Protection)
//   key        = HMAC-SHA-256(key: transcript, X25519 of the two shares)
#pragma once

#include <string_view>

#include "wire/record.hh"
#include "wire/status.hh"

namespace egw {

constexpr uint16_t channel_version = 1;
constexpr uint16_t policy_format = 1;
constexpr std::string_view proof_label = "enclavegw channel proof";
constexpr std::string_view manifest_label = "enclavegw policy manifest";

using Digest = std::array<uint8_t, 32>;
using PublicKey = std::array<uint8_t, 32>;

// SGX's REPORT, or soft's imitation of one.
struct Report {
    std::array<uint8_t, 432> bytes{};

    auto fields() { return std::tie(bytes); }
    bool debug() const { return (bytes[48] & 2) != 0; }
    Bytes measurement() const { return Bytes(bytes).slice(64, 32); }
    Bytes data() const { return Bytes(bytes).slice(320, 64); }
};

// The part of a policy that every enclave reads. It holds no secret.
struct Manifest {
    uint16_t format = policy_format;
    uint64_t serial = 0;  // only rises
    uint64_t issued = 0;  // seconds since 1970; no earlier time is believed of the host
    std::string gateway;  // the instance that it is for
    std::vector<Digest> ike_measurements;
    std::vector<Digest> esp_measurements;
    Digest rules{};  // SHA-256 of the encoded Rules, wire/policy.hh

    auto fields() { return std::tie(format, serial, issued, gateway, ike_measurements, esp_measurements, rules); }
};

struct SignedManifest {
    Buffer manifest;
    std::array<uint8_t, 64> signature{};  // the tenant's Ed25519, of  manifest_label | manifest

    auto fields() { return std::tie(manifest, signature); }
};

enum class Step : uint8_t { hello = 1, answer, proof, record };
enum class Role : uint8_t { tenant, ike, esp };

struct Claims {
    Role role = Role::tenant;
    PublicKey tenant{};
    std::string gateway;
    PublicKey share{};  // X25519, used once

    auto fields() { return std::tie(role, tenant, gateway, share); }
};

struct Hello {
    uint16_t version = channel_version;
    Claims claims;
    SignedManifest manifest;
    std::optional<Report> addressee;  // any report by a calling enclave, so that the answer's can be made for it

    auto fields() { return std::tie(version, claims, manifest, addressee); }
};

struct Answer {
    Claims claims;
    Protection protection = Protection::none;
    Report report;

    auto fields() { return std::tie(claims, protection, report); }
};

}  // namespace egw
