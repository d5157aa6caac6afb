// The AUTH payload's Digital Signature method (RFC 7427, RFC 8420), with RSA, ECDSA and Ed25519.
#pragma once

#include "common/crypto.hh"

namespace egw::ike {

// The data of our SIGNATURE_HASH_ALGORITHMS notify: SHA-256, -384, -512, and none for Ed25519.
inline constexpr std::array<uint8_t, 8> signature_hashes = {0, 2, 0, 3, 0, 4, 0, 5};

bool can_sign_with(const EVP_PKEY* key);

// Both work on the authentication data: the algorithm's size, the algorithm, and the signature.
Buffer sign(EVP_PKEY* key, Bytes peer_hashes, Bytes octets);
void check_signature(EVP_PKEY* key, Bytes data, Bytes octets);

}  // namespace egw::ike
