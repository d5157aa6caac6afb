// The control plane's primitives, from OpenSSL. Algorithms go by its names.
#pragma once

#include <openssl/evp.h>

#include "common/openssl.hh"
#include "common/secret.hh"

namespace egw::crypto {

using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

constexpr size_t tag_size = 16;

// Before any other. No file of the host's may configure the library.
void start();

template <typename Container = Buffer>
Container random(size_t size) {
    Container bytes(size);
    require(platform::fill_random(bytes), Status::no_randomness);
    return bytes;
}

Buffer hash(const char* algorithm, Bytes data);
Digest sha256(Bytes data);
SecretBytes hmac(const char* hash, Bytes key, Bytes data);
bool equal_secrets(Bytes one, Bytes other);

// Combined modes, with a 12-byte nonce. The tag follows the ciphertext.
Buffer aead_encrypt(const char* cipher, Bytes key, Bytes nonce, Bytes associated, Bytes plain);
std::optional<SecretBytes> aead_decrypt(const char* cipher, Bytes key, Bytes nonce, Bytes associated,
                                        Bytes encrypted);

// CBC, on whole blocks.
Buffer cbc_encrypt(const char* cipher, Bytes key, Bytes iv, Bytes plain);
SecretBytes cbc_decrypt(const char* cipher, Bytes key, Bytes iv, Bytes encrypted);

// A private key is 32 random bytes.
PublicKey ed25519_public_key(Bytes private_key);
Signature sign_ed25519(Bytes private_key, Bytes message);
bool verify_ed25519(const PublicKey& signer, Bytes message, Bytes signature);

}  // namespace egw::crypto
