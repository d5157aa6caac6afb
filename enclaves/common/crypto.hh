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
Buffer seal(const char* cipher, Bytes key, Bytes nonce, Bytes associated, Bytes plain);
std::optional<SecretBytes> open(const char* cipher, Bytes key, Bytes nonce, Bytes associated, Bytes sealed);

// CBC, on whole blocks.
Buffer encrypt(const char* cipher, Bytes key, Bytes iv, Bytes plain);
SecretBytes decrypt(const char* cipher, Bytes key, Bytes iv, Bytes encrypted);

// A private key is 32 random bytes.
PublicKey ed25519_public_key(Bytes private_key);
Signature sign_ed25519(Bytes private_key, Bytes message);
bool verify_ed25519(const PublicKey& signer, Bytes message, Bytes signature);

// One side of a Diffie-Hellman exchange, in "X25519", a curve such as "P-256", or a group such as "modp_2048".
// Values have a fixed width, leading zeros and all (RFC 7296 2.14 and 3.4, RFC 5903 7).
class KeyShare {
public:
    explicit KeyShare(const char* group);

    Buffer public_value() const;

    // None if the peer's value is not one of the group's (RFC 6989, RFC 8031 2). It works once.
    std::optional<SecretBytes> agree(Bytes peer_value);

private:
    Key key_;
    bool curve_;
};

}  // namespace egw::crypto
