// An IKE SA's algorithms, and key derivation (RFC 7296 2.13, 2.14 and 2.18).
#pragma once

#include "common/crypto.hh"
#include "wire/ike/proposal.hh"

namespace egw::ike {

struct IkeSuite {
    IkeSuite() = default;
    explicit IkeSuite(const Proposal& chosen);

    Proposal transforms() const;

    SecretBytes prf(Bytes key, Bytes data) const { return crypto::hmac(hash->library, key, data); }
    SecretBytes prf_plus(Bytes key, Bytes seed, size_t size) const;

    const Algorithm* cipher = nullptr;
    const Algorithm* hash = nullptr;       // of the PRF
    const Algorithm* integrity = nullptr;  // none for a combined mode
    const Algorithm* group = nullptr;
    std::array<uint16_t, 7> additional{};  // the group of each additional key exchange, or 0
};

// For the messages that one side sends.
struct MessageKeys {
    SecretBytes integrity;   // SK_a
    SecretBytes encryption;  // SK_e
};

struct DerivedKeys {
    SecretBytes sk_d;
    MessageKeys initiator;
    MessageKeys responder;
    SecretBytes sk_pi;
    SecretBytes sk_pr;
};

// `nonces` is Ni | Nr.
DerivedKeys derive_keys(const IkeSuite& suite, SecretBytes skeyseed, Bytes nonces, uint64_t initiator_spi,
                        uint64_t responder_spi);

}  // namespace egw::ike
