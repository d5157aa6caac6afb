#include "common/ml_kem.hh"

#include "common/ml_kem_config.h"

#define MLK_CONFIG_FILE "common/ml_kem_config.h"
#define MLK_CONFIG_PARAMETER_SET 768
#include <mlkem/mlkem_native.h>
#undef MLK_CONFIG_PARAMETER_SET
#undef MLK_H
#define MLK_CONFIG_PARAMETER_SET 1024
#include <mlkem/mlkem_native.h>

namespace egw::crypto {
namespace {

class Encapsulation final : public KeyExchange {
public:
    explicit Encapsulation(const MlKem& parameters) : parameters_(parameters) {}

    Buffer initiate() override {
        if (encapsulation_key_.empty()) {
            Buffer made(parameters_.encapsulation_key_size);
            SecretBytes own(parameters_.decapsulation_key_size);
            require(
                parameters_.generate(made.data(), own.data(), random<SecretBytes>(MlKem::seed_size).data()) == 0,
                Status::crypto_failed);
            encapsulation_key_ = std::move(made);
            decapsulation_key_ = std::move(own);
        }
        return encapsulation_key_;
    }

    // The library checks the key's coefficients (FIPS 203 7.2).
    std::optional<Response> respond(Bytes initiator_value) override {
        Response response{Buffer(parameters_.ciphertext_size), SecretBytes(MlKem::secret_size)};
        if (initiator_value.size() != parameters_.encapsulation_key_size ||
            parameters_.encapsulate(response.value.data(), response.secret.data(), initiator_value.data(),
                                    random<SecretBytes>(MlKem::message_size).data()) != 0) {
            return std::nullopt;
        }
        return response;
    }

    std::optional<SecretBytes> complete(Bytes responder_value) override {
        const SecretBytes own = std::exchange(decapsulation_key_, {});
        require(!own.empty(), Status::crypto_failed);
        if (responder_value.size() != parameters_.ciphertext_size) return std::nullopt;
        SecretBytes secret(MlKem::secret_size);
        require(parameters_.decapsulate(secret.data(), responder_value.data(), own.data()) == 0,
                Status::crypto_failed);
        return secret;
    }

private:
    const MlKem& parameters_;
    Buffer encapsulation_key_;
    SecretBytes decapsulation_key_;
};

// If OpenSSL fails, the exception passes through the library, which holds nothing but its stack.
void keccak(const EVP_MD* algorithm, Bytes input, MutableBytes output) {
    const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(must(EVP_MD_CTX_new()));
    must(EVP_DigestInit_ex2(context.get(), algorithm, nullptr));
    must(EVP_DigestUpdate(context.get(), input.data(), input.size()));
    must((EVP_MD_get_flags(algorithm) & EVP_MD_FLAG_XOF) != 0
             ? EVP_DigestFinalXOF(context.get(), output.data(), output.size())
             : EVP_DigestFinal_ex(context.get(), output.data(), nullptr));
}

}  // namespace

const MlKem ml_kem_768{MLKEM768_PUBLICKEYBYTES, MLKEM768_SECRETKEYBYTES, MLKEM768_CIPHERTEXTBYTES,
                       mlkem768_keypair_derand, mlkem768_enc_derand,     mlkem768_dec};
const MlKem ml_kem_1024{MLKEM1024_PUBLICKEYBYTES, MLKEM1024_SECRETKEYBYTES, MLKEM1024_CIPHERTEXTBYTES,
                        mlkem1024_keypair_derand, mlkem1024_enc_derand,     mlkem1024_dec};

std::unique_ptr<KeyExchange> make_ml_kem(const MlKem& parameters) {
    return std::make_unique<Encapsulation>(parameters);
}

}  // namespace egw::crypto

void mlk_shake128_init(mlk_shake128ctx* state) {
    *state = {};
}

void mlk_shake128_absorb_once(mlk_shake128ctx* state, const uint8_t* input, size_t size) {
    egw::MutableBytes(state->input, sizeof state->input).set(0, {input, size});
    state->input_size = size;
}

// OpenSSL 3.0 squeezes only once. So each call starts again, and keeps the end of a longer output.
void mlk_shake128_squeezeblocks(uint8_t* output, size_t blocks, mlk_shake128ctx* state) {
    const size_t size = blocks * SHAKE128_RATE;
    egw::Buffer stream(state->squeezed += size);
    egw::crypto::keccak(EVP_shake128(), {state->input, state->input_size}, stream);
    egw::MutableBytes(output, size).set(0, egw::Bytes(stream).last(size));
}

void mlk_shake128_release(mlk_shake128ctx* /*state*/) {}

void mlk_shake256(uint8_t* output, size_t output_size, const uint8_t* input, size_t size) {
    egw::crypto::keccak(EVP_shake256(), {input, size}, {output, output_size});
}

void mlk_sha3_256(uint8_t* output, const uint8_t* input, size_t size) {
    egw::crypto::keccak(EVP_sha3_256(), {input, size}, {output, 32});
}

void mlk_sha3_512(uint8_t* output, const uint8_t* input, size_t size) {
    egw::crypto::keccak(EVP_sha3_512(), {input, size}, {output, 64});
}
