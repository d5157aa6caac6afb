#include "common/crypto.hh"

#include <openssl/crypto.h>

namespace egw::crypto {
namespace {

class Cipher {
public:
    Cipher(const char* name, Bytes key, Bytes iv, bool encrypting) : context_(must(EVP_CIPHER_CTX_new())) {
        const Owned<EVP_CIPHER, EVP_CIPHER_free> cipher(must(EVP_CIPHER_fetch(nullptr, name, nullptr)));
        require(key.size() == static_cast<size_t>(EVP_CIPHER_get_key_length(cipher.get())) &&
                    iv.size() == static_cast<size_t>(EVP_CIPHER_get_iv_length(cipher.get())),
                Status::crypto_failed);
        must(EVP_CipherInit_ex2(context_.get(), cipher.get(), key.data(), iv.data(), encrypting, nullptr));
        must(EVP_CIPHER_CTX_set_padding(context_.get(), 0));
    }

    void associate(Bytes data) { update(nullptr, data); }
    void tag(int control, uint8_t* tag) { must(EVP_CIPHER_CTX_ctrl(context_.get(), control, tag_size, tag)); }
    bool run(Bytes from, MutableBytes to) {
        update(to.first(from.size()).data(), from);
        uint8_t nothing[EVP_MAX_BLOCK_LENGTH];
        int size = 0;
        return EVP_CipherFinal_ex(context_.get(), nothing, &size) > 0;
    }

private:
    void update(uint8_t* to, Bytes from) {
        int size = 0;
        if (!from.empty()) must(EVP_CipherUpdate(context_.get(), to, &size, from.data(), from.size()));
    }

    Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context_;
};

Key ed25519_key(Bytes private_key) {
    return Key(
        must(EVP_PKEY_new_raw_private_key_ex(nullptr, "ED25519", nullptr, private_key.data(), private_key.size())));
}

}  // namespace

void start() {
    must(OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_LOAD_CRYPTO_STRINGS, nullptr));
}

Buffer hash(const char* algorithm, Bytes data) {
    Buffer digest(EVP_MAX_MD_SIZE);
    size_t size = 0;
    must(EVP_Q_digest(nullptr, algorithm, nullptr, data.data(), data.size(), digest.data(), &size));
    digest.resize(size);
    return digest;
}

Digest sha256(Bytes data) {
    return decode<Digest>(hash("SHA256", data));
}

SecretBytes hmac(const char* hash, Bytes key, Bytes data) {
    SecretBytes mac(EVP_MAX_MD_SIZE);
    size_t size = 0;
    must(EVP_Q_mac(nullptr, "HMAC", nullptr, hash, nullptr, key.data(), key.size(), data.data(), data.size(),
                   mac.data(), mac.size(), &size));
    mac.resize(size);
    return mac;
}

bool equal_secrets(Bytes one, Bytes other) {
    return one.size() == other.size() && CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
}

Buffer aead_encrypt(const char* cipher, Bytes key, Bytes nonce, Bytes associated, Bytes plain) {
    Buffer encrypted(plain.size() + tag_size);
    Cipher work(cipher, key, nonce, true);
    work.associate(associated);
    must(work.run(plain, encrypted));
    work.tag(EVP_CTRL_AEAD_GET_TAG, &encrypted[plain.size()]);
    return encrypted;
}

std::optional<SecretBytes> aead_decrypt(const char* cipher, Bytes key, Bytes nonce, Bytes associated,
                                        Bytes encrypted) {
    if (encrypted.size() < tag_size) return std::nullopt;
    SecretBytes plain(encrypted.size() - tag_size);
    Cipher work(cipher, key, nonce, false);
    work.tag(EVP_CTRL_AEAD_SET_TAG, copy_of(encrypted.last(tag_size)).data());
    work.associate(associated);
    if (!work.run(encrypted.first(plain.size()), plain)) return std::nullopt;
    return plain;
}

Buffer cbc_encrypt(const char* cipher, Bytes key, Bytes iv, Bytes plain) {
    Buffer encrypted(plain.size());
    must(Cipher(cipher, key, iv, true).run(plain, encrypted));
    return encrypted;
}

SecretBytes cbc_decrypt(const char* cipher, Bytes key, Bytes iv, Bytes encrypted) {
    SecretBytes plain(encrypted.size());
    must(Cipher(cipher, key, iv, false).run(encrypted, plain));
    return plain;
}

PublicKey ed25519_public_key(Bytes private_key) {
    PublicKey key{};
    size_t size = key.size();
    must(EVP_PKEY_get_raw_public_key(ed25519_key(private_key).get(), key.data(), &size));
    return key;
}

Signature sign_ed25519(Bytes private_key, Bytes message) {
    const Key key = ed25519_key(private_key);
    const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(must(EVP_MD_CTX_new()));
    Signature signature{};
    size_t size = signature.size();
    must(EVP_DigestSignInit_ex(context.get(), nullptr, nullptr, nullptr, nullptr, key.get(), nullptr));
    must(EVP_DigestSign(context.get(), signature.data(), &size, message.data(), message.size()));
    return signature;
}

bool verify_ed25519(const PublicKey& signer, Bytes message, Bytes signature) {
    const Key key(must(EVP_PKEY_new_raw_public_key_ex(nullptr, "ED25519", nullptr, signer.data(), signer.size())));
    const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(must(EVP_MD_CTX_new()));
    must(EVP_DigestVerifyInit_ex(context.get(), nullptr, nullptr, nullptr, nullptr, key.get(), nullptr));
    return EVP_DigestVerify(context.get(), signature.data(), signature.size(), message.data(), message.size()) == 1;
}

}  // namespace egw::crypto
