#include "common/key_exchange.hh"

#include <openssl/core_names.h>

#include "common/ml_kem.hh"

namespace egw::crypto {
namespace {

using KeyContext = Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free>;

constexpr uint8_t uncompressed_point[] = {4};
constexpr int exponent_bits = 384;  // over twice the strength of the largest group (RFC 3526 8)

// Values have a fixed width, leading zeros and all (RFC 7296 2.14 and 3.4, RFC 5903 7).
class DiffieHellman final : public KeyExchange {
public:
    explicit DiffieHellman(const char* group) : curve_(group[0] == 'P') {
        const bool modular = group[0] == 'm';
        const char* family = curve_ ? "EC" : modular ? "DH" : group;
        const KeyContext context(must(EVP_PKEY_CTX_new_from_name(nullptr, family, nullptr)));
        must(EVP_PKEY_keygen_init(context.get()));
        if (curve_ || modular) must(EVP_PKEY_CTX_set_group_name(context.get(), group));
        if (modular) {
            int bits = exponent_bits;
            const OSSL_PARAM length[] = {OSSL_PARAM_int(OSSL_PKEY_PARAM_DH_PRIV_LEN, &bits), OSSL_PARAM_END};
            must(EVP_PKEY_CTX_set_params(context.get(), length));
        }
        EVP_PKEY* key = nullptr;
        must(EVP_PKEY_generate(context.get(), &key));
        key_.reset(key);

        uint8_t value[1024];
        size_t size = 0;
        must(EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, value, sizeof value, &size));
        public_value_ = copy_of(Bytes(value, size).from(curve_ ? 1 : 0));
    }

    Buffer initiate() override { return public_value_; }

    std::optional<Response> respond(Bytes initiator_value) override {
        std::optional<SecretBytes> secret = complete(initiator_value);
        if (!secret) return std::nullopt;
        return Response{public_value_, std::move(*secret)};
    }

    // Setting the peer's value checks its range or its curve (RFC 6989, RFC 8031 2). The library's further check
    // is for subgroups, which these groups lack, and would cost more than the exchange itself.
    std::optional<SecretBytes> complete(Bytes peer_value) override {
        const Key own(must(key_.release()));
        if (peer_value.size() != public_value_.size()) return std::nullopt;
        const Key peer(must(EVP_PKEY_new()));
        must(EVP_PKEY_copy_parameters(peer.get(), own.get()));
        const Buffer encoded = join(Bytes(uncompressed_point, curve_ ? 1 : 0), peer_value);
        if (EVP_PKEY_set1_encoded_public_key(peer.get(), encoded.data(), encoded.size()) <= 0) return std::nullopt;

        const KeyContext context(must(EVP_PKEY_CTX_new_from_pkey(nullptr, own.get(), nullptr)));
        unsigned yes = 1;
        const OSSL_PARAM padded[] = {OSSL_PARAM_uint(OSSL_EXCHANGE_PARAM_PAD, &yes), OSSL_PARAM_END};
        must(EVP_PKEY_derive_init_ex(context.get(), padded));
        SecretBytes secret(peer_value.size());
        size_t size = secret.size();
        if (EVP_PKEY_derive_set_peer_ex(context.get(), peer.get(), 0) <= 0 ||
            EVP_PKEY_derive(context.get(), secret.data(), &size) <= 0) {
            return std::nullopt;
        }
        secret.resize(size);
        return secret;
    }

private:
    Key key_;
    Buffer public_value_;
    bool curve_;
};

class Hybrid final : public KeyExchange {
public:
    Buffer initiate() override { return join(kem_->initiate(), curve_.initiate()); }

    std::optional<Response> respond(Bytes value) override {
        if (value.size() < x25519_size) return std::nullopt;
        const std::optional<Response> first = kem_->respond(value.first(value.size() - x25519_size));
        const std::optional<Response> second = curve_.respond(value.last(x25519_size));
        if (!first || !second) return std::nullopt;
        return Response{join(first->value, second->value), join<SecretBytes>(first->secret, second->secret)};
    }

    std::optional<SecretBytes> complete(Bytes value) override {
        if (value.size() < x25519_size) return std::nullopt;
        const std::optional<SecretBytes> first = kem_->complete(value.first(value.size() - x25519_size));
        const std::optional<SecretBytes> second = curve_.complete(value.last(x25519_size));
        if (!first || !second) return std::nullopt;
        return join<SecretBytes>(*first, *second);
    }

private:
    static constexpr size_t x25519_size = 32;

    std::unique_ptr<KeyExchange> kem_ = make_ml_kem(ml_kem_768);
    DiffieHellman curve_{"X25519"};
};

}  // namespace

std::unique_ptr<KeyExchange> make_key_exchange(const char* method) {
    const std::string_view name = method;
    if (name == "X25519MLKEM768") return std::make_unique<Hybrid>();
    if (name == "ML-KEM-768") return make_ml_kem(ml_kem_768);
    if (name == "ML-KEM-1024") return make_ml_kem(ml_kem_1024);
    return std::make_unique<DiffieHellman>(method);
}

}  // namespace egw::crypto
