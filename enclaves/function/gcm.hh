// AES-GCM for packets, on the multi-buffer library: for a chain's hops, and for MACsec.
#pragma once

#include <intel-ipsec-mb.h>

#include <array>

#include "common/cache_aligned.hh"
#include "common/secret.hh"

namespace egw::function {

// Nonces have 12 bytes, and tags 16. The output may be the input.
class Gcm : public CacheAligned {
public:
    static constexpr size_t tag_size = 16;
    using Nonce = std::array<uint8_t, 16>;  // the first 12, in one register's width

    explicit Gcm(Bytes key);  // of 16 or 32 bytes

    void encrypt(const Nonce& nonce, Bytes associated, Bytes plain, MutableBytes encrypted,
                 MutableBytes tag) const {
        run(encrypt_, nonce, associated, plain, encrypted, tag);
    }

    // If it is false, what has been written must not be used.
    bool decrypt(const Nonce& nonce, Bytes associated, Bytes encrypted, MutableBytes plain, Bytes tag) const {
        std::array<uint8_t, tag_size> computed;
        run(decrypt_, nonce, associated, encrypted, plain, computed);
        return equal_in_constant_time(tag, computed);
    }

private:
    void run(aes_gcm_enc_dec_t cipher, const Nonce& nonce, Bytes associated, Bytes in, MutableBytes out,
             MutableBytes tag) const {
        gcm_context_data context;
        cipher(&*keys_, &context, out.first(in.size()).data(), in.data(), in.size(), nonce.data(),
               associated.data(), associated.size(), tag.first(tag_size).data(), tag_size);
    }

    Secret<gcm_key_data> keys_;
    aes_gcm_enc_dec_t encrypt_;
    aes_gcm_enc_dec_t decrypt_;
};

// Before any Gcm is made.
void start_gcm();

}  // namespace egw::function
