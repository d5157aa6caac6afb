#include "function/inspection/tls_keys.hh"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/kdf.h>

#include "common/crypto.hh"

namespace egw::function::tls {
namespace {

constexpr size_t header_size = 5, nonce_size = 12, implicit_nonce_size = 4;

struct Aead {
    const char* cipher;
    const char* hash;
    size_t key_size;
    size_t hash_size;
};
constexpr Aead aes128{"AES-128-GCM", "SHA256", 16, 32}, aes256{"AES-256-GCM", "SHA384", 32, 48},
    chacha{"ChaCha20-Poly1305", "SHA256", 32, 32};

// RFC 8446 B.4, RFC 5288 3, RFC 5487 2, RFC 5289 3.2 and RFC 7905 3.
const Aead* aead_of(uint16_t suite) {
    if (suite >= first_suite && suite <= last_suite)
        return suite == 0x1301 ? &aes128 : suite == 0x1302 ? &aes256 : &chacha;
    if (suite >= 0x009c && suite <= 0x00ad) return suite % 2 == 0 ? &aes128 : &aes256;
    if (suite >= 0xc02b && suite <= 0xc032) return suite % 2 != 0 ? &aes128 : &aes256;
    return suite >= 0xcca8 && suite <= 0xccae ? &chacha : nullptr;
}

const Aead& known_aead(uint16_t suite) {
    const Aead* aead = aead_of(suite);
    if (aead == nullptr) __builtin_trap();
    return *aead;
}

OSSL_PARAM octets(const char* name, Bytes bytes) {
    return OSSL_PARAM_construct_octet_string(name, const_cast<uint8_t*>(bytes.data()), bytes.size());
}

SecretBytes derive(const char* name, const Aead& aead, size_t size, OSSL_PARAM secret, OSSL_PARAM seed,
                   OSSL_PARAM mode = OSSL_PARAM_construct_end()) {
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, const_cast<char*>(aead.hash), 0), secret, seed,
        mode, OSSL_PARAM_construct_end()};
    const Owned<EVP_KDF, EVP_KDF_free> function(EVP_KDF_fetch(nullptr, name, nullptr));
    const Owned<EVP_KDF_CTX, EVP_KDF_CTX_free> context(EVP_KDF_CTX_new(function.get()));
    SecretBytes derived(size);
    if (!context || EVP_KDF_derive(context.get(), derived.data(), size, parameters) <= 0) throw std::bad_alloc();
    return derived;
}

// RFC 8446 7.1, with an empty context.
SecretBytes expand_label(const Aead& aead, Bytes secret, Text label, size_t size) {
    const std::string whole = "tls13 " + std::string(label);
    const Buffer info = join(encode(static_cast<uint16_t>(size), static_cast<uint8_t>(whole.size())),
                             text_bytes(whole), encode(uint8_t{0}));
    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    return derive(OSSL_KDF_NAME_HKDF, aead, size, octets(OSSL_KDF_PARAM_KEY, secret),
                  octets(OSSL_KDF_PARAM_INFO, info), OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode));
}

SecretBytes from_hex(Text digits) {
    auto terminated = join<SecretBytes>(text_bytes(digits), encode(uint8_t{0}));
    SecretBytes bytes(digits.size() / 2);
    size_t size = 0;
    expect(!bytes.empty() &&
           OPENSSL_hexstr2buf_ex(bytes.data(), bytes.size(), &size, as_text(terminated).data(), 0) == 1 &&
           2 * size == digits.size());
    return bytes;
}

}  // namespace

std::optional<LoggedSecret> read_key_log_line(Text line) {
    constexpr Text labels[] = {"CLIENT_RANDOM",
                               "CLIENT_EARLY_TRAFFIC_SECRET",
                               "CLIENT_HANDSHAKE_TRAFFIC_SECRET",
                               "SERVER_HANDSHAKE_TRAFFIC_SECRET",
                               "CLIENT_TRAFFIC_SECRET_0",
                               "SERVER_TRAFFIC_SECRET_0"};
    line = trimmed(line);
    const Text* label = std::find(std::begin(labels), std::end(labels), take_until(line, ' '));
    if (label == std::end(labels)) return std::nullopt;
    const auto client_random = decode<Random>(from_hex(take_until(line, ' ')));
    SecretBytes secret = from_hex(line);
    expect(secret.size() == aes128.hash_size || secret.size() == aes256.hash_size);
    return LoggedSecret{static_cast<Label>(label - labels), client_random, std::move(secret)};
}

bool is_supported(uint16_t suite) {
    return aead_of(suite) != nullptr;
}

RecordKeys::RecordKeys(uint16_t suite, Bytes master_secret, const Random& client, const Random& server,
                       bool of_server)
    : suite_(suite) {
    const Aead& aead = known_aead(suite);
    const size_t iv_size = &aead == &chacha ? nonce_size : implicit_nonce_size;
    const Buffer seed = join(text_bytes(Text("key expansion")), server, client);
    const SecretBytes block =
        derive(OSSL_KDF_NAME_TLS1_PRF, aead, 2 * (aead.key_size + iv_size),
               octets(OSSL_KDF_PARAM_SECRET, master_secret), octets(OSSL_KDF_PARAM_SEED, seed));
    key_ = join<SecretBytes>(Bytes(block).slice(of_server ? aead.key_size : 0, aead.key_size));
    iv_ = join<SecretBytes>(Bytes(block).slice(2 * aead.key_size + (of_server ? iv_size : 0), iv_size));
}

RecordKeys::RecordKeys(uint16_t suite, Bytes traffic_secret)
    : suite_(suite),
      secret_(join<SecretBytes>(traffic_secret)),
      key_(expand_label(known_aead(suite), traffic_secret, "key", known_aead(suite).key_size)),
      iv_(expand_label(known_aead(suite), traffic_secret, "iv", nonce_size)) {}

RecordKeys RecordKeys::updated() const {
    const Aead& aead = known_aead(suite_);
    return {suite_, expand_label(aead, secret_, "traffic upd", aead.hash_size)};
}

// RFC 8446 5.2 and 5.3; RFC 5246 6.2.3.3, with RFC 5288 3 and RFC 7905 2.
std::optional<SecretBytes> RecordKeys::decrypt(Bytes record, uint64_t sequence) const try {
    const size_t explicit_size = nonce_size - iv_.size();
    if (record.size() < header_size + explicit_size + crypto::tag_size) return std::nullopt;
    const Bytes encrypted = record.from(header_size + explicit_size);
    auto nonce = join<SecretBytes>(iv_, record.slice(header_size, explicit_size));
    if (explicit_size == 0) MutableBytes(nonce).set_u64(4, Bytes(nonce).u64(4) ^ sequence);
    const auto size = static_cast<uint16_t>(encrypted.size() - crypto::tag_size);
    const Buffer associated = secret_.empty() ? join(encode(sequence), record.first(3), encode(size))
                                              : copy_of(record.first(header_size));
    return crypto::aead_decrypt(known_aead(suite_).cipher, key_, nonce, associated, encrypted);
} catch (const Refused&) {
    throw std::bad_alloc();
}

}  // namespace egw::function::tls
