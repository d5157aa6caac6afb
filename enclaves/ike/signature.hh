// Signatures in the AUTH payload, with RSA, ECDSA and Ed25519 (RFC 7427, RFC 8420). For a peer that lacks RFC 7427
// there is ECDSA by RFC 4754, and RSA with SHA-1 if the tunnel allows that.
#pragma once

#include "common/crypto.hh"
#include "wire/ike/message.hh"

namespace egw::ike {

// The data of our SIGNATURE_HASH_ALGORITHMS notify: SHA-256, -384, -512, and none for Ed25519.
inline constexpr std::array<uint8_t, 8> signature_hashes = {0, 2, 0, 3, 0, 4, 0, 5};

bool can_sign_with(const EVP_PKEY* key);

struct AuthPayload {
    AuthMethod method;
    Buffer data;
};

AuthPayload sign(EVP_PKEY* key, Bytes peer_hashes, bool sha1_allowed, Bytes octets);
void check_signature(EVP_PKEY* key, const AuthPayload& auth, bool sha1_allowed, Bytes octets);

}  // namespace egw::ike
